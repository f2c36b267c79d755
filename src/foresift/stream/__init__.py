"""Keep a model running: the loop, its sinks, the checkpoint, and steering."""
