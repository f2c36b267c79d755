"""The kinds of data that a model can take, and how each gets its items from files.

A source is listed into entries (files or rows), which is cheap and decodes nothing. An entry is expanded into
items (itself, or its frames, windows or rows), which a caller may do in another process. An item is decoded for
the views.
"""

from __future__ import annotations

import math
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from foresift.errors import ForesiftError, ItemError, UsageError
from foresift.sources.annotations import is_bare_package, listed_items
from foresift.sources.folders import TABLE_ENDINGS, walk
from foresift.sources.item import SAMPLE_RATE, WHOLE, Item, Origin, Part, Picture, Row, Sound
from foresift.sources.layout import AUTOMATIC, Layout
from foresift.sources.media import sound
from foresift.sources.media.formats import Format, identify, printable
from foresift.sources.media.images import crop, decode_image, picture_size
from foresift.sources.media.zoning import cut, split
from foresift.sources.origin import described, in_folder, named_file
from foresift.sources.tables.table import open_table, table_of_object
from foresift.sources.zones import Zone, size_for

if TYPE_CHECKING:
    from av.container import InputContainer

MAX_FRAMES = 64
"""The most frames that training and evaluation take from one video, which bounds the time spent on it."""
_MOST_COUNTED = 200_000


@dataclass(frozen=True)
class Reading:
    """How files and streams become a model's items.

    `size` is the resolution that the views need: a picture's smaller side in pixels (0 for full size), or a sound's
    samples a second (0 for `SAMPLE_RATE`). Video gives `fps` frames a second, each with a signature if `reuse`.
    Sound is cut into windows of `window` seconds that start `hop` seconds apart (None: end to end).
    A picture whose smaller side has `detail` pixels is read at that size instead, and `trim` cuts its info bars off.
    Each of a picture's `zones` is an item. With `snapshots`, a frame has its `Item.snapshot`.
    """

    kind: Kind
    size: int = 0
    window: float = 5.0
    fps: float = 2.0
    reuse: bool = False
    hop: float | None = None
    layout: Layout = AUTOMATIC
    detail: int = 0
    trim: bool = True
    zones: tuple[Zone, ...] = ()
    snapshots: bool = False

    def __post_init__(self) -> None:
        if not (self.fps > 0 and math.isfinite(self.fps)):
            raise UsageError(
                f"fps is {self.fps}. Give a number of frames a second above 0, such as 2 or 0.1."
            )
        longest = sound.MAX_CLIP_SECONDS // 2
        for name, seconds, shortest in (("window", self.window, 0.01), ("hop", self.hop, 0.005)):
            if seconds is not None and not shortest <= seconds <= longest:
                raise UsageError(
                    f"{name} is {seconds}. Give a number of seconds from {shortest} to {longest}."
                )

    def with_windows(self, window: float | None = None, hop: float | None = None) -> Reading:
        """Apply a user's choice. A new window without a hop overlaps by the same share as the old one."""
        if window is None and hop is None:
            return self
        if self.kind.track != "audio":
            raise UsageError(f"A window and a hop are for sound, and the model takes {self.kind.noun}.")
        changed = replace(self, window=self.window if window is None else window)
        return replace(
            changed, hop=self.hop and self.hop * changed.window / self.window if hop is None else hop
        )

    def with_zones(self, zones: tuple[Zone, ...]) -> Reading:
        if zones and not self.kind.has_frames:
            raise UsageError(f"A zone is a part of a picture, and the model takes {self.kind.noun}.")
        return replace(self, zones=zones)

    @property
    def windows(self) -> sound.Windows:
        return sound.Windows(self.window, self.hop or self.window, self.size or SAMPLE_RATE)

    @property
    def largest(self) -> int:
        """The `size` for a picture that has the `detail`."""
        return self.size and max(self.size, self.detail)

    @property
    def for_frames(self) -> dict[str, Any]:
        """The keyword arguments with which video is read."""
        return {"fps": self.fps, "size": size_for(self.zones, self.largest), "snapshots": self.snapshots}

    @property
    def per_second(self) -> float:
        """How many items a second of video or sound gives."""
        return self.fps if self.kind.has_frames else 1 / self.windows.hop

    def entries(self, source: str) -> Iterator[Item]:
        """Give the files or rows of a source, undecoded. `ForesiftError` if it is missing or a bad table."""
        return self.kind.entries(source, self.layout)

    def items(self, source: str) -> Iterator[Item]:
        """Give the items of a file or folder, in one fixed order."""
        return (item for entry in self.entries(source) for item in self.expand(entry))

    def expand(self, entry: Item, skip: int = 0) -> Iterator[Item]:
        """Give the items of an entry, less the first `skip`. What cannot be read is an error item."""
        if not self.zones or entry.part.box:
            return self._expand(entry, skip)
        pictures, zones = divmod(skip, len(self.zones))
        return islice(chain.from_iterable(map(self.in_zones, self._expand(entry, pictures))), zones, None)

    def in_zones(self, item: Item) -> list[Item]:
        """One item for each zone of a photo or a frame, or the item itself if there are no zones."""
        return split(item, self.zones, self.largest, self.snapshots)

    def _expand(self, entry: Item, skip: int) -> Iterator[Item]:
        if not isinstance(entry.content, str | bytes):
            return islice([entry], skip, None)
        if self.kind.tabular or self.kind.is_still(entry.content):
            return self.kind.expand(entry, entry.content, self, skip)
        origin = described(entry).origin
        return (_from(origin, item) for item in self.kind.expand(entry, entry.content, self, skip))

    def from_container(self, container: InputContainer, id: str) -> Iterator[Item]:
        """Give the frames or windows of an open stream, such as a camera's. An error in reading is raised."""
        from foresift.sources.media.video import sample_container

        if self.kind.has_frames:
            return sample_container(container, id, **self.for_frames)
        return sound.listen(container, id, self.windows)

    def decode(self, items: Sequence[Item], readings: Sequence[Reading] = ()) -> list[Any]:
        """Give for each item what the views take, or an `ItemError`. The parts of one file share its decoding.

        Pictures may each have their own of `readings`, which differ from this one in `size`.
        """
        readings = readings or [self] * len(items)
        jobs: dict[str | bytes | int, list[int]] = {}
        for place, item in enumerate(items):
            content = item.content
            jobs.setdefault(
                content if isinstance(content, str | bytes) and item.part != WHOLE else place, []
            ).append(place)
        decoded: dict[int, Any] = {}
        for key, places in jobs.items():
            try:
                if isinstance(key, int):
                    decoded[key] = self.kind.decode_whole(items[key].content, readings[key])
                else:
                    parts = [(items[place].part, readings[place]) for place in places]
                    decoded.update(zip(places, self.kind.decode_parts(key, parts), strict=True))
            except ItemError as error:
                decoded.update(dict.fromkeys(places, ItemError(str(error))))  # No traceback holds the pixels.
        return [decoded[place] for place in range(len(items))]


