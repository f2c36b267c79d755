"""The options of every command that reads labelled data or a table."""

from __future__ import annotations

from typing import Annotated, Any

from typer import Option

from foresift.errors import UsageError

_PANEL = "How the data is laid out"

Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Which column plays a role, such as path=File, label=Species or group=Site. Repeat it.",
        rich_help_panel=_PANEL,
    ),
]
Folders = Annotated[
    str | None,
    Option(
        "--folders",
        metavar="LEVELS",
        help="What each level of folders means: group, - (nothing), and last label. Such as group/label.",
        rich_help_panel=_PANEL,
    ),
]
Keywords = Annotated[
    bool,
    Option("--keywords", help="Take labels from each photo's XMP or IPTC keywords.", rich_help_panel=_PANEL),
]
MinConfidence = Annotated[
    float | None,
    Option(
        "--min-confidence",
        min=0,
        max=1,
        help="The least confidence of a box in a detector's file. [default: 0.2]",
        rich_help_panel=_PANEL,
    ),
]


def layout_keys(
    columns: list[str] | None = None,
    folders: str | None = None,
    keywords: bool = False,
    min_confidence: float | None = None,
    *,
    over: Any = None,
) -> dict[str, Any]:
    """Turn the options that were given into project keys, for `Project.changed` or `Layout`.

    `over` is the project that they will change. Its columns keep the roles that no option names.
    """
    roles: dict[str, str] = {}
    for option in columns or ():
        role, _, name = (part.strip() for part in option.partition("="))
        role = role.lower()
        if not name:
            raise UsageError(f"--column is {option!r}. Write ROLE=NAME, as in --column label=Species.")
        if role in roles and role not in ("features", "ignore"):
            raise UsageError(f"--column names two columns as {role}: {roles[role]!r} and {name!r}. Keep one.")
        roles[role] = f"{roles[role]},{name}" if role in roles else name
    keys = {
        "columns": {**(over.columns if over else {}), **roles} if roles else None,
        "folders": folders,
        "keywords": keywords or None,
        "min_confidence": min_confidence,
    }
    return {key: value for key, value in keys.items() if value is not None}
