"""Take the fingerprints of items, and tell which items a model has learned: as they are, as copies or as bursts.

At a fixed camera all photos are alike, so likeness counts only by how far it exceeds that of the other examples. The
constants separate a camera trap's bursts and half-size copies from the same camera's later months.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC
from functools import cache

import numpy as np
from xxhash import xxh3_64_intdigest

from foresift.cores import in_batches
from foresift.model.fingerprints import Fingerprints
from foresift.model.pooling import THUMBNAIL, grey_thumbnail
from foresift.sources.item import Row
from foresift.sources.origin import stamp_of
from foresift.sources.sequences import GAP, block_means
from foresift.svm.scorer import squared_distances
from foresift.training.data.dataset import Dataset

_EDGE_SIDE, _LEVEL_SIDE = 24, 12
_FLAT = 0.25
"""Grey levels of contrast below which a spot has no sign."""
_UNRELATED_RANK = 20
"""The example at this rank of likeness is taken to be of another visit. A higher rank finds more copies of photos
from long visits, but takes the blanks of an unchanging scene for copies of each other."""
_SAME_MOMENT, _RECODED = 0.6, 3.0
"""The least agreement of the edges of one moment's photos, and the RMS grey levels by which a resized copy differs."""
_COPY_LEAD, _BURST_LEAD, _SOME_LEAD = 0.55, 0.4, 0.25
"""By what part two photos must be closer than unrelated ones: in grey levels, in edges, and if names follow on."""
_NAMES_TELL = 0.2
"""Names that follow on mean bursts only if at least this share of such photos also look alike."""
_RECODED_SOUND = 0.4
"""MP3 at 64 kbit/s moves a clip of ESC-10 by less than this part of the way to its nearest neighbour."""
_SAME_SCENE = 0.3
"""The likeness that tells one camera's burst from two cameras that fired together, or two sheets' `sequence 1`."""
_BURST = 4
"""How far apart the numbers in the names of one burst's files may be."""
_PAIRS_AT_ONCE = 250_000
"""A pair takes about 40 bytes while it is compared."""
_NUMBERED = re.compile(r"(.*?)(\d{1,15})\D*")


def fingerprints_of(
    data: Dataset, columns: Sequence[str] = (), thumbnails: Sequence[np.ndarray] = ()
) -> Fingerprints:
    """Take the fingerprints of items. Rows are known by these `columns`.

    Pictures are known by their vectors of `THUMBNAIL`, which are among their features or else in `thumbnails`.
    """
    vectors = data.features.get(THUMBNAIL.name, thumbnails)
    edges = np.zeros((len(vectors), (_EDGE_SIDE - 2) ** 2), np.int8)
    levels = np.zeros((len(vectors), _LEVEL_SIDE**2), np.uint8)
    for row, vector in enumerate(vectors):
        edges[row], levels[row] = _sketch(grey_thumbnail(vector))
    origins = [example.item.origin for example in data.examples[: len(vectors)]]
    names = [_NUMBERED.fullmatch(os.path.splitext(os.path.basename(each.path or ""))[0]) for each in origins]
    return Fingerprints(
        keys=np.array(list(_keys(data, columns)), np.int64).reshape(-1, 2),
        edges=edges,
        levels=levels,
        cameras=np.array([_hash(each.camera or "unnamed") for each in origins], np.int64),
        times=np.array(
            [each.taken.replace(tzinfo=UTC).timestamp() if each.taken else np.nan for each in origins]
        ),
        sequences=np.array([_hash(each.sequence) for each in origins], np.int64),
        series=np.array([_hash(name and f"{name[1]}#") for name in names], np.int64),
        numbers=np.array([int(name[2]) if name else 0 for name in names], np.int64),
    )


def _keys(data: Dataset, columns: Sequence[str]) -> Iterator[tuple[int, int]]:
    """A hash of each item's content, and for a row one of its sequence or its place in its very table."""
    stamp = cache(stamp_of)

    @cache
    def places(own: tuple[str, ...]) -> np.ndarray:
        numbers = {name: place for place, name in enumerate(own)}
        return np.array([numbers[name] for name in columns if name in numbers], np.intp)

    for example, digest in zip(data.examples, data.digests or [b""] * len(data), strict=True):
        row, origin = example.item.content, example.item.origin
        if not isinstance(row, Row):
            yield _hash(origin.stamp), 0
            continue
        cells = (
            row.values[places(row.columns)].tobytes(),
            sorted(each for each in row.texts.items() if each[0] in columns),
        )
        # A training row has no digest where equal ones are common, as with a few categories. Only its place tells it.
        place = origin.sequence or (None if digest else origin.row)
        yield 0 if digest is None else _hash(*cells), _hash(origin.source and stamp(origin.source), place)


def _hash(*parts: object) -> int:
    """63 bits, or 0 if a part is unknown."""
    if None in parts:
        return 0
    return (
        xxh3_64_intdigest(
            b"\0".join(each if isinstance(each, bytes) else ascii(each).encode() for each in parts)
        )
        >> 1
    )


