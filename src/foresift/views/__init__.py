"""Turn a decoded item into feature vectors."""
