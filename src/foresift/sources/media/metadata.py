"""Read which device made a photo, a video or a sound, and when, without decoding it."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from PIL import ExifTags, Image

from foresift.sources.media import reconyx
from foresift.sources.media.formats import identify, open_file, wav_chunk
from foresift.sources.media.images import open_image, upright_size
from foresift.sources.media.sidecars import takeout_sidecar

_TIME = re.compile(
    r"\s*(\d{4})\D(\d\d?)\D(\d\d?)\D(\d\d?)\D(\d\d)(?::(\d\d))?(?:[.,](\d+))?\s?(.*)", re.DOTALL
)
_OFFSET = re.compile(r"(?:Z|UTC)(?![+-])|(?:UTC)?([+-])(\d\d?):?(\d\d)?(?!\d)")
_UNSET_YEARS = (1904, 1970)
"""Where the clocks of QuickTime and Unix start: a file of these years has no time."""
_XMP_TIME = re.compile(rb"""(?:exif:DateTimeOriginal|photoshop:DateCreated)(?:>|=["'])([^<"']+)""")
_AUDIOMOTH = re.compile(
    r"Recorded at ([\d:.]+) (\d\d)/(\d\d)/(\d{4})(?: \((UTC[^)]*)\))?(?: by (AudioMoth \w+))?"
)
_NAMED_TIME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_]?(\d\d)[-_]?(\d\d)(?:[-_ T$]|__)(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)"
    r"(?:\d{3})?(?!\d)(Z|[+-][01]\d[034][05](?!\d))?"
)
"""As in 20240501_043000.WAV, SM2_20240501$043000.wav and 20240501T043000+1000_REC.wav."""
_EDITED = re.compile(
    r"-(?:edited|bearbeitet|modifié|editado|ha editado|modificato|bewerkt|edytowane)(?=[.(][^-]*$)"
)
"""What Google Takeout adds to the name of an edited copy, which shares the original's sidecar."""
_LONGEST_SIDECAR = 2**20
_ZONE_STEP, _WIDEST_ZONE = timedelta(minutes=15), timedelta(hours=14)
_START_UP = timedelta(seconds=10)
"""How far the time in a clip's name may lie from that in its header, the time zone apart."""


@dataclass(frozen=True)
class Capture:
    """`camera` joins make, model and serial number. `size` is a photo's upright width and height.

    `taken` is what the device's clock showed, with no time zone, so that any two can be compared. `utc_offset` is
    the seconds by which that clock was ahead of UTC, if the file says.
    """

    camera: str | None = None
    taken: datetime | None = None
    size: tuple[int, int] | None = None
    utc_offset: int | None = None
    sample_rate: int | None = None


def read_capture(content: str | os.PathLike[str] | bytes) -> Capture:
    """Read a path or a file's bytes. What is missing or cannot be read is None; nothing is raised."""
    content = content if isinstance(content, bytes) else os.fspath(content)
    camera = time = size = rate = None
    # Pillow raises many types on damaged metadata, and decoding reports a damaged file.
    with suppress(Exception):
        found = identify(content)
        if found and found.medium == "image":
            camera, time, size = _of_photo(content)
        elif found:
            tags, seconds, rate = _container_tags(content)
            camera, time = (
                _of_sound(content, tags) if found.medium == "sound" else _of_video(content, tags, seconds)
            )
        if found and time is None and isinstance(content, str):
            time = _takeout_time(content)
    taken, utc_offset = split_zone(time)
    return Capture(camera, taken, size, utc_offset, rate)


def split_zone(time: datetime | None) -> tuple[datetime | None, int | None]:
    """Give a time as a clock showed it, and its offset from UTC in seconds."""
    offset = time.utcoffset() if time else None
    return time and time.replace(tzinfo=None), None if offset is None else round(offset.total_seconds())


def parse_time(text: str) -> datetime | None:
    """Read a time that starts with its year, as in EXIF or ISO 8601, with its offset from UTC if it has one."""
    match = _TIME.match(text)
    if match is None or int(match[1]) in _UNSET_YEARS:
        return None
    year, month, day, hour, minute, second = map(int, match.groups("0")[:6])
    microsecond = int((match[7] or "")[:6].ljust(6, "0"))
    if match[8].upper().startswith(("AM", "PM")):
        hour = hour % 12 + 12 * match[8].upper().startswith("PM")
    try:
        return datetime(year, month, day, hour, minute, second, microsecond, _zone(match[8]))
    except ValueError:  # A clock that was never set writes zeros.
        return None


def _zone(text: str) -> timezone | None:
    if not (match := _OFFSET.match(text.strip())):
        return None
    offset = timedelta(hours=int(match[2] or 0), minutes=int(match[3] or 0))
    return timezone(-offset if match[1] == "-" else offset) if offset <= _WIDEST_ZONE else None


def _of_photo(content: str | bytes) -> tuple[str | None, datetime | None, tuple[int, int]]:
    with open_file(content) as file:
        image = open_image(file)
        exif = Image.Image.getexif(image)  # PNG's own method would decode the picture.
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}

    def text(name: str) -> str:
        value = tags.get(ExifTags.Base[name], "")
        return (
            (value.decode("latin-1") if isinstance(value, bytes) else str(value)).partition("\0")[0].strip()
        )

    def time(event: str) -> datetime | None:
        clock, fraction = text(f"DateTime{event}"), text(f"SubsecTime{event}")
        return parse_time(f"{clock}{f'.{fraction}' * fraction.isdecimal()}{text(f'OffsetTime{event}')}")

    note, xmp = tags.get(ExifTags.Base.MakerNote), image.info.get("xmp")
    serial, noted = (isinstance(note, bytes) and reconyx.read_note(note)) or ("", None)
    in_xmp = _XMP_TIME.search(xmp) if isinstance(xmp, bytes) else None
    return (
        _joined(text("Make"), text("Model"), text("BodySerialNumber") or serial),
        time("Original") or noted or parse_time(in_xmp[1].decode() if in_xmp else "") or time("Digitized"),
        upright_size(image, tags.get(ExifTags.Base.Orientation)),
    )


