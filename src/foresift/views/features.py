"""Compute the views of a batch of items, each at most once, decoding only what the cache lacks."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from xxhash import xxh3_128

from foresift.errors import ItemError
from foresift.sources.item import WHOLE, Content, Item, Picture, Sound
from foresift.sources.kinds import Reading
from foresift.sources.media.formats import open_file
from foresift.sources.origin import pixel_size
from foresift.views.cache import ViewCache
from foresift.views.runtime import on_gpu
from foresift.views.subject.bars import BARS, without_bars
from foresift.views.view import DerivedView, Known, View


class Features:
    """The views of some items, which are known by their places in `items`.

    A bad item gets an entry in `errors`, and is left out from then on. `computed` holds the items for which some
    view was not in the cache.
    """

    def __init__(self, items: Sequence[Item], reading: Reading, cache: ViewCache | None = None) -> None:
        self.items = items
        self.errors = {row: item.error for row, item in enumerate(items) if item.error is not None}
        self.computed: set[int] = set()
        self._reading, self._cache = reading, None if reading.kind.tabular else cache
        self._closely = replace(reading, size=reading.largest) if reading.detail else reading
        self._decoded: dict[int, Any] = {}
        self._content_keys: dict[int, bytes] = {}
        self._vectors: dict[str, dict[int, np.ndarray]] = {}
        for row, item in enumerate(items):
            for name, vector in (item.views or {}).items():
                self._vectors.setdefault(name, {})[row] = vector
        self._readings: dict[int, Reading] = {}
        self._states: dict[int, tuple[int, ...] | None] = {}
        self._unsaved: list[tuple[View, int]] = []

    def take(
        self, views: Sequence[View], rows: Iterable[int] | None = None
    ) -> tuple[list[int], dict[str, np.ndarray]]:
        """Give those of `rows` (all by default) that are good, and each view of them as (items, columns)."""
        good = [row for row in (range(len(self.items)) if rows is None else rows) if row not in self.errors]
        for view in views:
            if isinstance(view, DerivedView) and not view.cached:
                self._derive(view, [row for row in good if row not in self._vectors.get(view.name, ())])
            else:
                self._fill(view, good)
            good = [row for row in good if row not in self.errors]
        if self._cache:
            self._save(self._cache)
        self._unsaved.clear()
        return good, {view.name: np.array([self._vectors[view.name][row] for row in good]) for view in views}

    def digest(self, row: int) -> bytes:
        """The SHA-256 of a file's, a picture's or a sound's content. `ItemError` if it cannot be read."""
        return self._hash(row, hashlib.sha256)

    def _fill(self, view: View, rows: Sequence[int]) -> None:
        vectors = self._vectors.setdefault(view.name, {})
        missing = [row for row in rows if row not in vectors]
        if cache := self._cache:
            if view is not BARS and self._reading.trim and self._reading.kind is BARS.kind:
                Features._fill(self, BARS, missing)
            for row in [row for row in missing if row not in self.errors]:
                try:
                    if (cached := cache.get(self._key(view, row))) is not None:
                        vectors[row] = cached
                except ItemError as error:
                    self.errors[row] = str(error)
        missing = [row for row in missing if row not in vectors and row not in self.errors]
        if isinstance(view, DerivedView):
            self._derive(view, missing)
        elif missing := self._decode(missing):
            self._extract(view, missing)

    def _derive(self, view: DerivedView, rows: Sequence[int]) -> None:
        vectors = self._vectors.setdefault(view.name, {})
        for row in rows:
            with contextlib.suppress(ItemError):  # It is in `errors` already.
                known = Known(self.items[row], partial(self._vector, row), partial(self._decoded_item, row))
                vectors[row] = view.derive(known).astype(np.float32)
                self._unsaved += [(view, row)] * view.cached

    def _vector(self, row: int, view: View) -> np.ndarray:
        self._fill(view, [row])
        if row in self.errors:
            raise ItemError(self.errors[row])
        return self._vectors[view.name][row]

    def _decoded_item(self, row: int) -> Any:
        if not self._decode([row]):
            raise ItemError(self.errors[row])
        return self._decoded[row]

    def _extract(self, view: View, rows: Sequence[int]) -> None:
        """A batch that fails is tried again item by item, to find the bad ones."""
        try:
            vectors = view.extract([self._decoded[row] for row in rows])
        except ItemError as error:
            if len(rows) == 1:
                self.errors[rows[0]] = str(error)
            for row in rows if len(rows) > 1 else ():
                self._extract(view, [row])
            return
        self.computed.update(rows if view is not BARS else ())
        for row, vector in zip(rows, vectors, strict=True):
            self._vectors[view.name][row] = vector
            self._unsaved.append((view, row))

    def _decode(self, rows: Sequence[int]) -> list[int]:
        """Decode these items, together, as the parts of a file share its decoding. Give the good ones."""
        new = [row for row in rows if row not in self._decoded and row not in self.errors]
        readings = list(map(self._reading_of, new)) if self._reading.detail else ()
        for row, decoded in zip(
            new, self._reading.decode([self.items[row] for row in new], readings), strict=True
        ):
            if isinstance(decoded, ItemError):
                self.errors[row] = str(decoded)
            else:
                trim = self._reading.trim and isinstance(decoded, Picture)
                self._decoded[row] = without_bars(decoded) if trim else decoded
        return [row for row in rows if row not in self.errors]

    def _reading_of(self, row: int) -> Reading:
        """A picture that lacks the detail is read, and cached, as by a model that never looks closer."""
        if self._reading.detail and row not in self._readings:
            is_large = min(pixel_size(self.items[row]) or (0,)) >= self._reading.detail
            self._readings[row] = self._closely if is_large else self._reading
        return self._readings.get(row, self._reading)

    def _save(self, cache: ViewCache) -> None:
        """A file that changed between hashing and decoding would leave a wrong vector under the old hash."""
        rows = {row for _, row in self._unsaved}
        changed = {row for row in rows if self._states.get(row) != _state(self.items[row].content)}
        cache.put(
            {
                self._key(view, row): self._vectors[view.name][row]
                for view, row in self._unsaved
                if row not in changed
            }
        )

    def _key(self, view: View, row: int) -> bytes:
        """Hashed by XXH3, since SHA-256 would add several percent to the time for a photo of some megabytes."""
        if row not in self._content_keys:
            self._states[row] = _state(self.items[row].content)
            self._content_keys[row] = self._hash(row, xxh3_128)
        window = "" if self.items[row].part == WHOLE else f"/{self._reading.window}"  # It ends an open span.
        how = f"{view.fingerprint}@{self._reading_of(row).size}{window}"
        how += " on a GPU" * on_gpu([view])  # There it is float32, and not int8.
        if (
            view is not BARS
            and (bars := self._vectors.get(BARS.name, {}).get(row)) is not None
            and bars.any()
        ):
            how += f" less {bars.tolist()}"
        return self._content_keys[row] + xxh3_128(how.encode()).digest()

    def _hash(self, row: int, algorithm: Callable[..., Any]) -> bytes:
        content, part = self.items[row].content, self.items[row].part
        if not isinstance(content, str | bytes):  # Pixels and samples are the part itself.
            decoded = self._decoded_item(row)
            array = decoded.samples if isinstance(decoded, Sound) else np.asarray(decoded.image)
            return algorithm(repr(array.shape).encode() + array.tobytes()).digest()
        if part == WHOLE:
            return _hash_file(content, algorithm)
        state = _state(content)
        whole = _hash_file_once(content, algorithm, state) if state else _hash_file(content, algorithm)
        where = part.to_dict() | ({"zone": part.zone.box} if part.zone else {})
        return algorithm(whole + repr(where).encode()).digest()


def _state(content: Content) -> tuple[int, ...] | None:
    """What changes when the file at a path is written or replaced. None if there is no such file."""
    if isinstance(content, str):
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(content)
            return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def _hash_file(content: str | bytes, algorithm: Callable[..., Any]) -> bytes:
    try:
        with open_file(content) as file:
            return hashlib.file_digest(file, algorithm).digest()  # type: ignore[call-overload]
    except OSError as error:
        raise ItemError(f"The file cannot be read: {error.strerror}.") from error


@lru_cache(maxsize=256)
def _hash_file_once(path: str, algorithm: Callable[..., Any], state: tuple[int, ...]) -> bytes:
    """For a file with many parts, such as the thousands of spans of a recording."""
    return _hash_file(path, algorithm)
