"""Every version that labels.csv has had, so that saving an old copy of it loses no label.

An editor that was opened earlier saves the version of that time, with the person's edits. That version is taken to
be the one that differs least from the saved file, and only those differences are applied to the present labels.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from foresift.review.folder import Folder
from foresift.review.labels import Label, label_in, rows_of

Labels = Mapping[str, Label]


class History:
    """The file has one line for each change: the rows that were `given`, and those that were `taken` away."""

    def __init__(self, file: Path, folder: Folder) -> None:
        self._file = file
        self._steps: list[dict[str, Label | None]] = []
        self._latest: dict[str, Label] = {}
        for line in file.read_bytes().splitlines() if file.exists() else ():
            with contextlib.suppress(ValueError, LookupError, TypeError):  # A crash may have cut the line.
                step = json.loads(line)
                taken, given = (
                    [label_in(row, file.parent, folder) for row in step[key]] for key in ("taken", "given")
                )
                self._add({each.item.id: None for each in taken} | {each.item.id: each for each in given})

    def note(self, labels: Labels) -> None:
        """Add a version, if it differs from the last."""
        latest, home = self._latest, self._file.parent
        given = [label for id, label in labels.items() if _said(label) != _said(latest.get(id))]
        taken = [label for id, label in latest.items() if id not in labels]
        if given or taken:
            with self._file.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps({"taken": rows_of(taken, home), "given": rows_of(given, home)}))
            self._add({each.item.id: None for each in taken} | {each.item.id: each for each in given})

    def merged(self, saved: Labels) -> dict[str, Label]:
        """The latest labels, with the edits that the `saved` file holds. Its other columns always count."""
        base, since = self._split(self._nearest(saved))
        merged = dict(saved)
        for id, later in since.items():
            if _said(saved.get(id)) not in (_said(base.get(id)), *map(_said, later)):
                continue  # The person has edited this row.
            if (latest := self._latest.get(id)) is None:
                merged.pop(id, None)
            else:
                merged[id] = replace(latest, cells=saved.get(id, latest).cells)
        return merged

    def _add(self, step: dict[str, Label | None]) -> None:
        self._steps.append(step)
        for id, label in step.items():
            if label:
                self._latest[id] = label
            else:
                self._latest.pop(id, None)

    def _nearest(self, saved: Labels) -> int:
        """The number of steps up to the version that is most like `saved`; of equals, the latest."""
        differing, best = set(saved), (len(saved), 0)
        for number, step in enumerate(self._steps, 1):
            differing -= step.keys()
            differing |= {id for id, label in step.items() if _said(label) != _said(saved.get(id))}
            best = min(best, (len(differing), -number))
        return -best[1]

    def _split(self, steps: int) -> tuple[dict[str, Label | None], dict[str, list[Label | None]]]:
        """The version after so many steps, and all that each item has been given since."""
        since: dict[str, list[Label | None]] = {}
        for step in self._steps[steps:]:
            for id, label in step.items():
                since.setdefault(id, []).append(label)
        return {id: label for step in self._steps[:steps] for id, label in step.items()}, since


def _said(label: Label | None) -> object:
    return label and label.concepts
