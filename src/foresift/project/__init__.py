"""The project file: its keys, how it is read, and what it means for a taxonomy."""
