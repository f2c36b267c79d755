"""The taxonomy, its costs, the binary tree over it, and the rule that routes scores through gates."""

from foresift.tree.binary import BinaryTree, build_tree
from foresift.tree.costs import Costs
from foresift.tree.routing import least_cost_thresholds, passed_gates, route
from foresift.tree.taxonomy import NONE, Concept, Taxonomy

__all__ = [
    "NONE",
    "BinaryTree",
    "Concept",
    "Costs",
    "Taxonomy",
    "build_tree",
    "least_cost_thresholds",
    "passed_gates",
    "route",
]
