"""Keep a model running: the loop, engines, sinks, the checkpoint and drift."""
