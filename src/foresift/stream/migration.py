"""Bring a checkpoint of an earlier format up to date, one format at a time.

Format 1 had no ledger. For sources that end it held a count of the files or rows done, with checksums of all names,
sizes and times; for each watched folder, a hash of every version of a file that was done.
"""

from __future__ import annotations

import base64
import hashlib
import os
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from foresift.errors import ForesiftError
from foresift.sources.file_source import Entry, Files
from foresift.sources.ledger import UNREAD, Position
from foresift.sources.source import START_AGAIN
from foresift.stream.events import event_id

_HASH_BYTES = 10


def migrate_settings(old: dict[str, Any]) -> dict[str, Any]:
    """Links were the default, and the rows of every table were numbered from 1."""
    added = dict.fromkeys(("--window", "--hop", "--column", "--min-confidence"))
    return (
        old | added | {"--link": bool(old.get("--sort-into") and not old.get("--copy")), "name_tables": False}
    )


def migrate_format_1(old: dict[str, Any], watched: bool, files: Files, saved_at: float) -> dict[str, Any]:
    """Fill the ledger of `files`, and give the recorder's state. The checkpoint was written at `saved_at`."""
    first = {files.paths[number]: number for number in reversed(files.folders)} if watched else {}
    finite = [number for number, path in enumerate(files.paths) if path not in first]
    tracks, begun = list(old["tracks"]), []
    if finite:
        begun.append(_from_count(tracks[0]["source"], files, finite, saved_at))
    for number in sorted(first.values()):
        begun.append(_from_hashes(tracks[len(begun)]["source"], files, number))
    for place, key in enumerate(begun):
        tracks[place] = tracks[place] | {"source": {"begun": key, "ledger": files.ledger.sync()}}
    for track in tracks:
        for _, event in track["events"] or ():
            event.update(trim=0.0, windows=1)
    return {
        "tally": {"items": old["count"], "errors": old["errors"], "uncounted": old["count"]},
        "steering": {"count": old["count"], "adapter": old["steering"], "budget": None},
        "sorting": None,
        "tracks": tracks,
    }


def migrate_format_2(old: dict[str, Any]) -> dict[str, Any]:
    """There were no zones and no notifications, and an open event knew no more of its first item than the id."""

    def event(label: str, stored: dict[str, Any]) -> dict[str, Any]:
        id, rest = stored["id"], {name: value for name, value in stored.items() if name != "id"}
        about = {"id": id, "source": id, "zone": None, "event": event_id(id, label, stored["start"])}
        return rest | {"label": label, "about": about, "seen": stored["absent"] or stored["end"]}

    tracks = [
        track
        | {"reuse": [track["reuse"]] if track["reuse"] else [], "cameras": [], "trouble": None}
        | {"events": [event(*pair) for pair in track["events"] or ()]}
        for track in old["tracks"]
    ]
    return old | {"tracks": tracks, "outbox": {}}


def _from_count(state: dict[str, Any], files: Files, numbers: Sequence[int], saved_at: float) -> str | None:
    """Mark the first entries as done, and give the key of the one that was begun, if any."""

    def entries(number: int, until: float) -> Iterator[Entry]:
        every = files.entries(number)
        return (each for each in every if number not in files.folders or _changed_at(each.path) <= until)

    def names(until: float) -> Iterator[str]:
        for number in numbers:
            source = files.paths[number]
            yield from () if number in files.folders else (source,)
            yield from (
                name for each in entries(number, until) if (name := each.path or each.item.id) != source
            )

    # If files have been added since, the count applies to the others.
    until = next((time for time in (float("inf"), saved_at) if _survey(names(time)) == state["survey"]), None)
    if until is None:
        raise ForesiftError(
            "Cannot resume: the input has changed, and the version that began this run did not record which files "
            f"it had done. Resume once over the input as it was, and then change it. {START_AGAIN}"
        )
    left, frames = state["position"]
    for entry in (entry for number in numbers for entry in entries(number, until)):
        if files.reading.kind.tabular and entry.path is not None:
            position = _mark(files, entry, left)
            left -= position.pieces
        else:
            position = _mark(files, entry, None if left else frames)
            left -= 1
        if not position.ended:
            return position.key if position.pieces else None
    return None


def _from_hashes(state: dict[str, Any], files: Files, number: int) -> str | None:
    packed, (begun_hash, pieces), begun = base64.b64decode(state["done"]), state["begun"] or ("", 0), None
    done = {packed[start : start + _HASH_BYTES] for start in range(0, len(packed), _HASH_BYTES)}
    for entry in files.entries(number):
        version = "0 0" if entry.version == UNREAD else entry.version
        text = "\0".join([entry.item.id, *version.split()]).encode(errors="backslashreplace")
        digest = hashlib.blake2b(text, digest_size=_HASH_BYTES).digest()
        if digest in done:
            _mark(files, entry, None)
        elif digest.hex() == begun_hash and not _mark(files, entry, pieces).ended:
            begun = entry.key
    return begun


def _mark(files: Files, entry: Entry, pieces: int | None) -> Position:
    """Record that so many frames, windows or rows of an entry are done, or with None all of it."""
    position = Position(entry.key, entry.version, pieces or 0, ended=pieces is None)
    if files.reading.kind.tabular and entry.path is not None:
        for arrival in islice(files.rows(entry), None if pieces is None else pieces + 1):
            if arrival.item is None or pieces is None or arrival.position.pieces <= pieces:
                position = arrival.position
    files.ledger.add(position)
    return position


def _survey(names: Iterator[str]) -> dict[str, int]:
    sums = {"files": 0, "names": 0, "versions": 0}
    for name in names:
        sums["files"] += 1
        sums["names"] = zlib.crc32(os.fsencode(name) + b"\0", sums["names"])
        if os.path.exists(name):
            status = os.stat(name)
            sums["versions"] = zlib.crc32(
                f"{status.st_size} {status.st_mtime_ns} ".encode(), sums["versions"]
            )
    return sums


def _changed_at(path: str | None) -> float:
    return os.stat(path).st_ctime if path is not None and os.path.exists(path) else 0.0
