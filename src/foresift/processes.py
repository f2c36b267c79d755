"""A child process for work that may crash or hang: decoding, and classifying what was decoded.

The parent sends a handler once, then the arguments of one call at a time. The handler is a generator, and
what it yields comes back piece by piece. Messages are pickles on the child's standard input and output, which
no other process holds, so the child sees the parent's death as the end of its input and exits.

This is not `multiprocessing`, whose children import the caller's main module again, outlive a killed parent,
and cannot be given the environment that limits BLAS threads.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from foresift.errors import ForesiftError

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
"""Each picture reads all of a network's weights. On huge pages, where Linux has them, a run is about 3% faster."""
PATIENCE = 30.0
"""Seconds without an answer after which a child counts as hung."""
_START_PATIENCE = 300.0  # Imports and a large model can be slow on a busy machine or a network disk.
_LARGE_BYTES = 2**18


class ChildFailure(Exception):
    """The child died, hung or met an unexpected exception. The message says which, as a verb phrase."""


def blame(role: str, failure: ChildFailure, failures_alone: int) -> str | None:
    """The one rule for giving up on an input: give its error, or None if it is to be tried again.

    `failures_alone` counts the calls that held this input alone, went to a healthy process, and failed. One
    proves nothing, since a process may be killed, or its disk or link may stall, at any moment. `role` names the
    process, as "worker" or "decoder".
    """
    return f"The {role} {failure} on this item. It may be damaged." if failures_alone >= 2 else None


class Process:
    """One life of a child. It starts by importing `modules`, and is killed if it keeps the parent waiting."""

    def __init__(self, *modules: str) -> None:
        # In a group of its own, the child does not get the terminal's Ctrl-C, so it can finish its batch.
        self._popen = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *modules],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_HUGE_PAGES
            | os.environ
            | ONE_THREAD
            | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            process_group=0 if os.name == "posix" else None,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert self._popen.stdin is not None and self._popen.stdout is not None
        self._requests, self._replies = self._popen.stdin, self._popen.stdout
        self._deadline, self._hung = math.inf, False
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    def send(self, message: object, patience: float) -> None:
        with self._within(patience):
            _write(self._requests, message)

    def receive(self, patience: float) -> tuple[str, Any]:
        with self._within(patience):
            message = _read(self._replies)
        kind, value = unpack(message)
        if kind == "refused":
            raise ForesiftError(value)
        if kind == "failed":
            raise ChildFailure(f"failed ({value})")
        return kind, value

    def end(self) -> None:
        self._popen.kill()
        self._popen.wait()
        for pipe in (self._requests, self._replies):
            with contextlib.suppress(OSError):
                pipe.close()

    def _watch(self) -> None:
        while self.alive:
            time.sleep(0.5)
            if time.monotonic() > self._deadline:
                self._hung = True
                self._popen.kill()

    @contextlib.contextmanager
    def _within(self, patience: float) -> Iterator[None]:
        self._deadline = time.monotonic() + patience
        try:
            yield
        except (EOFError, OSError, ValueError) as error:
            if self._hung:
                raise ChildFailure(f"gave no answer in {patience:g} seconds") from error
            raise ChildFailure("crashed") from error
        finally:
            self._deadline = math.inf


