"""The names that Python users call. They join what the packages below keep apart."""
