from foresift.svm.problem import MultiplexFit as Weighted

__all__ = ["Weighted"]
