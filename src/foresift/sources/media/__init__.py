"""Decode pictures, video and sound."""
