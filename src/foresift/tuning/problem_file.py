"""Read a problem file. The shape of the JSON is checked here; its values are checked by `Problem`."""

from __future__ import annotations

import json
import reprlib
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from foresift.errors import UsageError, suggest

SIDES = ("yes", "no")
MAX_NODES = 100_000
MAX_BYTES = 256 * 2**20
MAX_VALUES = 20_000_000
MAX_BRACKETS = 12 * MAX_NODES  # A node has three objects and at most eight lists.

_KINDS = {float: "a number", str: "a name in quotes", list: "a list", np.ndarray: "a list of numbers"}
_PROBLEM: dict[str, type] = {"nodes": list, "rate": float}
_NODE: dict[str, type] = {"name": str, "phi": float, "yes": object, "no": object, "work": float}
_GATE: dict[str, type] = {
    **dict.fromkeys(("pf", "pd", "ps", "threshold"), np.ndarray),
    **dict.fromkeys(("next", "leaf"), str),
    **dict.fromkeys(("miss", "false_alarm"), float),
}


class _Object(dict[str, Any]):
    """A JSON object. Lists of numbers become arrays as they are parsed, in a quarter of the memory."""

    repeated: str | None = None

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        for key, value in pairs:
            if key in self:
                self.repeated = key
            numbers = (
                _GATE.get(key) is np.ndarray and type(value) is list and set(map(type, value)) <= {float}
            )
            self[key] = np.array(value, dtype=float) if numbers else value


def read_fields(path: Path) -> dict[str, Any]:
    """Give the fields of a `Problem`, with each node and gate as a dict of its own fields."""
    fields = _fields("The problem", _parse(path), _PROBLEM, required=("nodes",))
    entries = list(enumerate(fields["nodes"], 1))
    names = (entry.get("name") for _, entry in entries if isinstance(entry, dict))
    spellings = {normalize("NFC", name): name for name in names if isinstance(name, str)}
    return fields | {"nodes": [_node(number, entry, spellings) for number, entry in entries]}


def _parse(path: Path) -> object:
    try:
        with path.open("rb") as file:  # A pipe has no size, so the read is bounded too.
            if path.stat().st_size > MAX_BYTES or len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise UsageError(f"The file is over the limit of {MAX_BYTES >> 20} MiB. Use fewer actions.")
        # Counted before parsing, since a value of two bytes takes 32 in memory.
        if content.count(b",") > MAX_VALUES or content.count(b"[") + content.count(b"{") > MAX_BRACKETS:
            raise UsageError(f"The file is over the limit of {MAX_VALUES:,} values or {MAX_NODES:,} nodes.")
        return json.loads(content, object_pairs_hook=_Object, parse_int=float)
    except OSError as error:
        raise UsageError(f"Cannot read the problem file: {error.strerror or error}.") from None
    except UnicodeDecodeError as error:
        raise UsageError(
            f"Byte {error.start:,} is not valid {error.encoding}. Save the file as UTF-8."
        ) from None
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise UsageError("The file is empty.") from None
        seen = error.doc[error.pos : error.pos + 20]
        raise UsageError(
            f"Not valid JSON at line {error.lineno}, column {error.colno} ({seen!r}): {error.msg}. "
            "JSON allows no comments, no code fence, and no comma before a closing bracket."
        ) from None
    except RecursionError:
        raise UsageError("The JSON is nested too deeply. List the nodes side by side in 'nodes'.") from None


def _node(number: int, entry: object, spellings: dict[str, str]) -> dict[str, Any]:
    """`spellings` lets `next` find a node whose name is written in the other Unicode form."""
    name = entry.get("name") if isinstance(entry, dict) else None
    place = f"Node {name!r}" if name and isinstance(name, str) else f"Node number {number}"
    fields = _fields(place, entry, _NODE, required=("name", "phi", *SIDES))
    for side in SIDES:
        place = f"Gate {f'{name}.{side}'!r}"
        gate = _fields(place, fields[side], _GATE, required=("pf", "pd"))
        if "next" in gate and "leaf" not in gate and (costs := sorted(gate.keys() & {"miss", "false_alarm"})):
            raise UsageError(f"{place} feeds a node, so its costs come from the leaves. Remove {costs[0]!r}.")
        if "next" in gate:
            gate["next"] = spellings.get(normalize("NFC", gate["next"]), gate["next"])
        fields[side] = gate
    return fields


def _fields(place: str, entry: object, kinds: dict[str, type], required: tuple[str, ...]) -> dict[str, Any]:
    """Check an object's keys and the kinds of their values. A key whose value is null counts as left out."""
    if not isinstance(entry, _Object):
        raise UsageError(
            f"{place} is {reprlib.repr(entry)}. It must be an object with {', '.join(required)}."
        )
    if entry.repeated is not None:
        raise UsageError(f"{place} has the key {entry.repeated!r} twice. Remove one.")
    for key, value in entry.items():
        if key not in kinds:
            raise UsageError(f"{place} has an unknown key {reprlib.repr(key)}.{suggest(key, kinds)}")
        if kinds[key] is str and isinstance(value, str) and not value.strip():
            raise UsageError(f"{place}: {key!r} is empty. Give a name.")
        if value is None or isinstance(value, kinds[key]):
            continue
        if kinds[key] is np.ndarray and isinstance(value, list):
            index = next(index for index, item in enumerate(value) if type(item) is not float)
            raise UsageError(f"{place}: {key}[{index}] is {reprlib.repr(value[index])}. It must be a number.")
        raise UsageError(f"{place}: {key!r} is {reprlib.repr(value)}. It must be {_KINDS[kinds[key]]}.")
    for key in required:
        if entry.get(key) is None:
            raise UsageError(f"{place} lacks {key!r}. Add it.")
    return {key: value for key, value in entry.items() if value is not None}
