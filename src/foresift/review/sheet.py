"""Write the review sheet: a CSV file for a spreadsheet, which `train` reads once labels are in."""

from __future__ import annotations

import codecs
import io
import logging
import os
import wave
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image

from foresift.cores import map_on_threads
from foresift.errors import UsageError
from foresift.model.model import Model
from foresift.progress import progress
from foresift.records import Csv
from foresift.review.choosing import Pick, Review, choose_for_review
from foresift.sources.item import SAMPLE_RATE, Item, Row, Sound
from foresift.tree.taxonomy import fold
from foresift.views.columns import ColumnView

log = logging.getLogger(__name__)

Source = str | os.PathLike[str]


def write_review_sheet(
    model: Model,
    sources: Source | Sequence[Source],
    path: str | os.PathLike[str],
    *,
    count: int = 100,
    fps: float = 2.0,
    workers: int | None = None,
) -> Review:
    """List up to `count` items of files, folders or tables that are most worth labelling next.

    Chosen frames of videos and windows of long sounds go in a folder beside the sheet. No file is replaced.
    """
    sheet = Path(path)
    _check_free(sheet)
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    review = choose_for_review(model, [os.fspath(source) for source in listed], count, fps, workers)
    _check_free(sheet)
    sheet.parent.mkdir(parents=True, exist_ok=True)
    if model.kind.tabular:
        rows = _feature_rows(model, review.picks)
    else:
        rows = _file_rows(review.picks, _save_excerpts(model, review.picks, sheet, fps, workers), sheet)
    # Columns go by number, so that the header, which holds the user's words, is guarded like any other row.
    form = Csv(tuple(map(str, range(len(rows[0])))))
    content = form.encode([dict(zip(form.columns, row, strict=True)) for row in rows])
    with sheet.open("xb") as file:
        file.write(codecs.BOM_UTF8 + content)  # Without the mark, Excel reads UTF-8 as its local encoding.
    return review


def excerpt_folder(sheet: Path) -> Path:
    return sheet.with_name(f"{sheet.stem}-excerpts")


def _check_free(sheet: Path) -> None:
    if sheet.suffix.lower() != ".csv":
        raise UsageError(f"The sheet is named {sheet}. Give a name that ends in .csv.")
    if os.path.lexists(sheet):
        raise UsageError(f"{sheet} exists and may hold labels, so it is not replaced. Choose another name.")
    if os.path.lexists(folder := excerpt_folder(sheet)):
        raise UsageError(
            f"{folder} belongs to an earlier sheet. Remove it, or choose another name for this one."
        )


def _suggestion(pick: Pick) -> str:
    return "" if pick.verdict.unfamiliar else next(iter(pick.verdict.scores))


def _reason(pick: Pick) -> str:
    if pick.verdict.unfamiliar:
        return "unfamiliar: unlike the training data"
    (first, chance), *others = pick.verdict.scores.items()
    rivals = "".join(f" or {name} {share:.0%}" for name, share in others[:2] if share >= 0.05)
    return f"expected cost {pick.expected_cost:.2f}: {first} {chance:.0%}{rivals}"


def _feature_rows(model: Model, picks: Sequence[Pick]) -> list[list[Any]]:
    """Training takes any column with a number in it for a feature, so a suggestion such as 7 gets a word."""
    used = {column for view in model.trained.views for column in cast(ColumnView, view).columns}
    features = ColumnView("sheet", [column for column in model.trained.columns if column in used])
    taken, notes = set(map(fold, features.columns)), ["suggestion", "reason"]
    while taken.intersection(notes):
        notes = [f"{note}_" for note in notes]
    rows: list[list[Any]] = [["id", "label", *notes, *features.columns]]
    for pick in picks:
        values = features.extract([cast(Row, pick.entry.content)])[0].tolist()
        numbers = [int(value) if value.is_integer() and abs(value) < 1e15 else value for value in values]
        suggestion = _suggestion(pick)
        rows.append([pick.verdict.id, "", suggestion and f"perhaps {suggestion}", _reason(pick), *numbers])
    return rows


