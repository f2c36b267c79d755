"""Sources that do not end: a watched folder, cameras and brokers."""
