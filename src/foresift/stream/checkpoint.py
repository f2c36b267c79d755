"""Keep a run's sink and its checkpoint in step, and decide whether an output is resumed, replaced or refused.

The checkpoint is one line of JSON with a format number, and a checksum that any damage breaks.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import logging
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foresift.errors import ForesiftError, UsageError
from foresift.files import write_atomically
from foresift.records import EVENT_COLUMNS, VERDICT_COLUMNS, Csv, JsonLines, is_output
from foresift.sources.live.address import is_address, parse_address, redact
from foresift.sources.source import START_AGAIN
from foresift.stream.options import RunOptions
from foresift.stream.sinks import BrokerSink, FileSink, Sink, StandardOutput, check_unchanged

log = logging.getLogger(__name__)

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


@dataclass(frozen=True)
class Output:
    """An open sink, and the path of its checkpoint if it has one."""

    sink: Sink
    settings: dict[str, Any] = field(default_factory=dict)
    checkpoint: Path | None = None

    def commit(self, loop: dict[str, Any] | None, finished: bool) -> None:
        """Sync the sink, then replace the checkpoint. A crash in between leaves only a tail to cut off."""
        state = self.sink.sync()
        if self.checkpoint is not None:
            write_checkpoint(self.checkpoint, Checkpoint(self.settings, state, loop, finished))


class Claim:
    """The right to write an output. It changes nothing there until `open`, so a refusal loses nothing."""

    def __init__(self, options: RunOptions, settings: dict[str, Any]) -> None:
        self._options, self._settings = options, settings
        self.file = None if options.output is None or is_address(options.output) else Path(options.output)
        self.checkpoint = _checkpoint_path(options, self.file)
        self.resumed: Checkpoint | None = None
        self._keep_old = False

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
                if self.file is None or self.file.exists():
                    self._check_resumable(checkpoint)
                    self.resumed = checkpoint
                elif checkpoint.loop is not None:
                    log.warning("%s is gone, so the run starts from the beginning.", self.file)
            elif self.file is not None and self.file.exists() and self.file.stat().st_size:
                self._check_replaceable(self.file)
            yield

    @contextmanager
    def open(self) -> Iterator[Output]:
        with ExitStack() as stack:
            if self.file is not None:
                self._begin()  # First, so that no verdict is ever on disk without a checkpoint.
                state = self.resumed.sink if self.resumed else None
                sink: Sink = stack.enter_context(closing(FileSink(self.file, self._form(self.file), state)))
            elif self._options.output is not None:
                from foresift.sources.live import open_outbox

                sink = stack.enter_context(
                    closing(BrokerSink(open_outbox(parse_address(self._options.output))))
                )
                self._begin()
            else:
                sink = StandardOutput()
            yield Output(sink, self._settings, self.checkpoint)

    def _begin(self) -> None:
        if self._keep_old and self.file is not None:
            names = (self.file.with_stem(f"{self.file.stem}.old{number}") for number in itertools.count(1))
            kept = self.file.rename(next(name for name in names if not os.path.lexists(name)))
            log.warning(
                "%s has no checkpoint, so the run starts again. The old verdicts are in %s.", self.file, kept
            )
        if self.checkpoint is not None and self.resumed is None:
            write_checkpoint(self.checkpoint, Checkpoint(self._settings))

    def _form(self, file: Path) -> JsonLines | Csv:
        if file.suffix.lower() != ".csv":
            return JsonLines()
        if self._options.events:
            return Csv(EVENT_COLUMNS)
        return Csv((*VERDICT_COLUMNS, "explanation") if self._options.explain else VERDICT_COLUMNS)

    def _check_resumable(self, checkpoint: Checkpoint) -> None:
        for name, now in self._settings.items():
            if (then := checkpoint.settings.get(name)) != now:
                change = f"{name} changed from {json.dumps(then)} to {json.dumps(now)}"
                reason = "the model is not the one that the run began with" if name == "model" else change
                raise ForesiftError(f"Cannot resume: {reason}. {START_AGAIN}")
        if self.file is not None and checkpoint.sink is not None:
            check_unchanged(self.file, checkpoint.sink)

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


def _checkpoint_path(options: RunOptions, file: Path | None) -> Path | None:
    """Beside an output file. Files sent to a broker have theirs among the user's state; brokers need none."""
    if file is not None:
        return Path(f"{os.path.realpath(file) if file.is_symlink() else file}.checkpoint")
    if options.output is None or not options.paths:
        return None
    from platformdirs import user_state_path

    key = json.dumps([redact(options.output), *map(os.path.abspath, options.paths)])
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
    from filelock import FileLock, Timeout

    lock = FileLock(checkpoint.with_name(f".{checkpoint.stem}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ForesiftError(
            f"Another run is writing {name}. Wait for it, or choose another output."
        ) from None
    except OSError as error:
        raise ForesiftError(f"Cannot write {name}: {error.strerror or error}.") from error
    try:
        yield
    finally:
        lock.release()
