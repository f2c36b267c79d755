"""The HTTP interface of `foresift serve`."""