def _sketch(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    fine = block_means(grey, len(grey) // _EDGE_SIDE)
    contrast = fine[1:-1, 1:-1] - (fine[2:, 1:-1] + fine[:-2, 1:-1] + fine[1:-1, 2:] + fine[1:-1, :-2]) / 4
    coarse = block_means(fine, _EDGE_SIDE // _LEVEL_SIDE)
    return (np.sign(contrast) * (np.abs(contrast) > _FLAT)).ravel(), coarse.round().ravel()


def are_learned(items: Fingerprints, examples: Fingerprints) -> np.ndarray:
    """Mark the `items` (items,) that are one of the `examples`, a copy of one, or of the same burst as one."""
    learned = ((items.keys != 0) & np.isin(items.keys, examples.keys)).any(axis=1)
    if not len(items.edges) or not len(examples.edges):
        return learned
    edges, levels = _unit_rows(examples.edges), examples.levels.astype(np.float32)
    textures = _texture(examples.edges)
    next_by_name, next_and_alike, close = np.zeros((3, len(learned)), bool)
    # With fewer items at once, reading the examples would take longer than comparing them.
    for rows in in_batches(range(len(learned)), max(64, _PAIRS_AT_ONCE // len(edges))):
        likeness = _unit_rows(items.edges[rows]) @ edges.T
        apart = (
            np.sqrt(np.maximum(squared_distances(items.levels[rows].astype(np.float32), levels), 0))
            / _LEVEL_SIDE
        )
        # Flat spots are no evidence, or two drawings of one digit would pass for a burst.
        agreement = likeness * np.outer(_texture(items.edges[rows]), textures)
        lead, seconds = _lead(1 - agreement), np.abs(items.times[rows, None] - examples.times)
        looks = (agreement >= _SAME_MOMENT) & (lead >= _BURST_LEAD)
        looks |= (apart <= _RECODED) & (_lead(apart) >= _COPY_LEAD)
        # A clock that stands still says nothing, and one that differs settles it.
        possible = ~(seconds > GAP)
        together = possible & (seconds > 0) & (items.cameras[rows, None] == examples.cameras)
        together |= _equal(items.sequences[rows], examples.sequences)
        named = possible & _equal(items.series[rows], examples.series)
        named &= np.abs(items.numbers[rows, None] - examples.numbers) <= _BURST
        learned[rows] |= (possible & looks | together & (likeness >= _SAME_SCENE)).any(axis=1)
        next_and_alike[rows] = (named & (lead >= _SOME_LEAD)).any(axis=1)
        next_by_name[rows], close[rows] = named.any(axis=1), (possible & (apart <= _RECODED)).any(axis=1)
    learned |= next_and_alike & (next_and_alike.sum() >= _NAMES_TELL * next_by_name.sum())
    # A weak sign counts where it is mostly borne out. The rest are then dark photos, or an animal fills the frame.
    borne_out = [sign for sign in (next_by_name, close) if np.sum(sign & learned) > np.sum(sign) / 2]
    return np.any([learned, *borne_out], axis=0)


def are_recoded(items: Mapping[str, np.ndarray], examples: Mapping[str, np.ndarray]) -> np.ndarray:
    """Mark the sounds (items,) that lie far closer to an example than any other example does.

    Both hold the same views as (rows, columns). A codec spoils a few views, so the median distance counts.
    """
    scales = {name: 1 / (own.std(axis=0) + 1e-6) / np.sqrt(own.shape[1]) for name, own in examples.items()}
    centres = {name: own.mean(axis=0) for name, own in examples.items()}
    known = {name: (own - centres[name]) * scales[name] for name, own in examples.items()}

    def squares(sounds: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
        for rows in in_batches(range(len(next(iter(sounds.values())))), 256):
            scaled = {name: (sounds[name][rows] - centres[name]) * scales[name] for name in known}
            yield np.median([squared_distances(scaled[name], known[name]) for name in known], axis=0)

    spacing = np.concatenate([np.partition(each, 1, axis=1)[:, 1] for each in squares(examples)])
    spacing[spacing < 1e-4] = -np.inf  # What the examples repeat, such as silence, is of no one recording.
    return np.concatenate([(each < _RECODED_SOUND**2 * spacing).any(axis=1) for each in squares(items)])


def _lead(distances: np.ndarray) -> np.ndarray:
    """By what part each of the `distances` (items, examples) is less than that item's to an unrelated example."""
    rank = min(_UNRELATED_RANK, distances.shape[1] // 2)
    unrelated = np.partition(distances, rank, axis=1)[:, rank, None]
    return (unrelated - distances) / np.maximum(unrelated, 1e-2)


def _equal(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (some[:, None] == others) & (others != 0)


def _texture(signs: np.ndarray) -> np.ndarray:
    """The root of the share of each row's spots that are not flat."""
    return np.sqrt(np.count_nonzero(signs, axis=1) / signs.shape[1], dtype=np.float32)


def _unit_rows(signs: np.ndarray) -> np.ndarray:
    rows = signs.astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
