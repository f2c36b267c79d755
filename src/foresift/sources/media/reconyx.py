"""Read a Reconyx camera's maker note, which on older models is the only place that has the time and serial number."""

from __future__ import annotations

import struct
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple


class _Note(NamedTuple):
    """Where a note has its clock, as `struct` reads it from the second upward, and its serial number."""

    clock: int
    fields: str
    month_first: bool
    serial: slice
    encoding: str


# The places are those of ExifTool's Reconyx tables. Its version 12 swaps a HyperFire 2's day and month, as the
# EXIF time of the same photos shows.
_NOTES = {
    b"\x01\xf1": _Note(0x16, "6H", True, slice(0x2A, 0x48), "utf-16-le"),  # HyperFire
    b"RECONYXH2\0": _Note(0x3E, "6H", True, slice(0x7E, 0x9C), "utf-16-le"),  # HyperFire 2
    b"RECONYXUF\0": _Note(0x3B, "5BH", False, slice(0x4B, 0x5A), "ascii"),  # UltraFire
}


def read_note(note: bytes) -> tuple[str, datetime | None] | None:
    """Give the serial number and the time, or None if this is another maker's note."""
    layout = next((layout for start, layout in _NOTES.items() if note.startswith(start)), None)
    if layout is None:
        return None
    serial = note[layout.serial].decode(layout.encoding, "ignore").partition("\0")[0].strip()
    for order in "<>":  # Some firmware writes the clock with its bytes swapped.
        with suppress(ValueError, struct.error):
            second, minute, hour, day, month, year = struct.unpack_from(
                order + layout.fields, note, layout.clock
            )
            if layout.month_first:
                day, month = month, day
            return serial, datetime(year, month, day, hour, minute, second)
    return serial, None
