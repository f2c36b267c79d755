"""Write the review sheet: a CSV file for a spreadsheet, which `train` reads once labels are in."""

from __future__ import annotations

import codecs
import io
import logging
import os
import wave
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from foresift.cores import map_on_threads
from foresift.errors import ItemError, UsageError
from foresift.files import PathLike, as_paths
from foresift.model.model import CoreModel
from foresift.outputs import Output, never
from foresift.progress import progress
from foresift.records import Csv
from foresift.review.choosing import Pick, Review, choose_for_review
from foresift.review.labels import QUEUE
from foresift.review.queue import expected_cost
from foresift.sources.item import WHOLE, Item, Row, Sound
from foresift.sources.labelled.sheets import RANDOM
from foresift.sources.media.containers import duration
from foresift.sources.media.images import encode_jpeg
from foresift.tree.taxonomy import fold
from foresift.views.columns import ColumnView, cells_of

log = logging.getLogger(__name__)


_BOX = ("x", "y", "width", "height")
_ALWAYS = ("path", "label", "suggestion", "reason", "how")
_IF_ANY = ("look_at", "group", "time", "cut_from", *_BOX)
_SLACK = 0.1
"""The seconds by which a container's stated length may exceed that of its sound."""


def write_review_sheet(
    model: CoreModel,
    sources: PathLike | Sequence[PathLike],
    path: PathLike,
    *,
    count: int = 100,
    blanks: bool | None = None,
    fps: float = 2.0,
    workers: int | None = None,
    overwrite: bool = False,
    **layout: Any,
) -> Review:
    """List up to `count` items of files, folders or tables that are most worth labelling next.

    Chosen frames, windows and crops go in a folder beside the sheet. Only `overwrite` replaces a sheet. `layout`
    holds project keys that say how the sources are laid out, such as `folders="group"`. `blanks` lists the checks
    that let a model discard blanks instead; by default, if it has had none.
    """
    sheet = Path(path)
    listed = as_paths(sources)
    _check_name(sheet)
    output = Output(sheet, overwrite, inputs=listed, is_ours=never)
    project = model.project.changed(**layout)
    review = choose_for_review(
        model,
        listed,
        count,
        fps=fps,
        project=project,
        workers=workers,
        blanks=blanks,
    )
    output.check()
    sheet.parent.mkdir(parents=True, exist_ok=True)
    if model.kind.tabular:
        rows = _feature_rows(model, review.picks)
    else:
        rows = _file_rows(model, review.picks, _save_excerpts(model, review.picks, sheet, workers), sheet)
    # Columns go by number, so that the header, which holds the user's words, is guarded like any other row.
    form = Csv(tuple(map(str, range(len(rows[0])))))
    content = form.encode([dict(zip(form.columns, row, strict=True)) for row in rows])
    output.write(codecs.BOM_UTF8 + content)  # Without the mark, Excel reads UTF-8 as its local encoding.
    return review


def excerpt_folder(sheet: Path) -> Path:
    return sheet.with_name(f"{sheet.stem}-excerpts")


def _check_name(sheet: Path) -> None:
    if sheet.suffix.lower() != ".csv":
        raise UsageError(f"The sheet is named {sheet}. Give a name that ends in .csv.")
    if os.path.lexists(folder := excerpt_folder(sheet)):
        raise UsageError(
            f"{folder} belongs to an earlier sheet. Remove it, or choose another name for this one."
        )


def _suggestion(pick: Pick, several: bool) -> str:
    verdict = pick.verdict
    if verdict.unfamiliar or pick.random:
        return ""
    return "; ".join(verdict.labels if several and verdict.labels else list(verdict.scores)[:1])


def _how(pick: Pick) -> str:
    return RANDOM if pick.random else QUEUE


def _reason(pick: Pick) -> str:
    if pick.random:
        return "random check: no suggestion, so that it measures the model fairly"
    if pick.verdict.unfamiliar:
        return "unfamiliar: unlike the training data"
    (first, chance), *others = pick.verdict.scores.items()
    rivals = "".join(f", {name} {share:.0%}" for name, share in others[:2] if share >= 0.05)
    return f"expected cost {expected_cost(pick.verdict):.2f}: {first} {chance:.0%}{rivals}"


