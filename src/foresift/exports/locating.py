"""Find a run's files again, for the few exports that touch them."""

from __future__ import annotations

import logging
import os
import re
from pathlib import Path

from foresift.errors import ForesiftError, ItemError
from foresift.sources.item import Origin
from foresift.sources.origin import stamp_of
from foresift.stream.checkpoint import checkpoint_beside, is_checkpoint, read_checkpoint, run_folder

log = logging.getLogger(__name__)


class RunFolder:
    """Where the relative paths in a file of verdicts may start.

    That is the run's working folder, which a `checkpoint` beside them knows; or else this one, or their own.
    """

    def __init__(self, verdicts: Path) -> None:
        beside = checkpoint_beside(verdicts)
        try:
            self.checkpoint = read_checkpoint(beside) if is_checkpoint(beside) else None
        except ForesiftError:
            log.warning("%s cannot be read, so it is not known whether the run has finished.", beside)
            self.checkpoint = None
        noted = [run_folder(self.checkpoint, beside)] if self.checkpoint else []
        self._starts = [*noted, "", os.path.dirname(verdicts)]

    def find(self, path: str) -> str:
        """The first place where there is something of this name, or else the name itself."""
        return next(iter(self._places(path)), path)

    def file_of(self, origin: Origin) -> str:
        """The very file that was classified. `ItemError` if it is gone, or is another by now."""
        places = self._places(origin.path or "")
        for place in places:
            if origin.stamp in (None, stamp_of(place)):
                return place
        raise ItemError("it has changed since the run" if places else "it is gone")

    def _places(self, path: str) -> list[str]:
        r"""A verdict spells the bytes of a name that are not UTF-8 as \xNN."""
        raw = re.sub(r"\\x([89a-f][\da-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), path)
        places = (os.path.join(start, name) for start in self._starts for name in (path, raw))
        return list(filter(os.path.exists, dict.fromkeys(places)))
