"""Follow a stream that moves away from the training data."""
