"""What a file's own bytes say, without a decoder: its format, and whether a sound has the length it states."""

from __future__ import annotations

import io
import os
import re
import stat
from dataclasses import dataclass
from typing import BinaryIO, Literal

from foresift.errors import ItemError

HEAD_BYTES = 1024
GAP_SECONDS = 0.25
"""A jump in timestamps beyond this is a gap in the recording. Jitter and codec frames are shorter."""


@dataclass(frozen=True)
class Format:
    """What a file holds, and the name of the Pillow plugin or FFmpeg demuxer that reads it."""

    medium: Literal["image", "video", "sound"]
    reader: str


_BOX = rb"\0.{3}ftyp"
_SIGNATURES: tuple[tuple[bytes, Format], ...] = (
    (rb"\xff\xd8\xff", Format("image", "JPEG")),
    (rb"\x89PNG\r\n\x1a\n", Format("image", "PNG")),
    (rb"GIF8[79]a", Format("image", "GIF")),
    (rb"RIFF.{4}WEBP", Format("image", "WEBP")),
    (rb"II[*+]\0|MM\0[*+]", Format("image", "TIFF")),
    (rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0", Format("image", "BMP")),
    (_BOX + rb"(?:avi[fs]|m[is]f1(?:.{4}){1,6}avi[fs])", Format("image", "AVIF")),
    (_BOX + rb"(?:hei[cxms]|hev[cxms]|m[is]f1)", Format("image", "HEIF")),
    (rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", Format("image", "JPEG2000")),
    (rb"P[1-6f]\s+(?:#|\d+\s+\d)", Format("image", "PPM")),
    (rb"8BPS\0\x01", Format("image", "PSD")),
    (rb"qoif\0", Format("image", "QOI")),
    (rb"\0\0\x01\0[\x01-\x40]\0(?!yp)", Format("image", "ICO")),
    (_BOX + rb"M4[ABP] ", Format("sound", "mov")),
    (rb"\0.{3}(?:ftyp(?!crx )|moov|styp|moof|mdat|wide|free|skip|pnot)", Format("video", "mov")),
    (rb"\x1a\x45\xdf\xa3", Format("video", "matroska")),
    (rb"RIFF.{4}AVI[ X]", Format("video", "avi")),
    (rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11", Format("video", "asf")),
    (rb"FLV\x01", Format("video", "flv")),
    (rb"\0\0\x01\xba", Format("video", "mpeg")),
    (rb"\0\0\x01\xb3", Format("video", "mpegvideo")),
    (rb"(?=.{0,900}\0)(?:(?:G.{187}){3}G|(?:.{4}G.{187}){3}.{4}G)", Format("video", "mpegts")),
    (rb"\x06\x0e\x2b\x34\x02\x05\x01\x01", Format("video", "mxf")),
    (rb"\x1f\x07\0[\x3f\xbf]", Format("video", "dv")),
    (rb"DHAV[\xf0-\xfd]", Format("video", "dhav")),
    (rb"YUV4MPEG2 ", Format("video", "yuv4mpegpipe")),
    (rb"\0\0\0?\x01[\x09\x27\x47\x67]", Format("video", "h264")),
    (rb"\0\0\0?\x01[\x40\x46]\x01", Format("video", "hevc")),
    (rb"OggS.{0,300}\x80theora", Format("video", "ogg")),
    (rb"OggS\0", Format("sound", "ogg")),
    (rb"(?:RIF[FX]|RF64|BW64).{4}WAVE", Format("sound", "wav")),
    (rb"riff\x2e\x91\xcf\x11", Format("sound", "w64")),
    (rb"fLaC", Format("sound", "flac")),
    (rb"FORM.{4}AIF[FC]", Format("sound", "aiff")),
    (rb"caff\0", Format("sound", "caf")),
    (rb"\.snd\0", Format("sound", "au")),
    (rb"wvpk", Format("sound", "wv")),
    (rb"#!AMR", Format("sound", "amr")),
    (rb"\x0b\x77", Format("sound", "ac3")),
    (rb"\xff[\xf0\xf1\xf8\xf9]", Format("sound", "aac")),
    (rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2-\xf5\xfa-\xfd]", Format("sound", "mp3")),
)
_PATTERN = re.compile(b"|".join(b"(" + signature + b")" for signature, _ in _SIGNATURES), re.DOTALL)

_RAW_SIGNATURE = re.compile(
    rb"II\*\0.{4}CR|\0.{3}ftypcrx |II\x1a\0{3}HEAP|FUJIFILMCCD|IIR[OS]|MMOR|IIU\0|FOVb|\0MRM"
    rb"|II\*\0.*\x12\xc6\x01\0|MM\0\*.*\xc6\x12\0\x01",  # The last two: a TIFF with a DNG version.
    re.DOTALL,
)
RAW_ENDINGS = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".erf", ".iiq", ".nef"),
    *(".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srw", ".x3f"),
)
"""Many raw formats start like any TIFF, and are known only by these."""
_LONGEST_OGG_PAGE = 65_307
_MOST_CHUNKS, _LONGEST_CHUNK = 100, 2**16

DEMUXERS = frozenset(found.reader for _, found in _SIGNATURES if found.medium != "image")
"""The only demuxers that may see a file. None of them is a playlist."""


def identify(content: str | bytes) -> Format | None:
    """Name the format of a path or a file's bytes, or give None if it has none of ours or cannot be read."""
    try:
        with open_file(content) as file:
            match = _PATTERN.match(file.read(HEAD_BYTES))
    except (ItemError, OSError):
        return None
    return _SIGNATURES[match.lastindex - 1][1] if match and match.lastindex else None


def open_file(path: str | bytes) -> BinaryIO:
    """Open a regular file, or a file's bytes. Opening a pipe or a device could wait for ever, so it is refused."""
    if isinstance(path, bytes):
        return io.BytesIO(path)
    try:
        mode = os.stat(path).st_mode
        if not stat.S_ISREG(mode):
            what = "a folder" if stat.S_ISDIR(mode) else "a pipe, a socket or a device"
            raise ItemError(f"This is {what}, not a file.")
        return open(path, "rb")
    except FileNotFoundError as error:
        if os.path.islink(path):
            raise ItemError("This link points to a file that does not exist.") from error
        raise ItemError(f"There is no file {printable(path)}.") from error
    except (OSError, ValueError) as error:
        raise ItemError(f"Cannot open the file: {getattr(error, 'strerror', None) or error}.") from error


def refusal(head: bytes, wanted: str) -> str:
    """Say why a file that starts with `head` is not what is `wanted`, such as "an image"."""
    if not head:
        return "The file is empty."
    if found := identify(head):
        seen = {"image": "an image", "video": "a video", "sound": "a sound file"}[found.medium]
        return f"This is {seen}, not {wanted}."
    if re.search(rb"<(?:!doctype html|html|head|body|script)", head, re.IGNORECASE):
        return f"This is a web page, not {wanted}. Download the file again."
    if head.startswith(b"version https://git-lfs"):
        return f"This is a Git LFS pointer, not {wanted}. Run: git lfs pull"
    return f"This is not {wanted} in a format that foresift reads: it starts with {repr(head[:16])[1:]}."


def is_raw_photo(content: str | bytes) -> bool:
    """Whether a path or a file's bytes hold a camera's undeveloped sensor data."""
    with open_file(content) as file:
        head = file.read(HEAD_BYTES)
    named = isinstance(content, str) and content.lower().endswith(RAW_ENDINGS)
    return bool(_RAW_SIGNATURE.match(head)) or (named and head.startswith((b"II", b"MM")))


def wav_surplus(file: BinaryIO) -> float:
    """Seconds of sound that a WAV holds beyond what its header states; negative if it holds less."""
    end, position, byte_rate, long_size = file.seek(0, os.SEEK_END), 12, 0, None
    order: Literal["big", "little"] = "big" if _read_at(file, 0, 4) == b"RIFX" else "little"
    while len(chunk := _read_at(file, position, 24)) >= 8:
        name, size = chunk[:4], int.from_bytes(chunk[4:8], order)
        position += 8 + size + size % 2
        if name == b"fmt ":
            byte_rate = int.from_bytes(chunk[16:20], order)
        elif name == b"ds64":
            long_size = int.from_bytes(chunk[16:24], order)
        elif name == b"data" and byte_rate:
            if long_size is not None:
                position += long_size - size - size % 2
            elif not 0 < size % 2**31 < 2**31 - 2**16:  # What programs write when they cannot know the size.
                return 0.0
            after = _read_at(file, position, 8)
            fits = int.from_bytes(after[4:], order) <= end - position
            is_tag = after.startswith((b"ID3", b"APETAGEX")) or (fits and re.match(rb"[\w ]{4}", after))
            return 0.0 if is_tag else (end - position) / byte_rate
    return 0.0


def wav_chunk(file: BinaryIO, name: bytes) -> bytes:
    """The content of a WAV's small chunk of this name. Empty if it has none, or is no WAV."""
    position = 12
    for _ in range(_MOST_CHUNKS) if _read_at(file, 0, 4) == b"RIFF" else ():
        header = _read_at(file, position, 8)
        size = int.from_bytes(header[4:], "little")
        if len(header) < 8 or header[:4] == name:
            return file.read(min(size, _LONGEST_CHUNK))
        position += 8 + size + size % 2
    return b""


def ends_early(file: BinaryIO, demuxer: str) -> bool:
    """Whether a WAV, MP3 or Ogg file was cut short. Their demuxers just stop there."""
    end = file.seek(0, os.SEEK_END)
    if demuxer == "wav":
        return wav_surplus(file) < -GAP_SECONDS
    if demuxer == "mp3":  # Only an encoder's Xing header states the size.
        tag = _read_at(file, 0, 10)
        start = (
            10 + sum(byte << 7 * place for place, byte in enumerate(tag[:5:-1])) if tag[:3] == b"ID3" else 0
        )
        xing = re.search(rb"(?:Xing|Info)\0{3}[\3\7\x0b\x0f].{4}(.{4})", _read_at(file, start, 64), re.DOTALL)
        return xing is not None and int.from_bytes(xing[1]) > end + HEAD_BYTES
    if demuxer == "ogg":  # The last page must be whole, and flagged as the end of the stream.
        tail = _read_at(file, max(0, end - 2 * _LONGEST_OGG_PAGE), 2 * _LONGEST_OGG_PAGE)
        page = tail[tail.rfind(b"OggS\0") :]
        return len(page) < 27 or not page[5] & 4 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    return False


def _read_at(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(min(position, file.seek(0, os.SEEK_END)))
    return file.read(count)


def printable(name: str) -> str:
    r"""Spell the bytes of a file name that are not UTF-8 as \xNN, so that every output can hold it."""
    if name.isascii():
        return name
    try:
        return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    except UnicodeEncodeError:  # Windows allows half a surrogate pair in a name.
        return name.encode("utf-8", "backslashreplace").decode()
