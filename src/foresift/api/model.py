"""The model as users hold it, which classifies, and can be evaluated and tuned."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from foresift.model.inputs import as_items
from foresift.model.model import CoreModel
from foresift.model.step import classify_in_order
from foresift.model.storage import read_model
from foresift.model.verdict import Verdict
from foresift.project.schema import ProjectLike
from foresift.sources.zones import zones_of
from foresift.stream.options import RunOptions

if TYPE_CHECKING:
    from foresift.evaluation.evaluation import Evaluation
    from foresift.sources.labelled import Data
    from foresift.stream.events import Event


class Model(CoreModel):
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

    def events(
        self,
        source: str | os.PathLike[str] | Iterable[Any],
        *,
        zones: Mapping[str, Sequence[float]] | None = None,
        fps: float = 2.0,
        min_duration: float = 0.0,
        cool_down: float | None = None,
        snapshots: str | os.PathLike[str] | None = None,
        starts: bool = False,
        workers: int | None = None,
    ) -> Iterator[Event]:
        """Yield each appearance of a label when it ends and, with `starts`, also when it starts.

        The `source` is a camera's address, a file or a folder; or frames that are 1 / `fps` seconds apart, or pairs
        of a time in seconds and a frame. A frame is a Pillow image, an array of pixels or a file's bytes. `zones`
        maps names to (x, y, width, height) in fractions of the picture. The rest is as for `foresift run`.
        """
        from foresift.stream.listening import listen

        options = RunOptions(
            "",
            (os.fspath(source),) if isinstance(source, str | os.PathLike) else (),
            workers=workers,
            fps=fps,
            events=True,
            zones=zones_of(zones or {}),
            snapshots=None if snapshots is None else os.fspath(snapshots),
            min_duration=min_duration,
            cool_down=cool_down,
            starts=starts,
        )
        return listen(self, options, () if isinstance(source, str | os.PathLike) else source)

    def evaluate(
        self,
        data: Data,
        *,
        thorough: bool = False,
        workers: int | None = None,
        **layout: Any,
    ) -> Evaluation:
        """Classify labelled data, as `train` takes it, and count the cost. What the model has learned is left out.

        `thorough` scores every stage, to compare other settings.
        """
        from foresift.evaluation.selecting import evaluate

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
