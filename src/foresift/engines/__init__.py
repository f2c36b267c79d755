"""The workers that classify batches: processes on this machine, or actors on Ray."""
