"""`foresift label`: the labelling page, its work folder and its background work."""
