"""A trained tree: train, calibrate, stage, classify, evaluate, save and load."""