def _file_rows(picks: Sequence[Pick], saved: dict[Pick, str], sheet: Path) -> list[list[Any]]:
    """Excerpts name their file as their `group`, which keeps them in one fold of the cross-validation."""
    rows: list[list[Any]] = [["path", "label", "suggestion", "reason", "group", "time"]]
    for pick in picks:
        original = str(pick.entry.content)
        path = original if pick.verdict.time is None else saved.get(pick)
        if path is None:
            log.warning("%s has changed since it was read, so it is left out.", pick.entry.id)
            continue
        origin = [None, None] if path == original else [_relative(original, sheet), pick.verdict.time]
        rows.append([_relative(path, sheet), "", _suggestion(pick), _reason(pick), *origin])
    return rows if any(row[-2] for row in rows[1:]) else [row[:-2] for row in rows]


def _save_excerpts(
    model: Model, picks: Sequence[Pick], sheet: Path, fps: float, workers: int | None
) -> dict[Pick, str]:
    """Give the file of each pick that has a time. A name starts with the pick's row in a spreadsheet."""
    by_file: dict[str, dict[float, tuple[int, Pick]]] = {}
    for number, pick in enumerate(picks, 2):
        if pick.verdict.time is not None:
            by_file.setdefault(str(pick.entry.content), {})[pick.verdict.time] = number, pick

    def save(original: str) -> dict[Pick, str]:
        saved = {}
        for time, content in cut_excerpts(model, Item(original, original), by_file[original], fps):
            number, pick = by_file[original][time]
            name = f"{number:04}-{Path(original).stem[:50]}-{time:.2f}s{ENDINGS[model.kind.name]}"
            path = excerpt_folder(sheet) / name
            if content is not None:
                path.parent.mkdir(exist_ok=True)
                with path.open("xb") as file:
                    file.write(content)
            saved[pick] = original if content is None else str(path)
        return saved

    paths: dict[Pick, str] = {}
    with progress("Excerpts", len(by_file)) as advance:
        for saved in map_on_threads(save, by_file, workers):
            paths |= saved
            advance(1)
    return paths


def _relative(path: str, sheet: Path) -> str:
    """The way from the sheet to a file. Folders are resolved first: `..` does not go back through a link."""
    target = Path(path).parent.resolve() / Path(path).name
    folder = sheet.parent.resolve()
    way = Path(os.path.relpath(target, folder)) if target.anchor == folder.anchor else target
    text = os.fsencode(way.as_posix()).decode(errors="surrogateescape")
    return text if text[0].isalnum() or text[0] in "./" else f"./{text}"


ENDINGS = {"image": ".jpg", "sound": ".wav"}


def cut_excerpts(
    model: Model, entry: Item, times: Collection[float], fps: float
) -> Iterator[tuple[float, bytes | None]]:
    """Read a file again, at full size, and give each of these times with its excerpt as a file's bytes.

    A sound of just one window needs no excerpt, and gives None.
    """
    items = replace(model.reading, fps=fps, size=0).expand(entry)
    start, wanted = list(islice(items, 2)), set(times)
    for item in chain(start, items):
        if item.time in wanted and item.error is None:
            wanted.remove(item.time)
            if isinstance(item.content, Sound):
                yield item.time, _wav(item.content.samples) if len(start) > 1 else None
            else:
                yield item.time, _jpeg(np.asarray(item.content))
        if not wanted:
            return


def _jpeg(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "jpeg", quality=95, subsampling=0)
    return file.getvalue()


def _wav(samples: np.ndarray) -> bytes:
    """24 bits keep a faint recording as it is. Only what would clip is turned down."""
    levels = np.rint(samples.astype(np.float64) / max(1.0, float(np.abs(samples).max())) * (2**23 - 1))
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 3, SAMPLE_RATE, 0, "NONE", ""))
        sound.writeframes(levels.astype("<i4").view(np.uint8).reshape(-1, 4)[:, :3].tobytes())
    return file.getvalue()
