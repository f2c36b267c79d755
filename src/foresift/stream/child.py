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
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any

from foresift.errors import ForesiftError

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
PATIENCE = 30.0
"""Seconds without an answer after which a child counts as hung."""
_START_PATIENCE = 300.0


class ChildFailure(Exception):
    """The child died, hung or met an unexpected exception. The message says which, as a verb phrase."""

    def __init__(self, message: str, hung: bool = False) -> None:
        super().__init__(message)
        self.hung = hung


class Child:
    """One child, started when first needed and again after each failure. One thread calls it at a time."""

    def __init__(self, handler: Callable[..., Iterator[Any]], patience: float = PATIENCE) -> None:
        self._handler = handler
        self._patience = patience
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._closed = False

    def start(self) -> subprocess.Popen[bytes]:
        """Give the running child, ready for a call. Raise `ForesiftError` if none can be started."""
        if self._process is not None and self._process.poll() is None:
            return self._process
        for _ in range(3):
            self._discard()
            with self._lock:
                if self._closed:
                    raise ForesiftError("The workers have been shut down.")
                process = self._process = _launch()
            try:
                _send(process, (self._handler, self._patience))
                _receive(process, _START_PATIENCE)
                return process
            except ChildFailure as failure:
                reason = failure
        raise ForesiftError(
            f"A worker process {reason} at start, three times. If memory is short, lower --workers."
        )

    def call(self, *arguments: Any) -> Iterator[Any]:
        """Yield what the handler yields. Raise its `ForesiftError`, or `ChildFailure` for any other fault."""
        process, sound = self.start(), False
        try:
            _send(process, arguments)
            while (reply := _receive(process, self._patience))[0] == "piece":
                yield reply[1]
            sound = True
        finally:
            if not sound:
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
            process.kill()
            process.wait()
            for pipe in (process.stdin, process.stdout):
                assert pipe is not None
                with contextlib.suppress(OSError):
                    pipe.close()


def _launch() -> subprocess.Popen[bytes]:
    # In a group of its own, the child does not get the terminal's Ctrl-C, so it can finish its batch.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        process_group=0 if os.name == "posix" else None,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _send(process: subprocess.Popen[bytes], message: object) -> None:
    assert process.stdin is not None
    with _watched(process, _START_PATIENCE):
        _write(process.stdin, message)


def _receive(process: subprocess.Popen[bytes], patience: float) -> tuple[str, Any]:
    assert process.stdout is not None
    with _watched(process, patience):
        message = _read(process.stdout)
    kind, value = pickle.loads(message)
    if kind == "refused":
        raise ForesiftError(value)
    if kind == "failed":
        raise ChildFailure(f"failed ({value})")
    return kind, value


@contextlib.contextmanager
def _watched(process: subprocess.Popen[bytes], patience: float) -> Iterator[None]:
    """Kill the child if the block takes too long, and turn a broken pipe into a `ChildFailure`."""
    hung = threading.Event()

    def end() -> None:
        hung.set()
        process.kill()

    timer = threading.Timer(patience, end)
    timer.daemon = True
    timer.start()
    try:
        yield
    except (EOFError, OSError, ValueError) as error:
        if hung.is_set():
            raise ChildFailure(f"gave no answer in {patience:g} seconds", hung=True) from error
        raise ChildFailure("crashed") from error
    finally:
        timer.cancel()


def _write(pipe: IO[bytes], message: object) -> None:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    pipe.write(len(data).to_bytes(8, "big"))
    pipe.write(data)
    pipe.flush()


def _read(pipe: IO[bytes]) -> bytes:
    header = pipe.read(8)
    length = int.from_bytes(header, "big")
    if len(header) < 8 or len(data := pipe.read(length)) < length:
        raise EOFError
    return data


def _listen(pipe: IO[bytes], inbox: queue.SimpleQueue[bytes]) -> None:
    try:
        while True:
            inbox.put(_read(pipe))
    finally:
        os._exit(0)


def _serve(inbox: queue.SimpleQueue[bytes], replies: IO[bytes]) -> None:
    handler, patience = pickle.loads(inbox.get())
    while True:
        _write(replies, ("ready", None))
        pieces = handler(*pickle.loads(inbox.get()))
        while True:
            # An orphan stuck in C code never lets `_listen` run. This timer needs no interpreter.
            faulthandler.dump_traceback_later(2 * patience, exit=True)
            piece = next(pieces, pieces)
            faulthandler.cancel_dump_traceback_later()
            if piece is pieces:
                break
            _write(replies, ("piece", piece))


def _main() -> None:
    signal.signal(
        signal.SIGTERM, signal.SIG_IGN
    )  # A service manager signals every process; the parent drains.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for descriptor in (0, 1):  # Whatever a library prints must not get into the replies.
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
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
