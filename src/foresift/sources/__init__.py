"""Turn folders, tables, video, sound and brokers into items."""