class Kind(ABC):
    """A kind of data. A video gives frames to a model of pictures, and its sound track to a model of sound."""

    name: str
    """As models store it."""
    noun: str
    """As messages say it."""
    batch = 16
    """Items enough for matrix products to pay, and few enough to hold decoded."""
    tabular = False
    """Whether the items are the rows of tables, not files."""
    track: str | None = None
    """FFmpeg's name for the track that a video or a camera gives to this kind."""
    has_frames = False
    """Whether an item with a time is a picture."""

    def __reduce__(self) -> tuple[Any, ...]:
        return kind_named, (self.name,)

    def entries(self, source: str, layout: Layout = AUTOMATIC) -> Iterator[Item]:
        """Do `Reading.entries`."""
        if os.path.isdir(source) and not is_table(source):
            return (in_folder(item, source) for item in walk(source))
        _require(source)
        return listed_items(source, layout) if is_table(source) else iter([named_file(source)])

    def count(self, source: str) -> int | None:
        """Count what `entries` would give, or give None where that would take long."""
        if is_table(source):
            return None
        if not os.path.isdir(source):
            return 1
        count = sum(1 for _ in islice(walk(source), _MOST_COUNTED + 1))
        return count if count <= _MOST_COUNTED else None

    def is_still(self, content: str | bytes) -> bool:
        """Whether a path or a file's bytes is one item as it stands, so that expanding it decodes nothing."""
        return False

    @abstractmethod
    def expand(self, entry: Item, content: str | bytes, reading: Reading, skip: int) -> Iterator[Item]:
        """Do `Reading.expand` for a file's path or bytes."""

    def examples(self, entry: Item, reading: Reading) -> Iterator[Item]:
        """Give the items that a label on the entry applies to."""
        yield entry

    def decode(self, item: Item, reading: Reading) -> Any:
        """Give what the views take of one item, or raise `ItemError`."""
        [decoded] = reading.decode([item])
        if isinstance(decoded, ItemError):
            raise decoded
        return decoded

    @abstractmethod
    def decode_whole(self, content: Any, reading: Reading) -> Any:
        """Give what the views take of an item's content, or raise `ItemError`."""

    def decode_parts(self, content: str | bytes, parts: Sequence[tuple[Part, Reading]]) -> list[Any]:
        """Give what the views take of each part of a file, or an `ItemError`. It is raised for a bad file."""
        return [self.decode_whole(content, parts[0][1])] * len(parts)

    def is_one(self, array: np.ndarray) -> bool:
        """Whether an array of numbers is one item, not a stack of them."""
        return array.ndim == 1


