"""Classify and negotiate on Ray. No module imports Ray at its top: `cluster.connect` must set it up first."""
