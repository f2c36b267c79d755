"""A trained tree with its decisions, which classifies items and is saved to one file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Self

from foresift.model.classifying import ActivePolicy, classify_features
from foresift.model.records import CurvePoint, ModelParts
from foresift.model.stages import Stage
from foresift.model.storage import model_digest, read_model, write_model
from foresift.model.verdict import Verdict
from foresift.sources.item import Item
from foresift.sources.kinds import Kind, Reading
from foresift.tree import BinaryTree, Concept
from foresift.views.cache import ViewCache
from foresift.views.features import Features
from foresift.views.runtime import fetch_networks


@dataclass(frozen=True, eq=False, repr=False)
class CoreModel(ModelParts):
    """All that running a model needs. `foresift.Model` adds the calls that users make."""

    stored_digest: str | None = field(default=None, init=False)

    @classmethod
    def of(cls, parts: ModelParts, stored_digest: str | None = None) -> Self:
        """A model with these parts. `stored_digest` is the checksum of the file that they came from."""
        model = cls(*(getattr(parts, part.name) for part in fields(ModelParts)))
        object.__setattr__(model, "stored_digest", stored_digest)
        return model

    def __repr__(self) -> str:
        cost = self.forecast["cost"]
        measured = "not measured" if cost is None else f"expected cost {cost:.3f}"
        return f"<foresift.Model: {self.kind.name}, {len(self.leaves)} leaves, {len(self.stages)} stages, {measured}>"

    def classify_batch(
        self,
        items: Sequence[Item],
        active: ActivePolicy | None = None,
        explain: bool = False,
        cache: ViewCache | None = None,
    ) -> list[Verdict]:
        """Classify on this thread, each item alone. It gets the same bits whatever its batch mates."""
        features = Features(items, self.reading, cache)
        return classify_features(
            self.trained, self.costs, active or ActivePolicy(self.policy), features, explain
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically."""
        write_model(self, path)

    def prepare(self, *, pack: bool = False) -> None:
        """Fetch and build the networks now. With `pack`, they travel in the model's pickle from here on."""
        fetch_networks(self.trained.used_views, pack)

    @property
    def budget_levels(self) -> list[CurvePoint]:
        """The points of the forecast's curve, as `Policy.at` takes them, from the cheapest to the dearest that pays."""
        most = max(self.forecast["free_price"], self.forecast["price"]) + 1e-9
        return [point for point in self.forecast["curve"] if point["price"] <= most]

    @property
    def budget(self) -> float | None:
        """The most mean compute, as a share of the price of all views; None if nothing caps it."""
        return self.project.budget_share(self.trained.full_price)

    @property
    def kind(self) -> Kind:
        return self.reading.kind

    @property
    def tree(self) -> BinaryTree:
        return self.trained.tree

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.trained.stages

    @property
    def leaves(self) -> tuple[Concept, ...]:
        """The concepts of the tree's leaves, in the order of `costs` and `priors`."""
        return self.trained.leaves

    @cached_property
    def reading(self) -> Reading:
        return replace(self.trained.reading, layout=self.project.layout)

    @cached_property
    def digest(self) -> str:
        """A hash of everything in the model's file."""
        return self.stored_digest or model_digest(self)


def load(path: str | os.PathLike[str]) -> CoreModel:
    """Open a model file, only to classify with it."""
    return CoreModel.of(*read_model(path))
