"""Print tables and JSON on standard output. Cells are text, never markup or control codes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import Any

_WIDEST = 80
"""A longer cell juts out, so that one long name does not widen every line."""


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """Print a table after an empty line."""
    print(f"\n{format_table((headings, *rows), left)}")


def format_table(rows: Iterable[Sequence[str]], left: int = 1) -> str:
    """Align the first `left` columns to the left, and the others to the right."""
    from rich.cells import cell_len

    lines = [[_visible(cell) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, column)), _WIDEST) for column in zip(*lines, strict=True)]

    def padded(place: int, cell: str) -> str:
        gap = " " * (widths[place] - cell_len(cell))
        return cell + gap if place < left else gap + cell

    return "\n".join("  ".join(starmap(padded, enumerate(line))).rstrip() for line in lines)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def amount(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _visible(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
