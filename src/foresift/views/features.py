"""Compute the views of a batch of items, each at most once, decoding only what the cache lacks."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from foresift.errors import ItemError
from foresift.sources.item import Item, Sound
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
        self._digests: dict[int, bytes] = {}
        self._vectors: dict[str, dict[int, np.ndarray]] = {}
        self._unsaved: dict[bytes, np.ndarray] = {}

    def take(
        self, views: Sequence[View], rows: Iterable[int] | None = None
    ) -> tuple[list[int], dict[str, np.ndarray]]:
        """Give those of `rows` (all by default) that are good, and each view of them as (items, columns)."""
        good = [row for row in (range(len(self.items)) if rows is None else rows) if row not in self.errors]
        for view in views:
            self._fill(view, good)
            good = [row for row in good if row not in self.errors]
        if self._cache:
            self._cache.put(self._unsaved)
            self._unsaved = {}
        return good, {view.name: np.array([self._vectors[view.name][row] for row in good]) for view in views}

    def digest(self, row: int) -> bytes:
        """A hash of a file's, a picture's or a sound's content. `ItemError` if it cannot be read."""
        if row not in self._digests:
            self._digests[row] = self._hash(row)
        return self._digests[row]

    def _fill(self, view: View, rows: Sequence[int]) -> None:
        vectors, missing = self._vectors.setdefault(view.name, {}), []
        for row in rows:
            try:
                if row in vectors:
                    continue
                if self._cache and (cached := self._cache.get(self._key(view, row))) is not None:
                    vectors[row] = cached
                else:
                    self._decode(row)
                    missing.append(row)
            except ItemError as error:
                self.errors[row] = str(error)
        if missing:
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
            if self._cache:
                self._unsaved[self._key(view, row)] = vector

    def _key(self, view: View, row: int) -> bytes:
        return hashlib.sha256(self.digest(row) + f"{view.fingerprint}@{self._reading.size}".encode()).digest()

    def _decode(self, row: int) -> Any:
        if row not in self._decoded:
            self._decoded[row] = self._reading.kind.decode(self.items[row], self._reading)
        return self._decoded[row]

    def _hash(self, row: int) -> bytes:
        content, part = self.items[row].content, self.items[row].part.to_dict()
        if isinstance(content, str):
            try:
                with open_file(content) as file:
                    digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
            except OSError as error:
                raise ItemError(f"The file cannot be read: {error.strerror}.") from error
        elif isinstance(content, bytes):
            digest = hashlib.sha256(content)
        else:  # Pixels and samples are the part itself.
            decoded = self._decode(row)
            array = decoded.samples if isinstance(decoded, Sound) else np.asarray(decoded.image)
            return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).digest()
        digest.update(repr(part).encode() if part else b"")
        return digest.digest()
