"""Print tables and JSON on standard output. Cells are text, never markup or control codes."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """Print aligned columns after an empty line: the first `left` to the left, the others to the right."""
    from rich.cells import cell_len

    lines = [[_visible(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    print()
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [
            cell + gap if place < left else gap + cell
            for place, (cell, gap) in enumerate(zip(line, gaps, strict=True))
        ]
        sys.stdout.write("  ".join(cells).rstrip() + "\n")


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def amount(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _visible(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
