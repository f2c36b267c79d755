"""Read YAML into plain text, lists and dicts, within limits, remembering the line of each key.

Scalars stay text, so that concepts named `no`, `007` or `1.10` keep their names; the schema reads numbers.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from foresift.errors import UsageError
from foresift.sources.tables.grids import decode
from foresift.tree.taxonomy import MAX_DEPTH, fold

MAX_BYTES = 1_000_000
MAX_VALUES = 500_000
_MAX_NESTING = 2 * MAX_DEPTH + 4
_NULLS = ("", "~", "null", "Null", "NULL")

Where = tuple[str | int, ...]


@dataclass(frozen=True)
class Places:
    """The file that settings came from, and the line of each key, for error messages."""

    name: str = "the project"
    lines: dict[Where, int] = field(default_factory=dict)

    def place(self, *where: str | int) -> str:
        """Name the file, the line and the keys that lead to a value."""
        key: Where = tuple(fold(step) if isinstance(step, str) else step for step in where)
        while key and key not in self.lines:
            key = key[:-1]
        line = f", line {self.lines[key]}" if key else ""
        return f"{self.name}{line}" + (f" ({'.'.join(map(str, where))})" if where else "")


def read_document(path: str | os.PathLike[str]) -> tuple[Any, Places]:
    """Read one YAML file."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the project file {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a project file.")
    text = decode(content)
    if text is None:
        raise UsageError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return parse_document(str(text), os.fspath(path))


def parse_document(text: str, path: str) -> tuple[Any, Places]:
    """Read the text of the YAML file that messages call `path`."""
    places, yaml = Places(path), YAML(typ="safe", pure=True)
    yaml.max_depth = _MAX_NESTING
    try:
        root = yaml.compose(text.replace("\N{NO-BREAK SPACE}", " "))
    except MaxDepthExceededError:
        raise UsageError(f"{path} is nested more than {MAX_DEPTH} levels deep, the limit.") from None
    except (YAMLError, ValueError, AssertionError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        hint = " Indent with spaces, not tabs." if "\\t" in problem else ""
        raise UsageError(f"{where}: this is not valid YAML ({problem}).{hint}") from error
    return (None if root is None else _Reader(places).plain(root, ())), places


def _text(node: ScalarNode) -> str:
    """JSON escapes a rare character as two halves, which the YAML library leaves apart."""
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()


class _Reader:
    """Expands nodes, counting as it goes, because a few aliases can stand for billions of values."""

    def __init__(self, places: Places) -> None:
        self.places = places
        self.values = 0

    def plain(self, node: Node, where: Where, depth: int = 0) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            raise UsageError(f"{self.places.name} expands to over {MAX_VALUES:,} values, the limit.")
        if depth > _MAX_NESTING:
            raise UsageError(f"{self.places.name} is nested more than {MAX_DEPTH} levels deep, the limit.")
        if isinstance(node, ScalarNode):
            in_list = bool(where) and isinstance(where[-1], int) and node.value
            return None if node.value in _NULLS and not node.style and not in_list else _text(node)
        if isinstance(node, MappingNode):
            return self._mapping(node, where, depth)
        return [self.plain(child, (*where, index), depth + 1) for index, child in enumerate(node.value)]

    def _mapping(self, node: MappingNode, where: Where, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        seen = set()
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise UsageError(f"{self.places.name}, line {line}: a key must be a plain name.")
            if key.value == "<<" and not key.style:
                shared = self.plain(value, where, depth + 1)
                for mapping in shared if isinstance(shared, list) else [shared]:
                    if not isinstance(mapping, dict):
                        raise UsageError(f"{self.places.name}, line {line}: '<<' can merge only mappings.")
                    merged = mapping | merged
                continue
            if (name := fold(_text(key))) in seen:
                raise UsageError(f"{self.places.name}, line {line}: {key.value!r} is given twice. Keep one.")
            seen.add(name)
            self.places.lines[(*where, name)] = line
            own[_text(key)] = self.plain(value, (*where, name), depth + 1)
        return merged | own
