"""Tell receivers of each event's start and end, at least once, without ever holding the run up.

Messages go through an outbox that is part of the checkpoint, and leave only after a commit. So a receiver never hears
of an event that a resumed run would not know, and could not end.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

from foresift.records import Record, json_bytes
from foresift.sources.live.address import RECEIVERS, Address, Outage, parse_address
from foresift.sources.live.receivers import Rejected, Undelivered, open_receiver
from foresift.stream.events import Event

log = logging.getLogger(__name__)

MOST_WAITING = 2_000
"""Messages for one receiver. Every commit writes them all, so more would slow the run while a receiver is down."""
LAST_CALL = 5.0
"""Seconds without a delivery after which a run that is ending stops waiting for a receiver."""


class _Outbox:
    """One receiver's messages, and the thread that sends them in order. The last `_held` wait for a commit."""

    def __init__(self, address: Address, on_delivery: Callable[[], None]) -> None:
        self.address, self._receiver, self._on_delivery = address, open_receiver(address), on_delivery
        self.dropped = 0
        self._waiting: deque[Record] = deque()
        self._held = 0
        self._changed, self._closed = threading.Condition(), threading.Event()
        threading.Thread(target=self._send_all, daemon=True).start()

    def add(self, message: Record) -> None:
        with self._changed:
            if len(self._waiting) >= MOST_WAITING:
                self._drop(self._waiting.popleft(), f"{MOST_WAITING:,} messages are waiting")
            self._waiting.append(message)
            self._held = min(self._held + 1, len(self._waiting))

    def release(self) -> None:
        with self._changed:
            self._held = 0
            self._changed.notify_all()

    def waiting(self) -> list[Record]:
        with self._changed:
            return list(self._waiting)

    def drain(self, since: float) -> None:
        """Wait while messages are being delivered, and then send no more."""
        with self._changed:
            while len(self._waiting) > self._held and self._changed.wait(
                since + LAST_CALL - time.monotonic()
            ):
                since = time.monotonic()
        self.close()

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()

    def _send_all(self) -> None:
        outage = Outage(self.address)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: len(self._waiting) > self._held or self._closed.is_set())
                if self._closed.is_set():
                    return
                message = self._waiting[0]
            try:
                self._receiver.send(json_bytes(message))
                outage.end()
            except Undelivered as failure:
                outage.wait(failure, self._closed)
                continue
            except Rejected as refusal:
                self._drop(message, self.address.scrub(refusal))
            with self._changed:
                if self._waiting and self._waiting[0] is message:
                    self._waiting.popleft()
                self._on_delivery()
                self._changed.notify_all()

    def _drop(self, message: Record, reason: str) -> None:
        self.dropped += 1
        what = message["phase"], message["event"], message["label"] or message["trouble"], message["source"]
        log.warning("%s: dropped the %s of the event %s (%s at %s), as %s.", self.address.name, *what, reason)


class Notifier:
    """Used by the loop's thread alone. Receivers are known in the checkpoint by their names, which hold no secret."""

    def __init__(self, urls: Sequence[str]) -> None:
        self._outboxes: dict[str, _Outbox] = {}
        self.is_urgent = False
        """Whether some message waits for a commit."""
        self.has_delivered = False
        """Set whenever a message has left an outbox. The caller clears it before it saves the `state`."""
        counts: Counter[str] = Counter()
        for address in [parse_address(url, RECEIVERS) for url in dict.fromkeys(urls)]:
            counts[address.name] += 1
            self._outboxes[f"{address.name} {counts[address.name]}"] = _Outbox(address, self._note_delivery)

    def add(self, event: Event) -> None:
        """Queue an appearance or a camera's trouble. A bad item is no news."""
        for outbox in self._outboxes.values() if event.label or event.trouble else ():
            outbox.add(event.to_dict())
            self.is_urgent = True

    def release(self) -> None:
        """Send what has been added, now that the checkpoint holds it."""
        self.is_urgent = False
        for outbox in self._outboxes.values():
            outbox.release()

    def drain(self, resumable: bool) -> None:
        """Give the receivers a last chance, and say what they did not get."""
        began = time.monotonic()
        for outbox in self._outboxes.values():
            outbox.drain(began)
            name, left = outbox.address.name, len(outbox.waiting())
            if left:
                fate = "--resume sends them" if resumable else "They are lost, as the run has no checkpoint"
                log.warning("%s has not got %s messages. %s.", name, f"{left:,}", fate)
            if outbox.dropped:
                log.warning("%s messages for %s were dropped.", f"{outbox.dropped:,}", name)

    def close(self) -> None:
        for outbox in self._outboxes.values():
            outbox.close()

    def state(self) -> dict[str, list[Record]]:
        return {key: waiting for key, outbox in self._outboxes.items() if (waiting := outbox.waiting())}

    def restore(self, state: dict[str, Any]) -> None:
        for key, messages in state.items():
            if key not in self._outboxes:
                name = key.rpartition(" ")[0]
                log.warning(
                    "%s messages for %s are dropped, as --notify no longer names it.", len(messages), name
                )
            for message in messages if key in self._outboxes else ():
                self._outboxes[key].add(message)
        self.release()

    def _note_delivery(self) -> None:
        self.has_delivered = True
