"""Labelling: the queue and its sheet, and a work folder with the models that learn from it."""
