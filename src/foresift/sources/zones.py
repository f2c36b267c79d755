"""Zones: named rectangles of a picture, each of which is classified on its own."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from foresift.errors import UsageError

MOST_ZONES = 64
_HOW = (
    "Give X,Y,WIDTH,HEIGHT as fractions of the picture, from its top left corner, as in lawn=0.1,0.5,0.4,0.3."
)


class Zone(NamedTuple):
    """A named `box` (x, y, width, height), in fractions of the upright picture."""

    name: str
    box: tuple[float, ...] = (0.0, 0.0, 1.0, 1.0)

    def in_pixels(self, size: tuple[int, int]) -> tuple[float, ...]:
        """The box in a picture of this width and height."""
        return tuple(share * side for share, side in zip(self.box, size * 2, strict=True))


def parse_zones(texts: Iterable[str]) -> tuple[Zone, ...]:
    """Read texts of the form NAME=X,Y,WIDTH,HEIGHT, where a colon may stand for the =, or raise `UsageError`."""
    pairs = [text.rpartition("=" if "=" in text else ":")[::2] for text in texts]
    return _checked([(name.strip(), box.split(",")) for name, box in pairs])


def zones_of(boxes: Mapping[str, Sequence[float]]) -> tuple[Zone, ...]:
    """Check a Python caller's zones, or raise `UsageError`."""
    if not isinstance(boxes, Mapping):
        raise UsageError('zones must map each name to its box, as in {"lawn": (0.1, 0.5, 0.4, 0.3)}.')
    return _checked(list(boxes.items()))


def _checked(pairs: Sequence[tuple[str, Sequence[str | float]]]) -> tuple[Zone, ...]:
    if len(pairs) > MOST_ZONES:
        raise UsageError(f"There are {len(pairs)} zones, and the limit is {MOST_ZONES}.")
    zones: dict[str, Zone] = {}
    for name, box in pairs:
        if not name or name in zones:
            raise UsageError(f"Two zones are named {name!r}." if name else f"A zone has no name. {_HOW}")
        try:
            x, y, width, height = map(float, box)
        except (TypeError, ValueError):
            raise UsageError(f"The zone {name!r} needs four numbers. {_HOW}") from None
        if not all(
            start >= 0 and length > 0 and start + length < 1.005
            for start, length in ((x, width), (y, height))
        ):
            raise UsageError(
                f"The zone {name!r}, {x:g},{y:g},{width:g},{height:g}, is not inside the picture. {_HOW}"
            )
        zones[name] = Zone(str(name), (x, y, width, height))
    return tuple(zones.values())


def size_for(zones: Sequence[Zone], size: int) -> int:
    """The pixels that a picture needs on its smaller side for each zone to have `size` (0: all that there are)."""
    return math.ceil(size / min((side for zone in zones for side in zone.box[2:]), default=1.0))
