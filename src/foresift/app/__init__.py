"""Translate commands and HTTP requests into library calls."""
