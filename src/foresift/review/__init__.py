"""Choose what to label next, and write it as a sheet."""
