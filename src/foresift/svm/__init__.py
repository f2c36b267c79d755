"""The multiplex graph-regularised SVM. This file imports nothing, so that scoring loads only NumPy."""
