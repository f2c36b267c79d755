"""Turn the names of views into views."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from foresift.errors import UsageError, suggest
from foresift.sources.item import Kind, Row
from foresift.sources.labelled import Labelled
from foresift.tree.taxonomy import fold
from foresift.views.classic import CLASSIC_VIEWS, PIXELS_VIEW
from foresift.views.columns import column_views
from foresift.views.custom import CustomView
from foresift.views.dinov2 import PRICES, Dinov2View
from foresift.views.sound import SOUND_VIEWS
from foresift.views.view import View

DEFAULTS = {"image": ("classic", "dinov2:112", "dinov2:224"), "sound": ("sound",)}
MAX_VIEWS = 200
"""Weighing the views takes memory for each, and time for each pair of them."""
_DATA = {"image": "pictures", "sound": "sound", "row": "this table"}


def built_in_views() -> dict[str, View]:
    """Every built-in view, by name."""
    views: list[View] = [*CLASSIC_VIEWS, PIXELS_VIEW, *map(Dinov2View, PRICES), *SOUND_VIEWS]
    return {view.name: view for view in views}


def kind_of(names: Sequence[str] | None) -> Kind | None:
    """Say "sound" if the names are those of sound views, which is how videos are told to give their sound."""
    sounds = {"sound", *(view.name for view in SOUND_VIEWS)}
    return "sound" if names and all(fold(name) in sounds for name in names) else None


def table_columns(labelled: Labelled) -> tuple[str, ...]:
    """The feature columns of a table, or none for files."""
    first = labelled.examples[0].item.content
    return first.columns if isinstance(first, Row) else ()


def choose_views(
    names: Sequence[str] | None, kind: Kind, columns: Sequence[str] = (), folder: Path = Path()
) -> list[View]:
    """Find the named views, or the defaults for the kind of data. An ONNX file is looked for from `folder`."""
    offered: list[View] = [view for view in built_in_views().values() if view.kind == kind]
    offered += column_views(columns)
    if names is None and kind == "row":
        return _within_limit(offered)
    chosen: dict[str, View] = {}
    for name in names or DEFAULTS[kind]:
        if kind == "image" and name.lower().startswith("onnx:"):
            path = folder / Path(name[5:].strip()).expanduser()
            found: list[View] = [
                CustomView.from_file(name, path if path.exists() else Path(name[5:].strip()))
            ]
        else:
            found = [view for view in offered if fold(name) in (fold(view.name), fold(view.family))]
        if not found:
            valid = list(dict.fromkeys(each for view in offered for each in (view.family, view.name)))
            raise UsageError(
                f"There is no view {name!r} for {_DATA[kind]}.{suggest(name, valid)} "
                f"The views are: {', '.join(valid[:30])}{', onnx:FILE' if kind == 'image' else ''}."
            )
        chosen |= {view.name: view for view in found}
    return _within_limit(list(chosen.values()))


def _within_limit(views: list[View]) -> list[View]:
    if len(views) > MAX_VIEWS:
        raise UsageError(
            f"The columns make {len(views):,} views, such as {views[-1].name!r}; the limit is {MAX_VIEWS}. A view "
            "is named by what stands before a column's first dot. Replace the dots, or choose views with --views."
        )
    return views