class Child:
    """A process that is started when first needed, and again after each failure. One thread calls it."""

    def __init__(
        self,
        handler: Callable[..., Iterator[Any]],
        patience: float = PATIENCE,
        launched: Process | None = None,
    ) -> None:
        self._handler, self._patience, self._launched = handler, patience, launched
        self._process: Process | None = None
        self._lock = threading.Lock()
        self._closed = False

    def start(self) -> Process:
        """Give the running process, ready for a call. Raise `ForesiftError` if none can be started."""
        if (running := self._process) is not None and running.alive:
            return running
        for _ in range(3):
            self._discard()
            with self._lock:
                if self._closed:
                    raise ForesiftError("The workers have been shut down.")
                process = self._process = self._launched or Process()
                self._launched = None
            try:
                process.send((self._handler, self._patience), _START_PATIENCE)
                process.receive(_START_PATIENCE)
                return process
            except ChildFailure as failure:
                reason = failure
        raise ForesiftError(f"A worker {reason} at start, three times. If memory is short, lower --workers.")

    def call(self, *arguments: Any) -> Iterator[Any]:
        """Yield what the handler yields. Raise its `ForesiftError`, or `ChildFailure` for any other fault."""
        process, finished = self.start(), False
        try:
            process.send(arguments, self._patience)
            while (reply := process.receive(self._patience))[0] == "piece":
                yield reply[1]
            finished = True
        finally:
            if not finished:
                self._discard()

    def close(self) -> None:
        """End the child. Safe from any thread: a call under way fails."""
        with self._lock:
            self._closed = True
        self._discard()

    def _discard(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            process.end()


@contextlib.contextmanager
def head_start(count: int, module: str) -> Iterator[list[Process]]:
    """Launch processes for children to come. They import `module` while the parent is still getting ready."""
    processes = [Process(module) for _ in range(count)]
    try:
        yield processes
    finally:
        for process in processes:
            process.end()


def pack(message: object) -> list[Any]:
    """Give a pickle, and after it the memory of each large array, uncopied: copies of a model slow every start."""
    large: list[pickle.PickleBuffer] = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if memoryview(buffer).nbytes < _LARGE_BYTES:
            return True
        large.append(buffer)
        return False

    return [pickle.PickleBuffer(pickle.dumps(message, 5, buffer_callback=is_in_band)), *large]


def unpack(parts: Sequence[Any]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


def _write(pipe: IO[bytes], message: object) -> None:
    for part in pack(message):
        pipe.write(part.raw().nbytes.to_bytes(8, "big"))
        pipe.write(part.raw())
    pipe.write(bytes(8))
    pipe.flush()


def _read(pipe: IO[bytes]) -> list[bytearray]:
    def exactly(length: int) -> bytearray:
        if pipe.readinto(data := bytearray(length)) < length:  # type: ignore[attr-defined]
            raise EOFError
        return data

    return [exactly(length) for length in iter(lambda: int.from_bytes(exactly(8), "big"), 0)]


def _listen(pipe: IO[bytes], inbox: queue.SimpleQueue[list[bytearray]]) -> None:
    try:
        while True:
            inbox.put(_read(pipe))
    finally:
        os._exit(0)


def _serve(inbox: queue.SimpleQueue[list[bytearray]], replies: IO[bytes]) -> None:
    for module in sys.argv[1:]:
        importlib.import_module(module)
    handler, patience = unpack(inbox.get())
    gc.freeze()  # What has been loaded stays, so the collector need not walk it again.
    gc.set_threshold(20_000)  # At the usual 700 objects, it would walk each batch several times.
    while True:
        _write(replies, ("ready", None))
        pieces = handler(*unpack(inbox.get()))
        while True:
            _exit_after(2 * patience)
            piece = next(pieces, pieces)
            _exit_after(0)
            if piece is pieces:
                break
            _write(replies, ("piece", piece))


def _exit_after(seconds: float) -> None:
    """Set, or with 0 clear, a timer that needs no interpreter: an orphan stuck in C code never lets `_listen` run."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_REAL, seconds)  # Its signal ends the process.
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)  # Slower, as each use starts a thread.
    else:
        faulthandler.cancel_dump_traceback_later()


def _main() -> None:
    # A service manager signals every process, and the parent needs this one to finish its batch.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # The parent may ignore it.
    warnings.filterwarnings("ignore", module=r"PIL\.")  # What matters of a damaged file is in its verdict.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for descriptor in (0, 1):  # Whatever a library prints must not get into the replies.
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    inbox: queue.SimpleQueue[list[bytearray]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    try:
        _serve(inbox, replies)
    except ForesiftError as error:
        _write(replies, ("refused", str(error)))
    except Exception as error:
        _write(replies, ("failed", f"{type(error).__name__}: {error}"))
    finally:
        os._exit(1)


if __name__ == "__main__":
    _main()
