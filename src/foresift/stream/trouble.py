"""Report a camera that has been away, blind or frozen for long enough to matter, and its return."""

from __future__ import annotations

import logging
import time
from typing import Any

from foresift.sources.source import Arrival, Symptom
from foresift.stream.events import Event, event_id

log = logging.getLogger(__name__)

PATIENCE: dict[Symptom, float] = {"away": 3.0, "blind": 5.0, "frozen": 20.0}
"""Seconds for which a symptom must last. A still scene repeats its frames until the next key frame, up to 10 s on."""
_SAID = {"away": "sends nothing", "blind": "shows a blank picture", "frozen": "shows a frozen picture"}


class Trouble:
    """Follows the arrivals of the camera `name`. One spell of trouble is an event with a start and an end."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._symptom: Symptom | None = None
        self._since = 0.0
        self._reported: tuple[Symptom, float] | None = None

    def take(self, arrival: Arrival) -> list[Event]:
        item, symptom = arrival.item, arrival.symptom
        if symptom is None and (item is None or item.error is not None):
            return []
        now, events = item.time if item and item.time else round(time.time(), 3), []
        if symptom != self._symptom:
            self._symptom, self._since = symptom, now
        has_lasted = symptom is not None and now - self._since >= PATIENCE[symptom]
        if self._reported and symptom != (reported := self._reported[0]):
            # Any frame ends an absence. A bad picture is over with a good one, or when other trouble has lasted.
            is_back = symptom is None or reported == "away"
            if is_back or has_lasted:
                events.append(self._event(*self._reported, end=now, trouble="back" if is_back else None))
                self._reported = None
            if is_back and reported != "away":  # The source logs its own connections.
                log.info("%s shows a live picture again.", self._name)
        if symptom and has_lasted and not self._reported:
            self._reported = symptom, self._since
            events.append(self._event(symptom, self._since))
            if symptom != "away":
                log.warning("%s %s.", self._name, _SAID[symptom])
        return events

    def state(self) -> Any:
        return self._reported

    def restore(self, state: Any) -> None:
        self._reported = state and tuple(state)

    def _event(
        self, symptom: Symptom, since: float, end: float | None = None, trouble: str | None = None
    ) -> Event:
        name = self._name
        return Event(
            name,
            start=since,
            end=end or since,
            error=None if trouble else f"The camera {_SAID[symptom]}.",
            event=event_id(name, symptom, since),
            source=name,
            group=name,
            trouble=trouble or symptom,
            phase="end" if end else "start",
        )
