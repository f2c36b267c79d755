"""Keep a run's sink and its checkpoint in step, and decide whether an output is resumed, replaced or refused.

The checkpoint is one line of JSON with a format number, and a checksum that any damage breaks. The files that
are done are in a `Ledger` beside it.
"""

from __future__ import annotations

import csv
import hashlib
import itertools
import json
import logging
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from foresift.errors import ForesiftError, UsageError
from foresift.files import write_atomically
from foresift.locks import locked
from foresift.records import (
    ADDED_COLUMNS,
    ADDED_EVENT_COLUMNS,
    EVENT_COLUMNS,
    VERDICT_COLUMNS,
    Csv,
    JsonLines,
    is_output,
)
from foresift.sources.live.address import is_address, parse_address, redact
from foresift.sources.source import START_AGAIN
from foresift.stream.migration import migrate_settings
from foresift.stream.options import RunOptions
from foresift.stream.sinks import BrokerSink, FileSink, Sink, StandardOutput, check_unchanged

log = logging.getLogger(__name__)

FORMAT = 3
MAX_BYTES = 256 * 2**20
_OPENING = b'{"foresift_checkpoint": '


@dataclass(frozen=True)
class Checkpoint:
    """`settings` is all that shapes the output. `sink` and `loop` are their states, or None at the start.

    `origin` holds the working `folder`, except in format 1. Version 0.2 also noted there what its ids stood for.
    """

    settings: dict[str, Any]
    sink: dict[str, Any] | None = None
    loop: dict[str, Any] | None = None
    finished: bool = False
    origin: dict[str, Any] | None = None
    format: int = FORMAT


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    body = {name: value for name, value in vars(checkpoint).items() if name != "format"}
    whole = {"foresift_checkpoint": FORMAT, "checksum": _checksum(body), "body": body}
    write_atomically(path, json.dumps(whole).encode() + b"\n")


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint, or raise `ForesiftError` if it is foreign, damaged or of a later format."""
    if not is_checkpoint(path):
        raise ForesiftError(f"{path} is not a foresift checkpoint. Move it away, or choose another output.")
    damaged = ForesiftError(f"The checkpoint {path} is damaged. {START_AGAIN}")
    if path.stat().st_size > MAX_BYTES:
        raise damaged
    try:
        whole = json.loads(path.read_bytes())
        if (number := whole["foresift_checkpoint"]) not in range(1, FORMAT + 1):
            raise ForesiftError(
                f"The checkpoint {path} has format {number!r:.20}, and this version reads up to {FORMAT}. "
                f"Resume with the version that wrote it. {START_AGAIN}"
            )
        if whole["checksum"] != _checksum(whole["body"]):
            raise damaged
        checkpoint = Checkpoint(**whole["body"], format=number)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged from error
    if not all(
        map(isinstance, vars(checkpoint).values(), (dict, dict | None, dict | None, bool, dict | None))
    ):
        raise damaged
    return replace(checkpoint, settings=migrate_settings(checkpoint.settings)) if number == 1 else checkpoint


def run_folder(checkpoint: Checkpoint, path: Path) -> str:
    """The run's working folder. It is stored relative to the checkpoint, so a project can be moved."""
    relative = (checkpoint.origin or {}).get("folder")
    return str((path.parent.resolve() / relative).resolve()) if relative else os.getcwd()


