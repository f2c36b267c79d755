"""What a work folder remembers beside its labels and its project: number keys, and what became of concepts."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from foresift.tree.taxonomy import Concept, Taxonomy

FORMAT = 1
_DIGITS = "1234567890"

Moves = Mapping[Concept, Concept]
"""What each concept has become in an edit. One that is missing was removed."""


@dataclass(frozen=True)
class Memo:
    """Concepts go by their paths. `keys` has each one's number key, or "" where none was free.

    `edits` holds, for each edit of the concepts, those that moved, with None for one that was removed. The results
    were made under the project of this `revision`, after `edits_before` of the edits, from so many `files`.
    """

    keys: Mapping[str, str] = field(default_factory=dict)
    edits: Sequence[Mapping[str, str | None]] = ()
    revision: str | None = None
    edits_before: int = 0
    files: int | None = None

    @classmethod
    def read(cls, file: Path) -> Memo:
        """A folder of release 0.2 has none. Nothing that a person gave is lost by starting anew."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads(file.read_bytes())
            if stored.pop("format") == FORMAT:
                return cls(**stored)
        return cls()

    def encode(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}).encode()

    def with_keys(self, taxonomy: Taxonomy) -> Memo:
        """Give keys to the leaves that are new. A key that has just been freed is given last."""
        paths = set(map("/".join, taxonomy.concepts))
        keys = {path: key for path, key in self.keys.items() if path in paths}
        last = max((_DIGITS.index(key) for key in self.keys.values() if key), default=-1)
        free = (key for key in _DIGITS[last + 1 :] + _DIGITS[: last + 1] if key not in self.keys.values())
        keys |= {path: next(free, "") for path in map("/".join, taxonomy.leaves) if path not in keys}
        return replace(self, keys=keys)

    def after(self, concepts: Sequence[Concept], moves: Moves) -> Memo:
        """After an edit of these concepts. Where several merge, the one that kept its path keeps its key."""
        paths = {"/".join(old): "/".join(moves[old]) if old in moves else None for old in concepts}
        keys: dict[str, str] = {}
        for old, key in sorted(self.keys.items(), key=lambda pair: paths.get(pair[0]) != pair[0]):
            new = paths.get(old)
            keys[new if new and new not in keys else f"/{old}"] = key  # No path starts so: the key is freed.
        moved = {old: new for old, new in paths.items() if old != new}
        return replace(self, keys=keys, edits=[*self.edits, moved] if moved else self.edits)

    def present(self, path: str) -> str | None:
        """What a concept of the results is now; None if it was removed."""
        now: str | None = path
        for edit in self.edits[self.edits_before :]:
            now = now and edit.get(now, now)
        return now
