"""Print tables and JSON on standard output. Cells are text, never markup or control codes."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import Any


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """Print a table after an empty line."""
    print(f"\n{format_table((headings, *rows), left)}")


def format_table(rows: Iterable[Sequence[str]], left: int = 1) -> str:
    """Lay out headings and rows, with the first `left` columns aligned to the left and the others to the right.

    On a terminal, long cells fold to fit. Anywhere else each row is one whole line.
    """
    from rich.cells import cell_len

    cells = [[visible(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if sys.stdout.isatty() and sum(widths) + 2 * (len(widths) - 1) > shutil.get_terminal_size().columns:
        lines = _folded(cells, left)
    else:  # By hand, as Rich takes a millisecond for each row.

        def padded(place: int, cell: str) -> str:
            blank = " " * (widths[place] - cell_len(cell))
            return cell + blank if place < left else blank + cell

        lines = ["  ".join(starmap(padded, enumerate(row))) for row in cells]
    return "\n".join(line.rstrip() for line in lines)


def _folded(cells: Sequence[Sequence[str]], left: int) -> list[str]:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table, console = Table(box=None, pad_edge=False), Console(color_system=None)
    for place, heading in enumerate(cells[0]):
        table.add_column(Text(heading), justify="left" if place < left else "right", overflow="fold")
    for row in cells[1:]:
        table.add_row(*map(Text, row))
    with console.capture() as captured:
        console.print(table)
    return captured.get().splitlines()


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def amount(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def visible(text: str) -> str:
    """Write control characters as escapes, so that a name cannot move the cursor."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
