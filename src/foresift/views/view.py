"""The seam between decoded items and the classifiers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from foresift.sources.item import Item, Picture
from foresift.sources.kinds import PICTURES, Kind

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
IMAGENET_SPREAD = np.array([0.229, 0.224, 0.225], dtype=np.float32)
"""What networks expect to be taken from, and divided into, channels that run from 0 to 1."""


class View(Protocol):
    """One kind of feature. Views of one `family` are computed together and enter at the same stage."""

    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> Kind: ...

    @property
    def family(self) -> str: ...

    @property
    def price(self) -> float:
        """Milliseconds for one item on one core, fixed in the source so that models do not depend on load."""

    @property
    def size(self) -> int:
        """The least width and height at which a picture must be decoded; 0 for other kinds."""

    @property
    def standardize(self) -> bool | None:
        """Whether the columns are on different scales, and so need scaling; None if that is not known."""

    @property
    def fingerprint(self) -> str:
        """Changes whenever the features would, so that neither a cache nor a model mixes two versions."""

    def extract(self, batch: Sequence[Any]) -> np.ndarray:
        """Give the features of decoded items (items, columns), the same in any batch. `ItemError` if one is bad."""


@dataclass(frozen=True)
class PlainView:
    """A view that is one function of the decoded item. Raise `version` when that function changes."""

    name: str
    kind: Kind
    family: str
    price: float
    function: Callable[[Any], np.ndarray]
    size: int = 0
    standardize: bool = False
    version: int = 1

    @property
    def fingerprint(self) -> str:
        return f"{self.name}/{self.version}"

    def extract(self, batch: Sequence[Any]) -> np.ndarray:
        return np.array([self.function(decoded) for decoded in batch], dtype=np.float32)


@dataclass(frozen=True)
class Known:
    """An item, with its other views and its picture, each computed only if asked for. Both may raise `ItemError`."""

    item: Item
    vector: Callable[[View], np.ndarray]
    picture: Callable[[], Picture]


class DerivedView(ABC):
    """A view of pictures that builds on other views, which may come from the cache with nothing decoded.

    Whoever uses it also pays for its `inputs`. It is not `cached` if it depends on more than the picture.
    """

    kind, standardize, size, cached = PICTURES, False, 0, True
    name: str
    family: str
    fingerprint: str

    @property
    def price(self) -> float:
        return 0.0

    @property
    def inputs(self) -> tuple[View, ...]:
        return ()

    @property
    def fallback(self) -> tuple[View, ...]:
        return ()

    def applies(self, item: Item) -> bool:
        """Whether it has any work to do for this item. If not, it reads only the views in `fallback`."""
        return True

    @abstractmethod
    def derive(self, known: Known) -> np.ndarray:
        """Give one item's vector."""

    def extract(self, batch: Sequence[Picture]) -> np.ndarray:
        def known(picture: Picture) -> Known:
            return Known(Item("", picture.image), lambda view: view.extract([picture])[0], lambda: picture)

        return np.array([self.derive(known(picture)) for picture in batch], np.float32)


def with_inputs(views: Iterable[View]) -> list[View]:
    """The views, each after those that it builds on, and none twice."""
    return list({each.name: each for view in views for each in (*getattr(view, "inputs", ()), view)}.values())
