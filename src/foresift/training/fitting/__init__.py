"""From views to stages: the classifiers, the words and their calibration. Nothing here depends on a cost."""
