"""Compute an item's views, each at most once, decoding only if one of them is not in the cache."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from foresift.errors import ItemError
from foresift.sources.formats import open_file
from foresift.sources.images import decode_image
from foresift.sources.item import Item, Kind, Row, Sound
from foresift.sources.sound import decode_sound
from foresift.views.cache import ViewCache
from foresift.views.picture import Picture
from foresift.views.view import View


def decode_size(views: Sequence[View]) -> int:
    """The one size at which a picture is decoded for all of these views."""
    return max(view.size for view in views)


class Features:
    """The views of one item. Every method raises `ItemError` if the item is bad."""

    def __init__(self, item: Item, kind: Kind, size: int, cache: ViewCache | None = None) -> None:
        self.item = item
        self.computed = 0
        self._kind, self._size, self._cache = kind, size, cache
        self._decoded: Any = None
        self._digest: bytes | None = None
        self._views: dict[str, np.ndarray] = {}

    def __getitem__(self, view: View) -> np.ndarray:
        if view.name not in self._views:
            self._views[view.name] = self._fetch(view)
        return self._views[view.name]

    def digest(self) -> bytes:
        """A hash of a file's, a picture's or a sound's content."""
        if self._digest is None:
            self._digest = self._hash(self.item.content)
        return self._digest

    def _hash(self, content: Any) -> bytes:
        if isinstance(content, str):
            try:
                with open_file(content) as file:
                    return hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
            except OSError as error:
                raise ItemError(f"The file cannot be read: {error.strerror}.") from error
        if isinstance(content, bytes):
            return hashlib.sha256(content).digest()
        decoded = self._decode()
        array = decoded.samples if isinstance(decoded, Sound) else np.asarray(decoded.image)
        return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).digest()

    def _fetch(self, view: View) -> np.ndarray:
        if self._cache is None or self._kind == "row":
            return self._extract(view)
        key = hashlib.sha256(self.digest() + f"{view.fingerprint}@{self._size}".encode()).digest()
        features = self._cache.get(key)
        if features is None:
            features = self._extract(view)
            self._cache.put(key, features)
        return features

    def _extract(self, view: View) -> np.ndarray:
        self.computed += 1
        return view.extract(self._decode())

    def _decode(self) -> Any:
        if self._decoded is None:
            content: Any = self.item.content
            if self.item.error is not None:
                raise ItemError(self.item.error)
            if self._kind == "image":
                self._decoded = open_picture(content, self._size)
            elif self._kind == "sound":
                self._decoded = decode_sound(content)
            elif isinstance(content, Row):
                self._decoded = content
            else:
                raise ItemError("The model takes rows of a table, and this is not one.")
        return self._decoded


def open_picture(content: Any, size: int) -> Picture:
    """Decode, and shrink what the decoder could not, so that a batch of huge pictures stays small."""
    image = decode_image(content, size)
    factors = max(1, image.width // (2 * size)), max(1, image.height // (2 * size))
    return Picture(image.reduce(factors) if max(factors) > 1 else image)
