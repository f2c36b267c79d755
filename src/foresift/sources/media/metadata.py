"""Read which camera took a photo or a video, and when, from the file's header alone."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from datetime import datetime

from PIL import ExifTags, Image

from foresift.sources.media.formats import identify, open_file
from foresift.sources.media.images import open_image, upright_size

_TIME = re.compile(r"\s*(\d{4})\D(\d\d)\D(\d\d)\D(\d\d)\D(\d\d)(?:\D(\d\d))?")
_UNSET_YEARS = (1904, 1970)
"""Where the clocks of QuickTime and Unix start: a file of these years has no time."""


@dataclass(frozen=True)
class Capture:
    """`camera` joins make, model and serial number. `taken` is what the camera's clock showed, with no time zone.

    `size` is a photo's upright width and height.
    """

    camera: str | None = None
    taken: datetime | None = None
    size: tuple[int, int] | None = None


def read_capture(content: str | os.PathLike[str] | bytes) -> Capture:
    """Read a path or a file's bytes. What is missing or cannot be read is None; nothing is raised."""
    content = content if isinstance(content, bytes) else os.fspath(content)
    try:
        found = identify(content)
        if found is None:
            return Capture()
        return _from_exif(content) if found.medium == "image" else _from_container(content)
    except Exception:  # Pillow raises many types on damaged metadata, and decoding reports a damaged file.
        return Capture()


def _from_exif(content: str | bytes) -> Capture:
    with open_file(content) as file:
        image = open_image(file)
        exif = Image.Image.getexif(image)  # PNG's own method would decode the picture.
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    make, model, serial, time, fraction = (
        _text(tags.get(ExifTags.Base[name]))
        for name in ("Make", "Model", "BodySerialNumber", "DateTimeOriginal", "SubsecTimeOriginal")
    )
    size = upright_size(image, tags.get(ExifTags.Base.Orientation))
    return Capture(_joined(make, model, serial), _parse_time(time, fraction), size)


def _from_container(content: str | bytes) -> Capture:
    from foresift.sources.media.containers import open_container

    with open_container(content, "a video") as container:
        tags = {key.lower().rpartition(".")[2]: value for key, value in container.metadata.items()}
    # A phone's `creationdate` is local, like the times of its photos.
    time = tags.get("creationdate") or tags.get("creation_time", "")
    return Capture(_joined(tags.get("make", ""), tags.get("model", "")), _parse_time(time))


def _text(value: object) -> str:
    text = value.decode("latin-1") if isinstance(value, bytes) else "" if value is None else str(value)
    return text.partition("\0")[0].strip()


def _joined(*names: str) -> str | None:
    return " ".join(filter(None, names)) or None


def _parse_time(text: str, fraction: str = "") -> datetime | None:
    match = _TIME.match(text)
    if match is None or int(match[1]) in _UNSET_YEARS:
        return None
    year, month, day, hour, minute, second = map(int, match.groups("0"))
    microsecond = int(fraction[:6].ljust(6, "0")) if fraction.isdecimal() else 0
    try:
        return datetime(year, month, day, hour, minute, second, microsecond)
    except ValueError:  # A clock that was never set writes zeros.
        return None
