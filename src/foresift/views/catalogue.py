"""Turn the names of views into views."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from foresift.errors import ForesiftError, UsageError, suggest
from foresift.sources.kinds import PICTURES, SOUND, Kind, Reading
from foresift.tree.taxonomy import fold
from foresift.views.backbones import BACKBONES
from foresift.views.backbones.backbone import BackboneView
from foresift.views.classic import CLASSIC_VIEWS, PIXELS_VIEW
from foresift.views.columns import ColumnView
from foresift.views.custom import CustomView, custom_view, is_custom, parse_name, read_custom_view
from foresift.views.sound import SOUND_VIEWS, restore_sound_view
from foresift.views.subject.crop import DETAIL, SUBJECT, SubjectView
from foresift.views.subject.patches import PatchView
from foresift.views.subject.presence import PresenceView
from foresift.views.view import View, with_inputs

LIGHT = ("classic", "mobilenet", "dinov2:224")
"""What the name `light` stands for: the defaults, without SigLIP 2 and its large download."""
DEFAULTS = {PICTURES: (*LIGHT, "siglip2:merged", "siglip2"), SOUND: ("sound",)}
MAX_VIEWS = 200
"""Weighing the views takes memory for each, and time for each pair of them."""
_NETWORKS = {view.fingerprint: view for view in map(BackboneView, BACKBONES)}
PATCH_VIEW = PatchView(_NETWORKS["dinov2:224/1"])
SUBJECT_VIEW = SubjectView(PATCH_VIEW, _NETWORKS["siglip2/1"])
PRESENCE_VIEW = PresenceView(PATCH_VIEW)
"""No user chooses it: it comes with DINOv2 where a concept means "no subject"."""
_BUILT_IN: tuple[View, ...] = (*CLASSIC_VIEWS, PIXELS_VIEW, *_NETWORKS.values(), SUBJECT_VIEW, *SOUND_VIEWS)
"""A view whose features change is added under a new version, after the old one, which stored models keep."""


def built_in_views() -> dict[str, View]:
    """The latest version of each built-in view, by name."""
    return {view.name: view for view in _BUILT_IN}


def reading_for(views: Sequence[View], reading: Reading) -> Reading:
    """The reading with the resolution that these views need."""
    looks_closer = any(view.name == SUBJECT for view in views)
    return replace(reading, size=max(view.size for view in views), detail=DETAIL * looks_closer)


def store_view(view: View) -> dict[str, Any]:
    """What a model keeps of a view: its name and version, and whatever is not built in."""
    if isinstance(view, ColumnView):
        return view.to_dict()
    entry: dict[str, Any] = {"name": view.name, "fingerprint": view.fingerprint}
    if isinstance(view, CustomView):
        entry["graph"] = np.frombuffer(view.network.graph(), dtype=np.uint8)
    return entry


def restore_view(entry: Mapping[str, Any]) -> View:
    """Undo `store_view`. A built-in view is found by its fingerprint, which holds its name and version."""
    if "columns" in entry:
        return ColumnView.from_dict(entry)
    if "graph" in entry:
        return custom_view(entry["name"], entry["graph"].tobytes())
    if fitted := restore_sound_view(entry["fingerprint"]):
        return fitted
    for view in (*_BUILT_IN, PRESENCE_VIEW):
        if view.fingerprint == entry["fingerprint"]:
            return view
    raise ForesiftError(f"The model needs the view {entry['fingerprint']!r:.60}. Upgrade foresift.")


def kind_of(names: Sequence[str] | None) -> Kind | None:
    """Give `SOUND` if the names are those of sound views, which tells videos to give their sound."""
    sounds = {"sound", *(view.name for view in SOUND_VIEWS)}
    heard = [parse_name(name)[1].rate if is_custom(name) else fold(name) in sounds for name in names or ()]
    return SOUND if heard and all(heard) else None


def choose_views(
    names: Sequence[str] | None, kind: Kind, table: Sequence[View] = (), folder: Path = Path()
) -> list[View]:
    """Find the named views, or the defaults for the kind of data.

    `table` holds the views that a feature table offers. An ONNX file is looked for from `folder`.
    """
    offered: list[View] = [view for view in built_in_views().values() if view.kind == kind]
    offered += table
    if names is None and kind.tabular:
        return _within_limit(offered)
    chosen: dict[str, View] = {}
    for name in names or DEFAULTS[kind]:
        if not kind.tabular and is_custom(name):
            found: list[View] = [_custom(name, kind, folder)]
        elif kind is PICTURES and fold(name) == "light":
            found = choose_views(LIGHT, kind)
        else:
            found = [view for view in offered if fold(name) in (fold(view.name), fold(view.family))]
        if not found:
            valid = list(dict.fromkeys(each for view in offered for each in (view.family, view.name)))
            valid += ["light"] * (kind is PICTURES)
            raise UsageError(
                f"There is no view {name!r} for {kind.noun}.{suggest(name, valid)} "
                f"The views are: {', '.join(valid[:30])}{'' if kind.tabular else ', onnx:FILE'}."
            )
        chosen |= {view.name: view for view in found}
    return _within_limit(with_inputs(chosen.values()))


def _custom(name: str, kind: Kind, folder: Path) -> CustomView:
    if (kind is SOUND) != bool(parse_name(name)[1].rate):
        mend = (
            "State its samples a second after the file's name, as in rate=48000"
            if kind is SOUND
            else "Remove its rate"
        )
        raise UsageError(f"The data is {kind.noun}, and the view {name} is not. {mend}.")
    return read_custom_view(name, folder)


def _within_limit(views: list[View]) -> list[View]:
    if len(views) > MAX_VIEWS:
        raise UsageError(
            f"The columns make {len(views):,} views, such as {views[-1].name!r}; the limit is {MAX_VIEWS}. A view "
            "is named by what stands before a column's first dot. Replace the dots, or choose views with --views."
        )
    return views