def is_checkpoint(path: Path) -> bool:
    """Whether a file is a checkpoint, whole or cut, and so ours to replace."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _OPENING.startswith(file.read(len(_OPENING)))


def _checksum(body: Any) -> int:
    return zlib.crc32(json.dumps(body).encode())


@dataclass(frozen=True)
class RunOutput:
    """An open sink, and the path of its checkpoint if it has one."""

    sink: Sink
    settings: dict[str, Any] = field(default_factory=dict)
    checkpoint: Path | None = None
    origin: dict[str, Any] | None = None

    def commit(self, loop: dict[str, Any] | None, finished: bool) -> None:
        """Sync the sink, then replace the checkpoint. A crash in between leaves only a tail to cut off."""
        state = self.sink.sync()
        if self.checkpoint is not None:
            write_checkpoint(self.checkpoint, Checkpoint(self.settings, state, loop, finished, self.origin))


class Claim:
    """The right to write an output. It changes nothing there until `open`, so a refusal loses nothing.

    The `settings` of a resumed run must be those that it began with, but for those named in `inherited`, which
    it takes over.
    """

    def __init__(self, options: RunOptions, settings: dict[str, Any], inherited: Sequence[str] = ()) -> None:
        self._options, self.settings, self._inherited = options, settings, inherited
        self.file = None if options.output is None or is_address(options.output) else Path(options.output)
        self.checkpoint = _checkpoint_path(options, self.file)
        self.resumed: Checkpoint | None = None
        self._keep_old = False

    @property
    def ledger(self) -> Path | None:
        return self.checkpoint and self.checkpoint.with_name(f"{self.checkpoint.name}.db")

    @contextmanager
    def hold(self, inputs: Sequence[str]) -> Iterator[None]:
        """Lock the output, and decide whether it is resumed, replaced or refused."""
        if self.file is not None:
            _check_file(self.file, inputs)
        if self.checkpoint is None:
            yield
            return
        with _locked(self.checkpoint, redact(self._options.output or "")):
            if self.checkpoint.exists() and (self._options.resume or not is_checkpoint(self.checkpoint)):
                checkpoint = read_checkpoint(self.checkpoint)
                if self.file is None or self._is_there(self.file):
                    self._check_resumable(checkpoint, run_folder(checkpoint, self.checkpoint))
                    self.resumed = checkpoint
                elif checkpoint.loop is not None:
                    log.warning("%s is gone, so the run starts from the beginning.", self.file)
            elif self.file is not None and self.file.exists() and self.file.stat().st_size:
                self._check_replaceable(self.file)
            yield

    @contextmanager
    def open(self, otherwise: Sink | None = None) -> Iterator[RunOutput]:
        """Open the sink. Where the options name none, it is `otherwise`, or standard output."""
        folder = os.getcwd()
        with suppress(ValueError):  # They are on different drives.
            folder = os.path.relpath(folder, self.checkpoint and self.checkpoint.parent.resolve())
        origin = ((self.resumed and self.resumed.origin) or {}) | {"folder": folder}
        with ExitStack() as stack:
            if self.file is not None:
                self._begin(origin)  # First, so that no verdict is ever on disk without a checkpoint.
                state = self.resumed.sink if self.resumed else None
                sink: Sink = stack.enter_context(closing(FileSink(self.file, self._form(self.file), state)))
            elif self._options.output is not None:
                from foresift.sources.live import open_outbox

                sink = stack.enter_context(
                    closing(BrokerSink(open_outbox(parse_address(self._options.output))))
                )
                self._begin(origin)
            else:
                sink = otherwise or StandardOutput()
            yield RunOutput(sink, self.settings, self.checkpoint, origin)

    def _begin(self, origin: dict[str, Any]) -> None:
        if self._keep_old and self.file is not None:
            names = (self.file.with_stem(f"{self.file.stem}.old{number}") for number in itertools.count(1))
            kept = self.file.rename(next(name for name in names if not os.path.lexists(name)))
            log.warning(
                "%s has no checkpoint, so the run starts again. The old verdicts are in %s.", self.file, kept
            )
        if self.checkpoint is not None and self.resumed is None:
            write_checkpoint(self.checkpoint, Checkpoint(self.settings, origin=origin))
        elif self.checkpoint is not None and self.resumed is not None and self.resumed.format == FORMAT:
            write_checkpoint(self.checkpoint, replace(self.resumed, finished=False))

    def _form(self, file: Path) -> JsonLines | Csv:
        if file.suffix.lower() != ".csv":
            return JsonLines()
        if self.resumed is not None and self.resumed.sink is not None:  # It keeps the columns that it has.
            with file.open(encoding="utf-8", errors="replace", newline="") as text:
                return Csv(tuple(next(csv.reader(text))))
        if self._options.events:
            return Csv((*EVENT_COLUMNS, *ADDED_EVENT_COLUMNS))
        return Csv((*VERDICT_COLUMNS, *["explanation"] * self._options.explain, *ADDED_COLUMNS))

    def _is_there(self, file: Path) -> bool:
        """Rotation may leave an empty file. For brokers and cameras that is as good as none."""
        return file.exists() and bool(self._options.paths or file.stat().st_size)

    def _check_resumable(self, checkpoint: Checkpoint, folder: str) -> None:
        before = checkpoint.settings
        self.settings |= {name: before.get(name) for name in self._inherited}
        for name, now in self.settings.items():
            then = before.get(name)
            if name == "the sources" and _same_sources(then, now, folder):
                if _same_sources(then, now, os.curdir):  # As first spelled, so that ids stay alike.
                    self.settings[name] = then
            elif then != now:
                change = f"{name} changed from {json.dumps(then)} to {json.dumps(now)}"
                reason = "the model is not the one that the run began with" if name == "model" else change
                raise ForesiftError(f"Cannot resume: {reason}. {START_AGAIN}")
        if self.file is not None and checkpoint.sink is not None:
            check_unchanged(self.file, checkpoint.sink)
            if (
                checkpoint.finished
                and checkpoint.format > 2
                and self.file.stat().st_size > checkpoint.sink["length"]
            ):
                raise ForesiftError(
                    f"Cannot resume: lines were added to {self.file} after the run. {START_AGAIN}"
                )

    def _check_replaceable(self, file: Path) -> None:
        if self._options.overwrite:
            return
        if not self._options.resume:
            raise UsageError(
                f"{file} already exists. Give --resume to go on with it, or --overwrite to replace it."
            )
        with file.open("rb") as content:
            self._keep_old = is_output(content.readline(2**20))
        if not self._keep_old:
            raise UsageError(f"{file} exists, has no checkpoint and holds no verdicts. {START_AGAIN}")


def _same_sources(then: Any, now: Sequence[str], folder: str) -> bool:
    """Whether each source is spelled as it was, or is the same path, if the earlier ones started at `folder`."""

    def same(old: str, new: str) -> bool:
        if is_address(old) or is_address(new):
            return old == new
        moved = os.path.normpath(old) == os.path.normpath(new)  # A project may be moved as a whole.
        return moved or os.path.realpath(os.path.join(folder, old)) == os.path.realpath(new)

    return isinstance(then, list) and len(then) == len(now) and all(map(same, map(str, then), now))


def checkpoint_beside(file: Path) -> Path:
    return Path(f"{os.path.realpath(file) if file.is_symlink() else file}.checkpoint")


def _checkpoint_path(options: RunOptions, file: Path | None) -> Path | None:
    """Beside an output file. Where that is a broker, among the user's state, if there are files or messages to keep."""
    if file is not None:
        return checkpoint_beside(file)
    if options.output is None or not (options.paths or options.notify):
        return None
    from platformdirs import user_state_path

    sources = map(os.path.abspath, options.paths) if options.paths else map(redact, options.sources)
    key = json.dumps([redact(options.output), *sources])
    return user_state_path("foresift") / f"{hashlib.sha256(key.encode()).hexdigest()[:20]}.checkpoint"


def _check_file(file: Path, inputs: Sequence[str]) -> None:
    if file.exists() and not file.is_file():
        raise UsageError(
            f"The output {file} is not a regular file. Give a file name, such as verdicts.jsonl."
        )
    if file.suffix.lower() not in (".jsonl", ".ndjson", ".csv"):
        raise UsageError(
            f"The output {file} must end in .jsonl or .csv, or be a redis:// or kafka:// address."
        )
    if file.exists() and any(os.path.samefile(file, path) for path in inputs):
        raise UsageError(f"The output {file} is also an input of this run. Choose another name for it.")


@contextmanager
def _locked(checkpoint: Path, name: str) -> Iterator[None]:
    busy = f"Another run is writing {name}. Wait for it, or choose another output."
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(checkpoint.with_name(f".{checkpoint.stem}.lock"), busy))
        except OSError as error:
            raise ForesiftError(f"Cannot write {name}: {error.strerror or error}.") from error
        yield
