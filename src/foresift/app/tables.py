"""Print tables and JSON on standard output. Cells are text, never markup or control codes."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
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
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    headings, *body = ([Text(visible(cell)) for cell in row] for row in rows)
    table = Table(box=None, pad_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(heading, justify="left" if place < left else "right", overflow="fold")
    for row in body:
        table.add_row(*row)
    console = Console() if sys.stdout.isatty() else Console(width=sys.maxsize, color_system=None)
    with console.capture() as captured:
        console.print(table)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def amount(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def visible(text: str) -> str:
    """Write control characters as escapes, so that a name cannot move the cursor."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
