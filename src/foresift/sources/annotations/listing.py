"""Turn a reader's annotations into items: find their files, and bring their spans and boxes to seconds and pixels."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from foresift.errors import ForesiftError, ItemError, name_some
from foresift.sources.annotations.annotation import FRACTIONS, Annotation
from foresift.sources.annotations.locating import locate
from foresift.sources.item import Item, Part, check_span
from foresift.sources.layout import Layout
from foresift.sources.media.formats import identify, printable
from foresift.sources.media.images import picture_size, upright_box
from foresift.sources.tables.finding import MEDIA_NAME, given_folder
from foresift.sources.tables.table import Table

log = logging.getLogger(__name__)


class Listed(NamedTuple):
    """An item, with what else its annotation says."""

    item: Item
    place: str
    label: str = ""
    split: str = ""
    rest_unknown: bool = False
    is_guess: bool = False
    picked: bool = False


@dataclass(frozen=True)
class Listing:
    """What was read from the file or folder `name`, whose `format` is named as messages say it.

    Its paths start at `folder`, and name files like `media`. `table` is the table that was given, if it was one.
    """

    name: str
    format: str
    folder: str
    annotations: Sequence[Annotation]
    layout: Layout
    media: re.Pattern[str] = MEDIA_NAME
    table: Table | None = None

    def items(self) -> Iterator[Item]:
        """Give each file, span or box once, undecoded, though a format may have several rows about it."""
        seen = set()
        for item, *_ in self.rows():
            key = item.path, item.part, item.origin.detection
            if item.error or key not in seen:
                seen.add(key)
                yield item

    def rows(self) -> Iterator[Listed]:
        """Give an item for each annotation. One whose file is missing is an error, unless a service keeps that."""
        listed = dict.fromkeys(each.files for each in self.annotations if each.files)
        folder = given_folder(self.folder, self.layout.columns.get("folder")) or self.folder
        found = locate(listed, folder, self.media)
        if found and all(len(paths) != 1 for paths in found.values()):
            files, paths = next(iter(found.items()))
            raise ForesiftError(
                f"{self.name} is {self.format}, but none of its files is found: {_no_file(files, paths)} "
                "Give their folder with --column folder=FOLDER."
            )
        away, measure = {}, lru_cache(1)(_measure)
        for each in self.annotations:
            paths = found.get(each.files, [])
            if each.hosted and each.files and not paths:
                away[each.files] = each.files[-1][:100]
                continue
            path = paths[0] if len(paths) == 1 else None
            id = each.id or printable(path or next(iter(each.files), each.place))
            origin = each.origin._replace(path=path, source=self.name)
            try:
                if each.error or path is None:
                    raise ItemError(each.error or _no_file(each.files, paths))
                size, rate = measure(path) if each.scale or each.frame is not None else ((0, 0), None)
                item = Item(id, path, _part(each, path, size, rate), origin=origin)
            except ItemError as error:
                item = Item(id, error=f"{each.place}: {error}", origin=origin)
            yield Listed(item, each.place, each.label, each.split, each.rest_unknown, each.is_guess)
        if away:
            log.warning(
                "%s: %s of its %s files are not here, and are left out: %s. foresift downloads none.",
                *(self.name, f"{len(away):,}", f"{len(listed):,}", name_some(away.values(), 2)),
            )


def _no_file(files: Sequence[str], paths: Sequence[str]) -> str:
    if not files:
        return "it names no file."
    if paths:
        return f"{printable(files[0])[:300]} could be {name_some(map(printable, paths), 3)}."
    return f"there is no file {printable(files[0])[:300]}, nor one that is plainly it in the folders here."


def _measure(path: str) -> tuple[tuple[int, int], float | None]:
    """The upright width and height of a picture or a video, and a video's frames a second."""
    if (found := identify(path)) is None or found.medium == "image":
        return picture_size(path), None
    from foresift.sources.media.video import read_video

    origin = next((frame.origin for frame in read_video(path, path, fps=1, size=16) if not frame.error), None)
    if origin is None or origin.size is None:
        raise ItemError("The video has no frame that can be decoded.")
    return origin.size, origin.frame_rate


def _part(annotation: Annotation, path: str, size: tuple[int, int], rate: float | None) -> Part:
    time, end, box = annotation.time, annotation.end, annotation.box
    if not all(map(math.isfinite, (time or 0, end or 0, *(box or ())))):
        raise ItemError(f"its {'box' if box else 'span'} is not given in numbers.")
    if time is not None:
        check_span(time, time if end is None else end)
    if annotation.frame is not None and rate:
        time = round(annotation.frame / rate, 6)
    if box and annotation.scale:
        (width, height), (across, down) = annotation.scale, size
        box = box[0] / width, box[1] / height, box[2] / width, box[3] / height
        if (
            annotation.scale != FRACTIONS
            and width != height
            and math.isclose(width / height, down / across, rel_tol=0.02)
        ):
            box = upright_box(path, box, annotation.scale)
        box = box[0] * across, box[1] * down, box[2] * across, box[3] * down
    return Part(time, end, tuple(round(value, 2) for value in box) if box else None)
