from foresift.svm.landmark import Placement

__all__ = ["Placement"]