class _Pictures(Kind):
    name, noun, track, has_frames = "image", "pictures", "video", True

    def is_still(self, content: str | bytes) -> bool:
        return not is_timed(content)

    def expand(self, entry: Item, content: str | bytes, reading: Reading, skip: int) -> Iterator[Item]:
        found = identify(content)
        if found is None or found.medium == "image":
            return islice([entry], skip, None)
        if found.medium == "sound":
            wrong = Item(entry.id, error="This is a sound file, and the model takes images.")
            return islice([wrong], skip, None)
        if entry.part != WHOLE:
            return islice(
                _or_error(entry, _frames_of_part(entry.id, content, entry.part, reading)), skip, None
            )

        from foresift.sources.media.video import read_video

        frames = read_video(entry.id, content, skip=skip, **reading.for_frames)
        return _or_error(entry, frames, reported=skip > 0)

    def examples(self, entry: Item, reading: Reading) -> Iterator[Item]:
        kept: list[Item] = []
        stride = 1
        for index, frame in enumerate(reading.expand(entry)):
            if frame.error is not None:
                yield frame
            elif index % stride == 0:
                kept.append(frame)
                if len(kept) > MAX_FRAMES:
                    kept, stride = kept[::2], 2 * stride
        yield from kept

    def decode_whole(self, content: Any, reading: Reading) -> Picture:
        return _shrunk(decode_image(content, reading.size), reading.size)

    def decode_parts(self, content: str | bytes, parts: Sequence[tuple[Part, Reading]]) -> list[Any]:
        """A span of a video gives its first frame."""
        still = self.is_still(content)
        whole = picture_size(content) if still and any(part.box or part.zone for part, _ in parts) else None
        at_size = cache(partial(decode_image, content))
        decoded: list[Picture | ItemError] = []
        for part, reading in parts:
            try:
                if not still:
                    frame = next(_frames_of_part("", content, part, reading))
                    if frame.error:
                        raise ItemError(frame.error)
                    decoded.append(self.decode_whole(frame.content, reading))
                elif whole and part.box:
                    image = at_size(_size_for(part.box, reading.size, whole, content))
                    decoded.append(_shrunk(crop(image, part.box, whole), reading.size))
                elif whole and part.zone:
                    image = at_size(_size_for(part.zone.in_pixels(whole), reading.largest, whole, content))
                    decoded.append(_shrunk(cut(image, part.zone, reading.largest), reading.size))
                else:
                    decoded.append(self.decode_whole(content, reading))
            except ItemError as error:
                decoded.append(ItemError(str(error)))
        return decoded

    def is_one(self, array: np.ndarray) -> bool:
        return array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))


def _size_for(box: Sequence[float], size: int, whole: tuple[int, int], content: str | bytes) -> int:
    """The size at which to decode a JPEG so that a box keeps `size` pixels a side: 0, or a half to an eighth.

    It depends on no other box, or an item's pixels would depend on its batch.
    """
    scales = [scale for scale in (2, 4, 8) if size and min(box[2:]) >= scale * size]
    return min(whole) // scales[-1] if scales and identify(content) == Format("image", "JPEG") else 0