def _of_sound(content: str | bytes, tags: dict[str, str]) -> tuple[str | None, datetime | None]:
    """GUANO comes first, then an AudioMoth's comment, a broadcast WAV's own time, and last the file's name."""
    with open_file(content) as file:
        lines = wav_chunk(file, b"guan").decode(errors="replace").replace("\0", "").splitlines()
    guano = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    moth = _AUDIOMOTH.match(tags.get("comment", ""))
    clock, day, month, year, zone, device = moth.groups("") if moth else [""] * 6
    return _joined(*(guano.get(key, "") for key in ("Make", "Model", "Serial"))) or device or None, (
        parse_time(guano.get("Timestamp", ""))
        or parse_time(f"{year}-{month}-{day} {clock} {zone or 'UTC'}")
        or parse_time(f"{tags.get('date')} {tags.get('creation_time', '').replace('-', ':')}")
        or _time_in_name(content)
        or parse_time(tags.get("creation_time", ""))
    )


def _of_video(
    content: str | bytes, tags: dict[str, str], seconds: float
) -> tuple[str | None, datetime | None]:
    """A clip that names no camera has that of the still which a hybrid camera took with it."""
    still = _still_beside(content) if isinstance(content, str) else None
    its_camera = its_time = None
    with suppress(Exception):  # A damaged still must not cost the clip its own time.
        its_camera, its_time, _ = _of_photo(still or "")
    named = _time_in_name(content)
    # An iPhone's, in local time.
    time = parse_time(tags.get("creationdate", "")) or parse_time(tags.get("date", ""))
    if time is None and (created := parse_time(tags.get("creation_time", ""))):
        # This is UTC on phones, but most cameras write their own clock's time, and FFmpeg adds a Z to both.
        zone: tzinfo | None = _zone(tags.get("utc_offset", "")) or _zone_between(named, created, seconds)
        if zone is None and tags["android"]:
            zone = (its_time and its_time.tzinfo) or UTC
        time = created.replace(tzinfo=UTC).astimezone(zone) if zone else created.replace(tzinfo=None)
    is_one_shot = still and os.path.splitext(still)[0] == os.path.splitext(content)[0]
    camera = _joined(tags.get("make", ""), tags.get("model", "")) or its_camera
    return camera, time or named or (its_time if is_one_shot else None)


def _container_tags(content: str | bytes) -> tuple[dict[str, str], float, int | None]:
    """Give the tags by the last word of their names, the length in seconds, and the sound's samples a second."""
    from foresift.sources.media.containers import open_container

    with open_container(content, "a video or a sound") as container:
        tags = {key.lower().rpartition(".")[2]: value for key, value in container.metadata.items()}
        tags["android"] = container.metadata.get("com.android.version", "")
        rate = next((stream.rate for stream in container.streams.audio if stream.codec_context), None)
        return tags, (container.duration or 0) / 1e6, rate


def _time_in_name(content: str | bytes) -> datetime | None:
    match = _NAMED_TIME.search(os.path.basename(content)) if isinstance(content, str) else None
    return parse_time("{}-{}-{} {}:{}:{}{}".format(*match.groups(""))) if match else None


def _zone_between(local: datetime | None, utc: datetime, seconds: float) -> timezone | None:
    """The zone in which a clip that began at `local` began or ended at `utc`. None if the two clocks agree."""
    if local is None:
        return None
    for length in (0, seconds):
        ahead = local.replace(tzinfo=None) + timedelta(seconds=length) - utc.replace(tzinfo=None)
        offset = round(ahead / _ZONE_STEP) * _ZONE_STEP
        if abs(ahead - offset) <= _START_UP and abs(offset) <= _WIDEST_ZONE:
            return timezone(offset) if offset else None
    return None


def _still_beside(clip: str) -> str | None:
    """The photo of the same name, or else with the number before or after."""
    stem = os.path.splitext(clip)[0]
    start = stem.rstrip("0123456789")
    number = stem[len(start) :]
    stems = [stem, *(f"{start}{int(number) + step:0{len(number)}}" for step in (-1, 1) if number)]
    names = (each + ending for each in stems for ending in (".JPG", ".jpg", ".HEIC", ".heic", ".jpeg"))
    return next((name for name in names if (found := identify(name)) and found.medium == "image"), None)


def _takeout_time(path: str) -> datetime | None:
    """Google Takeout's sidecar states the moment, but not the time zone."""
    sidecar = next(filter(None, map(takeout_sidecar, dict.fromkeys([path, _EDITED.sub("", path)]))), None)
    if sidecar is None:
        return None
    with open_file(sidecar) as file:
        seconds = int(json.loads(file.read(_LONGEST_SIDECAR))["photoTakenTime"]["timestamp"])
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds) if seconds else None


def _joined(*names: str) -> str | None:
    return " ".join(filter(None, names)) or None
