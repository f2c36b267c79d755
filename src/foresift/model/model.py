"""A trained tree with its decisions: the object that users classify with, evaluate, tune and save."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from foresift.cores import map_on_threads
from foresift.model.classifying import classify_items
from foresift.model.inputs import as_items, in_batches
from foresift.model.policy import Policy
from foresift.model.trained import Stage, Trained
from foresift.model.verdict import Verdict
from foresift.sources.item import Item, Kind
from foresift.tree import BinaryTree, Concept, Costs, Taxonomy
from foresift.views.runtime import fetch_networks

if TYPE_CHECKING:
    from foresift.model.evaluation import Evaluation
    from foresift.project.schema import Project, ProjectLike
    from foresift.tuning.evidence import Evidence
    from foresift.views.cache import ViewCache


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Made by `foresift.train` or `foresift.load`, and never changed: `tune` returns a new one.

    `leaves` are the concepts of the tree's leaves, in the order of `costs` and `shares`. `settings` is the
    project as plain data, and `forecast` what the held-out training items say the model will do.
    """

    trained: Trained
    taxonomy: Taxonomy
    leaves: tuple[Concept, ...]
    settings: dict[str, Any]
    costs: Costs
    shares: np.ndarray
    policy: Policy
    forecast: dict[str, Any]
    stored_digest: str | None = field(default=None, init=False)

    def __repr__(self) -> str:
        return (
            f"<foresift.Model: {self.kind}, {len(self.leaves)} leaves, {len(self.stages)} stages, "
            f"expected cost {self.forecast['cost']:.3f}>"
        )

    def classify(
        self, items: Iterable[Any], *, explain: bool = False, fps: float = 2.0, workers: int | None = None
    ) -> Iterator[Verdict]:
        """Yield a verdict for each item, in order, working on all cores unless `workers` says otherwise.

        An item is a path, a file's bytes, a Pillow image or an array of pixels; for a model of rows, a dict or
        a sequence of numbers in the training table's order. A folder, table, video or sound file gives a
        verdict for each item in it. A bad item gives a verdict with an `error`.
        """
        batches = in_batches(as_items(items, self.trained, fps), self.kind)
        for verdicts in map_on_threads(
            lambda batch: self.classify_batch(batch, None, explain), batches, workers
        ):
            yield from verdicts

    def classify_batch(
        self,
        items: Sequence[Item],
        policy: Policy | None = None,
        explain: bool = False,
        cache: ViewCache | None = None,
    ) -> list[Verdict]:
        """Classify on this thread. Each item gets the same bits whatever its batch mates."""
        return classify_items(self, items, policy or self.policy, explain, cache)

    def evaluate(
        self, data: str | os.PathLike[str], *, thorough: bool = False, workers: int | None = None
    ) -> Evaluation:
        """Classify labelled data and count the cost. `thorough` scores every stage, to compare other settings."""
        from foresift.model.evaluation import evaluate

        return evaluate(self, data, thorough, workers)

    def tune(self, project: ProjectLike = None, **changes: Any) -> Model:
        """Choose thresholds and cut-offs anew, without data.

        A `project` replaces the model's own; keyword arguments, such as `budget=0.3`, then replace single keys.
        """
        from foresift.model.tuning import retune

        return retune(self, project, changes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically."""
        from foresift.model.storage import write_model

        write_model(self, path)

    def evidence(self) -> Evidence:
        """The held-out gate scores of the training items, from which the thresholds were chosen."""
        from foresift.model.planning import held_out

        return held_out(self.trained, self.costs, self.shares).evidence(self.policy)

    def prepare(self, *, pack: bool = False) -> None:
        """Fetch and build the networks now. With `pack`, they travel in the model's pickle from here on."""
        used = {name for stage in self.stages for name in stage.views}
        fetch_networks([view for view in self.trained.views if view.name in used], pack)

    def thrifty_cutoffs(self) -> list[np.ndarray]:
        """Cut-offs that spend ever less compute than the model's own."""
        cheaper = [point for point in self.forecast["curve"] if point["price"] < 0.9 * self.forecast["price"]]
        return [np.array(point["cutoffs"], dtype=np.float64) for point in reversed(cheaper)]

    @property
    def kind(self) -> Kind:
        return self.trained.kind

    @property
    def tree(self) -> BinaryTree:
        return self.trained.tree

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.trained.stages

    @property
    def size(self) -> int:
        """The least width and height at which pictures are decoded."""
        return self.trained.size

    @property
    def window(self) -> float:
        """The seconds of sound in one item."""
        return self.trained.window

    @property
    def project(self) -> Project:
        from foresift.project.schema import read_project

        return read_project(self.settings)

    @cached_property
    def digest(self) -> str:
        """A hash of everything in the model's file."""
        from foresift.model.storage import model_digest

        return self.stored_digest or model_digest(self)

    @cached_property
    def inner_concepts(self) -> tuple[list[Concept], np.ndarray, np.ndarray]:
        """The concepts that an item can be rolled up to, and each pair of such a concept and a wanted leaf."""
        numbers: dict[Concept, int] = {}
        pairs = [
            (numbers.setdefault(self.leaves[leaf][:depth], len(numbers)), leaf)
            for leaf in np.flatnonzero(self.costs.wanted)
            for depth in range(1, len(self.leaves[leaf]))
        ]
        owners, leaves = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
        return list(numbers), owners, leaves


def load(path: str | os.PathLike[str]) -> Model:
    """Open a model file. It holds only numbers and text, so opening one runs no code."""
    from foresift.model.storage import read_model

    return read_model(path)
