"""Where verdicts go. Each sink states what it guarantees."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Protocol

from foresift.errors import ForesiftError
from foresift.records import Csv, JsonLines, Record, json_bytes
from foresift.sources.source import START_AGAIN

if TYPE_CHECKING:
    from foresift.sources.live.broker import Outbox


class Sink(Protocol):
    def write(self, records: Sequence[Record]) -> None:
        """Pass records on promptly. They need not be safe yet."""

    def sync(self) -> dict[str, Any] | None:
        """Make all that was written safe, and give the state to resume from."""

    def close(self) -> None: ...


class StandardOutput:
    """JSON Lines, flushed after each batch. Whatever reads them must keep them."""

    def __init__(self) -> None:
        self._is_named_file = self._links() > 0

    def write(self, records: Sequence[Record]) -> None:
        _write_all(sys.stdout.buffer, JsonLines().encode(records))
        sys.stdout.buffer.flush()

    def sync(self) -> None:
        if self._is_named_file:
            os.fsync(sys.stdout.fileno())
            if not self._links():
                raise ForesiftError("The file that standard output goes to was deleted during the run.")

    @staticmethod
    def _links() -> int:
        """How many names the file has that standard output is redirected to. 0 for a pipe or a terminal."""
        try:
            status = os.fstat(sys.stdout.fileno())
        except OSError:
            return 0
        return status.st_nlink if stat.S_ISREG(status.st_mode) else 0

    def close(self) -> None:
        pass


class FileSink:
    """Exactly once: opening it cuts the file back to `state`, which is None for an empty file.

    `sync` fails if the file was deleted, moved or cut meanwhile, so nothing is acknowledged that is not in it.
    """

    def __init__(self, path: Path, form: JsonLines | Csv, state: dict[str, Any] | None) -> None:
        self._path, self._form = path, form
        self._length: int = state["length"] if state else 0
        self._checksum: int = state["checksum"] if state else 0
        with self._explained():
            self._file = path.open("ab", buffering=0)
            self._file.truncate(self._length)
        if not self._length:
            self._append(form.header)

    def write(self, records: Sequence[Record]) -> None:
        self._append(self._form.encode(records))

    def sync(self) -> dict[str, Any]:
        with self._explained():
            os.fsync(self._file.fileno())
            held = os.fstat(self._file.fileno())
            is_there = self._path.exists() and os.path.samestat(held, self._path.stat())
        if not is_there or held.st_size != self._length:
            raise ForesiftError(
                f"{self._path} was deleted, moved or changed by another program during the run, so the run stops. "
                "No message that it lacks was acknowledged. To rotate an output, stop the run first."
            )
        return {"length": self._length, "checksum": self._checksum}

    def close(self) -> None:
        self._file.close()

    def _append(self, data: bytes) -> None:
        with self._explained():
            try:
                _write_all(self._file, data)
            except OSError:
                self._file.truncate(self._length)  # Leave no half line.
                raise
        self._length += len(data)
        self._checksum = zlib.crc32(data, self._checksum)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ForesiftError(
                f"Cannot write {self._path}: {error.strerror or error}. Mend that, then go on with --resume."
            ) from error


def _write_all(file: IO[bytes], data: bytes) -> None:
    """An unbuffered file may take only a part, as when a signal interrupts a write to a pipe."""
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def file_state(path: str | Path, most: int) -> dict[str, int]:
    """The length and checksum of the first `most` bytes of a file."""
    length = checksum = 0
    with open(path, "rb") as file:
        while length < most and (block := file.read(min(most - length, 2**20))):
            length, checksum = length + len(block), zlib.crc32(block, checksum)
    return {"length": length, "checksum": checksum}


def check_unchanged(path: Path, state: dict[str, Any]) -> None:
    """Refuse to resume an output that no longer starts with what the checkpoint saw there."""
    if file_state(path, state["length"]) != {name: state[name] for name in ("length", "checksum")}:
        raise ForesiftError(f"Cannot resume: {path} was cut or edited after the run wrote it. {START_AGAIN}")


class BrokerSink:
    """At least once: after a crash some records may be sent again, with the same id."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox

    def write(self, records: Sequence[Record]) -> None:
        self._outbox.send([(row["id"].encode(errors="backslashreplace"), json_bytes(row)) for row in records])

    def sync(self) -> None:
        self._outbox.flush()

    def close(self) -> None:
        self._outbox.close()
