"""Late labels: the true concepts of items that were classified earlier."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass

from foresift.errors import ForesiftError
from foresift.sources.tables.table import open_table
from foresift.tree import Concept, Taxonomy

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Label:
    """The true concept of an item that was classified earlier."""

    id: str
    label: str


class FeedbackFile:
    """A table with the columns `id` and `label`, which may grow, or first appear, while the run goes on."""

    def __init__(self, path: str, taxonomy: Taxonomy) -> None:
        self._path, self._taxonomy = path, taxonomy
        self._stamp: tuple[int, int] | None = None
        self._concepts: dict[str, Concept] = {}
        if os.path.exists(path):
            self._read()
        else:
            log.warning("There is no feedback file %s yet. It is read when it appears.", path)

    def concepts(self) -> dict[str, Concept]:
        """Each id's concept. If the file is in a bad state just now, its last good one is used."""
        try:
            if os.path.exists(self._path):
                self._read()
        except (ForesiftError, OSError) as error:
            log.warning("The feedback file is passed over until it changes: %s", error)
        return self._concepts

    def _read(self) -> None:
        status = os.stat(self._path)
        if self._stamp == (stamp := (status.st_size, status.st_mtime_ns)) or not status.st_size:
            return
        self._stamp = stamp
        with open_table(self._path) as table:
            self._concepts = {
                id: self._taxonomy.find(label, f"{table.name}, row {number}")
                for number, id, label in table.labels()
            }
