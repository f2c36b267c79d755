"""The model as users hold it, which classifies, and can be evaluated and tuned."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from foresift.model import model as core
from foresift.model.inputs import as_items
from foresift.model.step import classify_in_order
from foresift.model.storage import read_model
from foresift.model.verdict import Verdict
from foresift.project.schema import ProjectLike

if TYPE_CHECKING:
    from foresift.evaluation.evaluation import Evaluation


class Model(core.Model):
    """Made by `foresift.train` or `foresift.load`, and never changed: `tune` returns a new one."""

    def classify(
        self, items: Iterable[Any], *, explain: bool = False, fps: float = 2.0, workers: int | None = None
    ) -> Iterator[Verdict]:
        """Yield a verdict for each item, in order, working on all cores unless `workers` says otherwise.

        An item is a path, a file's bytes, a Pillow image or an array of pixels; for a model of rows, a dict or
        a sequence of numbers in the training table's order. A folder, table, video or sound file gives a
        verdict for each item in it. A bad item gives a verdict with an `error`. The verdicts are those of `run`.
        The items of a generator get theirs promptly, however slowly they come.
        """
        made = as_items(items, replace(self.reading, fps=fps), self.trained.columns)
        return classify_in_order(
            self, made, explain=explain, workers=workers, live=isinstance(items, Iterator)
        )

    def evaluate(
        self,
        data: str | os.PathLike[str],
        *,
        thorough: bool = False,
        workers: int | None = None,
        **layout: Any,
    ) -> Evaluation:
        """Classify labelled data and count the cost. `thorough` scores every stage, to compare other settings."""
        from foresift.evaluation.evaluation import evaluate

        return evaluate(self, data, thorough, workers, **layout)

    def tune(
        self, project: ProjectLike = None, *, on: str | os.PathLike[str] | None = None, **changes: Any
    ) -> Model:
        """Choose thresholds and cut-offs anew, without labels.

        A `project` replaces the model's own; keyword arguments, such as `budget=0.3`, then replace single keys.
        With `on`, a folder or table of unlabelled items, the model is tuned and forecast for that stream.
        """
        from foresift.training.tune import retune

        return Model.of(retune(self, project, on=on, **changes))


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model file. It holds only numbers and text, so opening one runs no code."""
    return Model.of(*read_model(path))
