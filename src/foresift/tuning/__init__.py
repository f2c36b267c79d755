"""Choose the gates' thresholds, from DET curves (`solve`) or from held-out scores (`thresholds`)."""

from foresift.tuning.problem import Gate, Node, Problem
from foresift.tuning.rates import OperatingPoint, Solution
from foresift.tuning.solver import solve

__all__ = ["Gate", "Node", "OperatingPoint", "Problem", "Solution", "solve"]
