"""The checkpoint file: one line of JSON with a format number, and a checksum that any damage breaks."""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foresift.errors import ForesiftError
from foresift.files import write_atomically
from foresift.sources.source import START_AGAIN

FORMAT = 1
MAX_BYTES = 256 * 2**20
_OPENING = b'{"foresift_checkpoint": '


@dataclass(frozen=True)
class Checkpoint:
    """`settings` is all that shapes the output. `sink` and `loop` are their states, or None at the start."""

    settings: dict[str, Any]
    sink: dict[str, Any] | None = None
    loop: dict[str, Any] | None = None
    finished: bool = False


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    body = vars(checkpoint)
    whole = {"foresift_checkpoint": FORMAT, "checksum": _checksum(body), "body": body}
    write_atomically(path, json.dumps(whole).encode() + b"\n")


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint, or raise `ForesiftError` if it is foreign, damaged or of another format."""
    if not is_checkpoint(path):
        raise ForesiftError(f"{path} is not a foresift checkpoint. Move it away, or choose another output.")
    damaged = ForesiftError(f"The checkpoint {path} is damaged. {START_AGAIN}")
    if path.stat().st_size > MAX_BYTES:
        raise damaged
    try:
        whole = json.loads(path.read_bytes())
        if (number := whole["foresift_checkpoint"]) != FORMAT:
            raise ForesiftError(
                f"The checkpoint {path} has format {number!r:.20}, and this version reads format {FORMAT}. "
                f"Resume with the version that wrote it. {START_AGAIN}"
            )
        if whole["checksum"] != _checksum(whole["body"]):
            raise damaged
        checkpoint = Checkpoint(**whole["body"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged from error
    if not all(map(isinstance, vars(checkpoint).values(), (dict, dict | None, dict | None, bool))):
        raise damaged
    return checkpoint


def is_checkpoint(path: Path) -> bool:
    """Whether a file is a checkpoint, whole or cut, and so ours to replace."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _OPENING.startswith(file.read(len(_OPENING)))


def _checksum(body: Any) -> int:
    return zlib.crc32(json.dumps(body).encode())
