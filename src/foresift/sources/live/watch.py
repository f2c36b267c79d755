"""Find the files in a growing folder that have stopped changing.

It polls: notifications from the system do not cross network shares, where such folders often are.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass

from foresift.sources.item import Item

KEY_BYTES = 10


@dataclass(frozen=True)
class Sighting:
    """One version of one file. `key` changes with its path, size or time of writing.

    `quiet` is the seconds for which we have seen it unchanged, and `age` those since its time of writing.
    """

    item: Item
    key: bytes
    quiet: float
    age: float


class Watcher:
    """Remembers since when each waiting file has been as it is."""

    def __init__(self) -> None:
        self._since: dict[bytes, float] = {}

    def scan(self, files: Iterable[Item], taken: set[bytes]) -> tuple[list[Sighting], set[bytes]]:
        """Give the files whose keys are not yet `taken`, and the taken keys that are still there."""
        waiting, present = [], set()
        since: dict[bytes, float] = {}
        for item in files:
            try:
                key, written = version_of(item)
            except OSError:  # Renamed or removed since the folder was listed.
                continue
            if key in taken:
                present.add(key)
            elif key not in since:
                now = time.monotonic()
                since[key] = self._since.get(key, now)
                waiting.append(Sighting(item, key, now - since[key], time.time() - written))
        self._since = since
        return waiting, present


def version_of(item: Item) -> tuple[bytes, float]:
    """A file's key, and its time of writing."""
    size = written = 0
    if isinstance(item.content, str):
        status = os.stat(item.content)
        size, written = status.st_size, status.st_mtime_ns
    text = f"{item.id}\0{size}\0{written}".encode(errors="backslashreplace")
    return hashlib.blake2b(text, digest_size=KEY_BYTES).digest(), written / 1e9
