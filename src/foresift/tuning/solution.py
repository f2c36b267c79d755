from foresift.tuning.evidence import Tuned

__all__ = ["Tuned"]
