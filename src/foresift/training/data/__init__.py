"""What is learned from: items with their truth and views, their copies and sequences, and their folds."""
