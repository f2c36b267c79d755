"""From labelled and unlabelled data to a model: datasets, folds, fitting, and the choice of a policy."""