def _shrunk(image: Image.Image, size: int) -> Picture:
    """Shrink what the decoder could not, so that a batch of huge pictures stays small."""
    factors = (max(1, image.width // (2 * size)), max(1, image.height // (2 * size))) if size else (1, 1)
    return Picture(image.reduce(factors) if max(factors) > 1 else image, image.width / image.height)


def _frames_of_part(id: str, content: str | bytes, part: Part, reading: Reading) -> Iterator[Item]:
    """A box without a time is cut from every frame."""
    from foresift.sources.media.video import read_span

    span = Part(0.0, part.end or math.inf) if part.time is None else part
    options: dict[str, Any] = {**reading.for_frames, "size": 0} if part.box else reading.for_frames
    for frame in read_span(id, content, span, **options):
        if part.box and isinstance(frame.content, np.ndarray):
            pixels = np.asarray(crop(Image.fromarray(frame.content), part.box))
            yield replace(frame, content=pixels, part=Part(frame.time, box=part.box))
        else:
            yield frame


class _Sounds(Kind):
    name = noun = "sound"
    track = "audio"

    def expand(self, entry: Item, content: str | bytes, reading: Reading, skip: int) -> Iterator[Item]:
        if entry.time is None:
            items = sound.read_windows(entry.id, content, reading.windows)
        else:
            items = self._span(entry, entry.time, reading)
        return islice(_or_error(entry, items), skip, None)

    def _span(self, entry: Item, start: float, reading: Reading) -> Iterator[Item]:
        """A model of overlapping windows knows calls with their surroundings, so a short span gets a whole window."""
        heard, end = entry, start if entry.part.end is None else entry.part.end
        if reading.hop and 0 <= start < end < start + reading.window:
            first = max(0.0, (start + end - reading.window) / 2)
            heard = replace(entry, part=Part(first, first + reading.window))
        yield replace(entry, content=self.decode(heard, reading))

    def decode_whole(self, content: Any, reading: Reading) -> Sound:
        return sound.decode_sound(content, reading.windows.rate)

    def decode_parts(self, content: str | bytes, parts: Sequence[tuple[Part, Reading]]) -> list[Any]:
        """A point in time gives the window that starts there."""
        starts, reading = [part.time or 0.0 for part, _ in parts], parts[0][1]
        spans = [
            (start, start + reading.window if part.end in (None, start) else part.end or 0.0)
            for start, (part, _) in zip(starts, parts, strict=True)
        ]
        return sound.decode_spans(content, spans, reading.windows.rate)

    def is_one(self, array: np.ndarray) -> bool:
        return array.ndim == 1 or (array.ndim == 2 and array.shape[1] <= sound.MAX_CHANNELS < array.shape[0])


class _Rows(Kind):
    name, noun, batch, tabular = "row", "rows of a table", 256, True

    def entries(self, source: str, layout: Layout = AUTOMATIC) -> Iterator[Item]:
        if os.path.isdir(source):
            reading = Reading(self, layout=replace(layout, name_tables=True))
            return (row for table in walk(source, tables=True) for row in reading.expand(table))
        _require(source)
        if identify(source) is None:
            return _feature_rows(source, layout)
        error = "This is an image, a video or a sound, and the model takes rows of a table."
        return iter([Item(printable(source), error=error)])

    def count(self, source: str) -> None:
        return None

    def expand(self, entry: Item, content: str | bytes, reading: Reading, skip: int) -> Iterator[Item]:
        return islice(_rows_or_error(entry.id, content, reading.layout), skip, None)

    def decode_whole(self, content: Any, reading: Reading) -> Row:
        if not isinstance(content, Row):
            raise ItemError("The model takes rows of a table, and this is not one.")
        return content


PICTURES, SOUND, ROWS = _Pictures(), _Sounds(), _Rows()


def kind_named(name: str) -> Kind:
    return {kind.name: kind for kind in (PICTURES, SOUND, ROWS)}[name]


def commonest_kind(paths: Iterable[str]) -> Kind:
    """`SOUND` if most of these files hold only sound, and otherwise `PICTURES`."""
    media = Counter(map(_medium, paths))
    return SOUND if media["sound"] > media["image"] + media["video"] else PICTURES


def _medium(path: str) -> str | None:
    found = identify(path)
    if found and found.medium == "video":
        from foresift.sources.media.containers import has_pictures

        return "video" if has_pictures(path) else "sound"
    return found.medium if found else None


def is_timed(content: str | bytes) -> bool:
    """Whether a path or a file's bytes is a video or a sound, by its first bytes."""
    found = identify(content)
    return found is not None and found.medium != "image"


def is_table(path: str) -> bool:
    """Whether a source that the user named is meant as a table, or as another list of files."""
    if os.path.isdir(path):
        return is_bare_package(path)
    return (
        path.lower().endswith((*TABLE_ENDINGS, ".txt", ".json", ".yaml", ".yml")) and identify(path) is None
    )


def _from(origin: Origin, piece: Item) -> Item:
    """Give a frame or a window the origin of its file. Only the decoder knows a frame's size and rate."""
    return replace(piece, origin=origin._replace(size=piece.origin.size, frame_rate=piece.origin.frame_rate))


def _require(source: str) -> None:
    if not os.path.lexists(source):
        raise ForesiftError(f"There is no file or folder {printable(source)}.")


def _or_error(entry: Item, items: Iterator[Item], reported: bool = False) -> Iterator[Item]:
    try:
        yield from items
    except ItemError as error:
        if not reported:
            yield replace(entry, content=None, error=str(error))


def _feature_rows(path: str, layout: Layout) -> Iterator[Item]:
    with open_table(path, layout=layout) as table:
        yield from (row.item for row in table.features())


def _rows_or_error(id: str, content: str | bytes, layout: Layout) -> Iterator[Item]:
    """The rows of one table among many, where a table that cannot be read must not end the run.

    One JSON object is a row with its own `id`, or else this one.
    """
    try:
        if isinstance(content, bytes) and (single := table_of_object(id, content, layout)):
            for row in single.features():
                has_id = single.header.stated("id") and isinstance(row.item.content, Row)
                yield row.item if has_id else replace(row.item, id=id)
            return
        name, data = (content, None) if isinstance(content, str) else (id, content)
        with open_table(name, data, layout) as table:
            rows = (row.item for row in table.features())
            yield next(rows, Item(id, error=f"{id} has no rows below its header."))
            yield from rows
    except ForesiftError as error:
        yield Item(id, error=str(error))
