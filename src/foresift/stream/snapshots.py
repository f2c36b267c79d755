"""Keep the best frame of each event as a JPEG file."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_hexdigest

from foresift.errors import ForesiftError, UsageError
from foresift.outputs import Output
from foresift.sources.item import Item
from foresift.sources.media.snapshot import as_snapshot

log = logging.getLogger(__name__)


class Snapshots:
    """A file is named for its event, and replaces only an earlier frame of it that nobody has changed."""

    def __init__(self, folder: str) -> None:
        self._folder, self._failing = os.path.abspath(folder), False
        if os.path.exists(folder) and not os.path.isdir(folder):
            raise UsageError(f"The place for snapshots, {folder}, is a file. Give a folder.")

    def save(self, event: str, item: Item) -> str | None:
        """Write the item's whole picture, and give the path. None if that fails: an alert matters more."""
        path, whole = os.path.join(self._folder, f"{event}.jpg"), item.snapshot
        try:
            content = item.content if whole is None else whole
            picture = (whole if isinstance(whole, bytes) else as_snapshot(content)).removesuffix(b"\xff\xd9")
            Output(path, is_ours=_is_sealed).write(picture + _seal(picture))
        except ForesiftError as error:
            if not self._failing:
                log.warning("Events have no snapshot for now. %s", error)
            self._failing = True
            return None
        self._failing = False
        return path

    def discard(self, path: str) -> None:
        with suppress(OSError):
            os.unlink(path)


def _seal(picture: bytes) -> bytes:
    """A JPEG comment with the hash of all before it, and the end marker. Receipts would pile up for a camera."""
    return b"\xff\xfe\x00\x12%s\xff\xd9" % xxh3_64_hexdigest(picture).encode()


def _is_sealed(file: Path) -> bool:
    content = file.read_bytes()
    return content.endswith(_seal(content[: -len(_seal(b""))]))
