"""Background work: a thread whose failure can be shown, and progress with the time left."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from foresift.errors import ForesiftError

log = logging.getLogger(__name__)

TRAINING_LOG = "foresift.training"
_THREAD = "foresift-job"
_RATE_SECONDS = 30.0
"""The pace is that of the last so many seconds, as cached views come far quicker than new ones."""


def explain(error: Exception) -> str:
    """A failure in words for the page. One that is not expected also goes to the terminal."""
    if isinstance(error, ForesiftError | OSError):
        return str(error)
    log.error("The background work failed.", exc_info=error)
    return f"The background work failed ({type(error).__name__}: {error}). Your labels are safe."


class Job:
    """Runs `work` on a thread that does not hold up the program's exit. `error` says why it failed, if it did."""

    def __init__(self, work: Callable[[], object]) -> None:
        self.error: str | None = None
        self._thread = threading.Thread(target=self._run, args=(work,), name=_THREAD, daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
        except Exception as error:
            self.error = explain(error)

    @property
    def running(self) -> bool:
        return self._thread.is_alive()


def jobs_end_within(seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    jobs = [thread for thread in threading.enumerate() if thread.name == _THREAD]
    for thread in jobs:
        thread.join(max(0, deadline - time.monotonic()))
    return not any(thread.is_alive() for thread in jobs)


class Pace:
    """`done` of `total`, and the time left. One thread advances it, and any may read it."""

    def __init__(self, total: int = 0) -> None:
        self.done, self.total = 0, total
        self._marks: deque[tuple[float, int]] = deque()
        self._pace: float | None = None

    def advance(self, amount: int = 1) -> None:
        self.done += amount
        self._marks.append((now := time.monotonic(), self.done))
        while len(self._marks) > 2 and self._marks[1][0] < now - _RATE_SECONDS:
            self._marks.popleft()
        began, first = self._marks[0]
        if self.done > first and now - began > 1:
            self._pace = (now - began) / (self.done - first)

    def to_dict(self) -> dict[str, float | None]:
        left = self._pace and self._pace * max(0, self.total - self.done)
        return {"done": self.done, "total": self.total, "seconds_left": left}


@contextmanager
def training_warnings() -> Iterator[list[str]]:
    """Collect what training warns of on this thread. The page retrains too often to print it all."""
    heard: list[str] = []
    thread, handler = threading.get_ident(), logging.Handler(logging.WARNING)
    handler.emit = lambda record: heard.append(record.getMessage())  # type: ignore[method-assign]
    handler.addFilter(lambda record: record.thread == thread)
    logging.getLogger(TRAINING_LOG).addHandler(handler)
    try:
        yield heard
    finally:
        logging.getLogger(TRAINING_LOG).removeHandler(handler)
