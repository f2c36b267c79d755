"""Sort photos, video, sound and feature rows into your own taxonomy, at the least cost of mistakes."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foresift.api.estimator import ConceptTreeClassifier, cost_scorer
    from foresift.api.model import Model, load
    from foresift.api.search import search
    from foresift.api.train import train
    from foresift.errors import ForesiftError, UsageError
    from foresift.exports.export import export
    from foresift.model.verdict import Verdict
    from foresift.report.page import write_report
    from foresift.review.sheet import write_review_sheet
    from foresift.stream.events import Event
    from foresift.svm.estimator import MultiplexSVC
    from foresift.tuning import Problem, Solution, solve

__version__ = "0.3.0"

__all__ = [
    "ConceptTreeClassifier",
    "Event",
    "ForesiftError",
    "Model",
    "MultiplexSVC",
    "Problem",
    "Solution",
    "UsageError",
    "Verdict",
    "cost_scorer",
    "export",
    "load",
    "search",
    "solve",
    "train",
    "write_report",
    "write_review_sheet",
]

# Each name is imported on first use, so that `foresift --help` and `solve` load nothing heavy.
_HOMES = {
    "ConceptTreeClassifier": "api.estimator",
    "Event": "stream.events",
    "ForesiftError": "errors",
    "Model": "api.model",
    "MultiplexSVC": "svm.estimator",
    "Problem": "tuning",
    "Solution": "tuning",
    "UsageError": "errors",
    "Verdict": "model.verdict",
    "cost_scorer": "api.estimator",
    "export": "exports.export",
    "load": "api.model",
    "search": "api.search",
    "solve": "tuning",
    "train": "api.train",
    "write_report": "report.page",
    "write_review_sheet": "review.sheet",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'foresift' has no attribute {name!r}")
    return getattr(importlib.import_module(f"foresift.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
