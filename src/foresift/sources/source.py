"""The seam between the loop and whatever feeds it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from foresift.sources.item import Item

START_AGAIN = "To start from the beginning, give --overwrite in place of --resume."
BACKLOG_SECONDS = 4.0
"""How long an item of a source that cannot wait may queue before it is dropped."""

Symptom = Literal["away", "blind", "frozen"]
"""What may be wrong with a camera, as one frame or one failed connection shows it."""


class Arrival(NamedTuple):
    """An item, and where its source stands once the item's verdict is written.

    `ends` says that the file, message or connection has no more to give. An arrival with no item only moves
    the position, or ends a sequence of frames. `path` is the file that the item came from, if any, and
    `version` its `ledger.version_of` at the time. The item is `listed` if it is a span that a table named.
    `camera` is what `Backgrounds` knows of its camera from here on.
    """

    item: Item | None
    position: Any = None
    ends: bool = True
    signature: np.ndarray | None = None
    path: str | None = None
    version: str | None = None
    listed: bool = False
    camera: Any = None
    symptom: Symptom | None = None


class Source(Protocol):
    """`arrivals` runs in a thread of its own, ahead of the verdicts. The loop calls everything else."""

    name: str
    """What logs and metrics call the source. It holds no password."""

    endless: bool = True

    cached: bool = False
    """Whether its items may come again in another run, so that their views are worth keeping."""

    prompt: bool = False
    """Whether someone waits for each verdict, so that the loop should keep its batches short."""

    backlog: int | None = None
    """For a source that cannot wait, how many items may queue, for `BACKLOG_SECONDS` at most."""

    def arrivals(self) -> Iterator[Arrival]:
        """Yield what follows the restored position, until there is no more or the source is closed."""

    def close(self) -> None:
        """Make `arrivals` end soon, and release processes and connections."""

    def failed(self, arrival: Arrival) -> None:
        """Note, before it is `written`, that an arrival got an error verdict or that its file was not there."""
        return None

    def written(self, position: Any) -> None:
        """Note that the verdicts up to this position have been handed to the sink."""
        return None

    def acknowledge(self) -> None:
        """Act on the news that everything `written` is now safe."""
        return None

    def state(self) -> Any:
        """The last written position as JSON, for the checkpoint."""
        return None

    def restore(self, state: Any) -> None:
        """Go on from `state`, or raise `ForesiftError` if the input is no longer the same."""
        return None
