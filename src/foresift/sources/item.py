"""What a source yields: one thing to classify, decoded no further than it has to be."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

Kind = Literal["image", "sound", "row"]
"""What a model takes. A video gives frames to an image model and its sound track to a sound model."""

SAMPLE_RATE = 22_050


@dataclass(frozen=True)
class Sound:
    """Mono float32 samples at `SAMPLE_RATE`."""

    samples: np.ndarray


@dataclass(frozen=True)
class Row:
    """One row of a feature table. The rows of a table share one `columns` tuple.

    A cell that is empty or no finite number is NaN in `values`, and `faults` says what was seen there and
    where. It fails the row only if the model needs that column.
    """

    columns: tuple[str, ...]
    values: np.ndarray
    faults: Mapping[str, str] = field(default_factory=dict)


Content: TypeAlias = "str | bytes | Image | np.ndarray | Sound | Row | None"
"""A file's path, a file's bytes, a picture (Pillow's, or an array of pixels), a sound or a row."""


@dataclass(frozen=True)
class Item:
    """One thing to classify. An item with an `error` has no content and becomes an error verdict."""

    id: str
    content: Content = None
    time: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Example:
    """A labelled item. `place` says where the label stands, for messages: a folder, or a table's row."""

    item: Item
    label: tuple[str, ...]
    place: str
    group: str | None = None