def _feature_rows(model: CoreModel, picks: Sequence[Pick]) -> list[list[Any]]:
    """Training takes any column with a number in it for a feature, so a suggestion such as 7 gets a word."""
    used = {column for view in model.trained.views for column in cast(ColumnView, view).columns}
    columns = [column for column in model.trained.columns if column in used]
    taken, notes = set(map(fold, columns)), []
    for note in _ALWAYS[2:]:
        while note in taken:
            note += "_"
        notes.append(note)
    grouped = any(pick.group for pick in picks)
    rows: list[list[Any]] = [["id", "label", *notes, *["group"] * grouped, *columns]]
    for pick in picks:
        suggestion = _suggestion(pick, model.trained.several)
        words = [suggestion and f"perhaps {suggestion}", _reason(pick), _how(pick), *[pick.group] * grouped]
        rows.append([pick.verdict.id, "", *words, *cells_of(cast(Row, pick.entry.content), columns)])
    return rows


def _file_rows(
    model: CoreModel, picks: Sequence[Pick], saved: dict[Pick, str], sheet: Path
) -> list[list[Any]]:
    """A box keeps its picture and its numbers. A moment is listed as its excerpt, since a row with a span would
    make the rest of the file background. With no group of its own it gets its file, to stay in one fold with it.
    """
    rows = []
    for pick in picks:
        original, part = _relative(str(pick.entry.content), sheet), pick.verdict.part
        if part != WHOLE and pick not in saved:
            log.warning("%s has changed since it was read, so it is left out.", pick.entry.id)
            continue
        shown = _relative(saved[pick], sheet) if part != WHOLE else original
        row: dict[str, Any] = {
            "path": shown,
            "label": "",
            "suggestion": _suggestion(pick, model.trained.several),
            "reason": _reason(pick),
            "how": _how(pick),
            "group": pick.group,
        }
        if part.box and part.time is None:
            row |= {"path": original, "look_at": shown, **dict(zip(_BOX, part.box, strict=True))}
        elif shown != original:
            row |= {"group": pick.group or original, "cut_from": original, "time": part.time}
        rows.append(row)
    columns = [*_ALWAYS, *(name for name in _IF_ANY if any(row.get(name) is not None for row in rows))]
    return [columns, *([row.get(name) for name in columns] for row in rows)]


def _save_excerpts(
    model: CoreModel, picks: Sequence[Pick], sheet: Path, workers: int | None
) -> dict[Pick, str]:
    """Give a file that shows each pick that is a part. A name starts with the pick's row in a spreadsheet."""
    reading = replace(model.reading, size=0) if model.kind.has_frames else model.reading

    def save(numbered: tuple[int, Pick]) -> tuple[Pick, str] | None:
        number, pick = numbered
        original, part = str(pick.entry.content), pick.verdict.part
        try:
            decoded = model.kind.decode(Item(original, original, part), reading)
            if (
                isinstance(decoded, Sound)
                and not part.time
                and duration(original) <= decoded.seconds + _SLACK
            ):
                return pick, original
        except ItemError:
            return None
        content, ending = (
            (_wav(decoded), "wav")
            if isinstance(decoded, Sound)
            else (encode_jpeg(decoded.image, 95, subsampling=0), "jpg")
        )
        moment = "" if part.time is None else f"-{part.time:.2f}s"
        path = excerpt_folder(sheet) / f"{number:04}-{Path(original).stem[:50]}{moment}.{ending}"
        path.parent.mkdir(exist_ok=True)
        with path.open("xb") as file:
            file.write(content)
        return pick, str(path)

    parts = [pair for pair in enumerate(picks, 2) if pair[1].verdict.part != WHOLE]
    paths: dict[Pick, str] = {}
    with progress("Excerpts", len(parts)) as advance:
        for saved in map_on_threads(save, parts, workers):
            paths.update([saved] if saved else [])
            advance(1)
    return paths


def _relative(path: str, sheet: Path) -> str:
    """The way from the sheet to a file. Folders are resolved first: `..` does not go back through a link."""
    target = Path(path).parent.resolve() / Path(path).name
    folder = sheet.parent.resolve()
    way = Path(os.path.relpath(target, folder)) if target.anchor == folder.anchor else target
    text = os.fsencode(way.as_posix()).decode(errors="surrogateescape")
    return text if text[0].isalnum() or text[0] in "./" else f"./{text}"


def _wav(excerpt: Sound) -> bytes:
    """24 bits keep a faint recording as it is. Only what would clip is turned down."""
    samples = excerpt.samples.astype(np.float64)
    levels = np.rint(samples / max(1.0, float(np.abs(samples).max())) * (2**23 - 1))
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 3, excerpt.rate, 0, "NONE", ""))
        sound.writeframes(levels.astype("<i4").view(np.uint8).reshape(-1, 4)[:, :3].tobytes())
    return file.getvalue()
