"""Compute the views of a batch of items, each at most once, decoding only what the cache lacks."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_128

from foresift.errors import ItemError
from foresift.sources.item import WHOLE, Content, Item, Sound
from foresift.sources.kinds import Reading
from foresift.sources.media.formats import open_file
from foresift.views.cache import ViewCache
from foresift.views.view import View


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
        self._decoded: dict[int, Any] = {}
        self._content_keys: dict[int, bytes] = {}
        self._vectors: dict[str, dict[int, np.ndarray]] = {}
        self._states: dict[int, tuple[int, ...] | None] = {}
        self._unsaved: list[tuple[View, int]] = []

    def take(
        self, views: Sequence[View], rows: Iterable[int] | None = None
    ) -> tuple[list[int], dict[str, np.ndarray]]:
        """Give those of `rows` (all by default) that are good, and each view of them as (items, columns)."""
        good = [row for row in (range(len(self.items)) if rows is None else rows) if row not in self.errors]
        for view in views:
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
            for row in missing:
                try:
                    if (cached := cache.get(self._key(view, row))) is not None:
                        vectors[row] = cached
                except ItemError as error:
                    self.errors[row] = str(error)
        if missing := self._decode([row for row in missing if row not in vectors]):
            self._extract(view, missing)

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
        self.computed.update(rows)
        for row, vector in zip(rows, vectors, strict=True):
            self._vectors[view.name][row] = vector
            self._unsaved.append((view, row))

    def _decode(self, rows: Sequence[int]) -> list[int]:
        """Decode these items, together, as the parts of a file share its decoding. Give the good ones."""
        new = [row for row in rows if row not in self._decoded and row not in self.errors]
        for row, decoded in zip(new, self._reading.decode([self.items[row] for row in new]), strict=True):
            if isinstance(decoded, ItemError):
                self.errors[row] = str(decoded)
            else:
                self._decoded[row] = decoded
        return [row for row in rows if row not in self.errors]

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
        how = f"{view.fingerprint}@{self._reading.size}{window}"
        return self._content_keys[row] + xxh3_128(how.encode()).digest()

    def _hash(self, row: int, algorithm: Callable[..., Any]) -> bytes:
        content, part = self.items[row].content, self.items[row].part
        if not isinstance(content, str | bytes):  # Pixels and samples are the part itself.
            if not self._decode([row]):
                raise ItemError(self.errors[row])
            decoded = self._decoded[row]
            array = decoded.samples if isinstance(decoded, Sound) else np.asarray(decoded.image)
            return algorithm(repr(array.shape).encode() + array.tobytes()).digest()
        if part == WHOLE:
            return _hash_file(content, algorithm)
        state = _state(content)
        whole = _hash_file_once(content, algorithm, state) if state else _hash_file(content, algorithm)
        return algorithm(whole + repr(part.to_dict()).encode()).digest()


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
