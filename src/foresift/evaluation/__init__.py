"""Measure a model on labelled data, and compare it with other ways of deciding."""
