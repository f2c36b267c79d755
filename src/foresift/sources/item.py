"""What a source yields: one thing to classify, decoded no further than it has to be."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from foresift.errors import ItemError
from foresift.sources.zones import Zone

if TYPE_CHECKING:
    from PIL.Image import Image

T = TypeVar("T")

SAMPLE_RATE = 22_050
"""The rate of an array that a caller passes as sound, and of views that ask for no other."""


class Picture:
    """An upright RGB image, with the reductions that several views share. One thread uses it at a time.

    `aspect` is the original's width over its height, which `image` loses if it was shrunk more along one side.
    `bars` are the shares of the original's height that were cut off its top and its bottom.
    """

    def __init__(self, image: Image, aspect: float | None = None, bars: tuple[float, float] = (0, 0)) -> None:
        self.image, self.bars = image, bars
        self.aspect = aspect or image.width / image.height
        self._made: dict[Callable[[Picture], Any], Any] = {}

    def shared(self, make: Callable[[Picture], T]) -> T:
        """Give `make(self)`, computing it only once for this picture."""
        if make not in self._made:
            self._made[make] = make(self)
        return self._made[make]


@dataclass(frozen=True)
class Sound:
    """Mono float32 samples, `rate` of them a second."""

    samples: np.ndarray
    rate: int = SAMPLE_RATE

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


@dataclass(frozen=True)
class Row:
    """One row of a feature table. The rows of a table share one `columns` tuple.

    A cell that is empty or no finite number is NaN in `values`, and `faults` says what was seen there and
    where. It fails the row only if the model needs that column. `texts` holds what each such cell says.
    """

    columns: tuple[str, ...]
    values: np.ndarray
    faults: Mapping[str, str] = field(default_factory=dict)
    texts: Mapping[str, str] = field(default_factory=dict)


Content: TypeAlias = "str | bytes | Image | np.ndarray | Sound | Row | None"
"""A file's path, a file's bytes, a picture (Pillow's, or an array of pixels), a sound or a row."""


@dataclass(frozen=True)
class Part:
    """Where in its file an item lies: seconds from `time` to `end`, or a `box` (x, y, width, height) in pixels.

    A `time` alone is a video's frame. Where an item's content is a file, the part is yet to be cut from it; pixels
    and samples are the part itself. A `zone` stands in place of a box.
    """

    time: float | None = None
    end: float | None = None
    box: tuple[float, ...] | None = None
    zone: Zone | None = field(default=None, repr=False)

    @property
    def zone_name(self) -> str | None:
        return self.zone.name if self.zone else None

    def to_dict(self) -> dict[str, Any]:
        """The times and the box that are set, as a verdict's JSON has them."""
        if self.time is self.end is self.box is None:
            return {}
        fields = {"time": self.time, "end": self.end, "box": self.box and list(self.box)}
        return {name: value for name, value in fields.items() if value is not None}


WHOLE = Part()


def check_span(start: float, end: float) -> None:
    """Raise `ItemError` unless these seconds, as a table states them, make a span."""
    if not 0 <= start <= end:
        raise ItemError(f"the span runs from {start:g} to {end:g} s. Give a start from 0, and a later end.")


class Origin(NamedTuple):
    """Where an item came from, as far as that is known. Its verdict carries this, so nothing has to be read again.

    The source states what it knows, and `sources.origin.described` adds what the file itself says.
    """

    path: str | None = None
    """The item's file, as the source spells it."""
    group: str | None = None
    """Its station or site."""
    taken: datetime | None = None
    """When the file begins, by the device's clock. A `Part`'s times count from here."""
    stamp: str | None = None
    """A short hash of the file's content."""
    camera: str | None = None
    sequence: str | None = None
    """The burst that a table puts it in."""
    size: tuple[int, int] | None = None
    """The width and height of the whole upright picture, in pixels."""
    frame_rate: float | None = None
    sample_rate: int | None = None
    source: str | None = None
    """The table that listed it, or the source folder if that is not the file's own."""
    replaces: str | None = None
    """The file or table whose earlier verdicts give way: this file's former name, or a table that begins again."""
    row: int | None = None
    """For a row of features, its count in that table, from 1."""
    detection: tuple[int, int | None] | None = None
    """For a box in a MegaDetector file, the place of its picture and its own place there, both from 0."""
    category: str | None = None
    """What that detector took the box for: `animal`, `person` or `vehicle`."""
    utc_offset: int | None = None
    """The seconds by which the clock of `taken` was ahead of UTC, if the file or the table says."""


NOWHERE = Origin()


@dataclass(frozen=True)
class Item:
    """One thing to classify. An item with an `error` has no content and becomes an error verdict.

    `background` holds the tokens of other pictures from its camera, where the model scores presence, and
    `views` those of its own vectors that were computed for that. `snapshot` is
    the whole frame, as a JPEG file's bytes or as a picture, where `content` is smaller or only a zone of it.
    """

    id: str
    content: Content = None
    part: Part = WHOLE
    error: str | None = None
    origin: Origin = NOWHERE
    background: tuple[np.ndarray, ...] = field(default=(), compare=False, repr=False)
    views: Mapping[str, np.ndarray] | None = field(default=None, compare=False, repr=False)
    snapshot: Content = field(default=None, compare=False, repr=False)

    @property
    def sequence(self) -> str | None:
        return self.origin.sequence

    @property
    def time(self) -> float | None:
        return self.part.time

    @property
    def path(self) -> str | None:
        """The file that is yet to be decoded, if the content is one."""
        return self.content if isinstance(self.content, str) else None


@dataclass(frozen=True)
class Example:
    """An item with its `labels`, each a path of names; none if it is unlabelled.

    `place` says where the label stands, for messages: a folder, or a table's row. Examples of one `group`, such
    as a site, share a fold. Those of one `shot`, such as a clip's frames, also count as one example together.
    `marked` holds every span that the sheet has in this file, even in rows that were left out. The rest of the
    file is background, unless `rest_unknown`. An example is `picked` if a model or a person chose it for labelling,
    so that it is no random sample. It `stands_for` as many as it was drawn from, if only a sample is kept.
    """

    item: Item
    labels: tuple[tuple[str, ...], ...]
    place: str
    group: str | None = None
    shot: str | None = None
    rest_unknown: bool = False
    picked: bool = False
    stands_for: float = 1.0
    marked: frozenset[Part] = field(default=frozenset(), repr=False)
