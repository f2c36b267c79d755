from foresift.tuning.thresholds import plain_thresholds

__all__ = ["plain_thresholds"]
