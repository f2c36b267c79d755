import json
import shutil
import struct
import subprocess
from datetime import datetime
from pathlib import Path

import av
import guano
import numpy as np
import pytest
from labelled_data import photos, write
from PIL import Image
from sources.media import tone, write_wave

from foresift.sources.item import Item, Origin
from foresift.sources.media.metadata import parse_time, read_capture
from foresift.sources.origin import described

needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exiftool(*arguments):
    return subprocess.run(["exiftool", "-s3", *arguments], capture_output=True, text=True, check=True).stdout


def stated(path):
    """The time, and the hours by which it is ahead of UTC."""
    capture = read_capture(path)
    return str(capture.taken), capture.utc_offset and capture.utc_offset / 3600


def photo(path, tags, make=None):
    exif = Image.Exif()
    exif.endian, exif[0x8769] = "<", tags
    exif.update({0x010F: make} if make else {})
    photos(path, exif=exif)


def maker_note(*fields):
    note = bytearray(200)
    for place, content in fields:
        note[place : place + len(content)] = content
    return bytes(note)


SERIAL = "H500HJ01".encode("utf-16-le")
CLOCK = 9, 10, 21, 5, 5, 2024  # ExifTool's versions disagree on a HyperFire 2's day and month.


@needs_exiftool
@pytest.mark.parametrize(
    "fields",
    [
        [(0, b"\x01\xf1\x03\0"), (0x16, struct.pack("<6H", 9, 10, 21, 5, 1, 2024)), (0x2A, SERIAL)],
        [(0, b"\x01\xf1\x03\0"), (0x16, struct.pack(">6H", 9, 10, 21, 5, 1, 2024)), (0x2A, SERIAL)],
        [(0, b"RECONYXUF\0"), (0x3B, struct.pack("<5BH", 9, 10, 21, 1, 5, 2024)), (0x4B, b"H500HJ01")],
        [(0, b"RECONYXH2\0"), (0x3E, struct.pack("<6H", *CLOCK)), (0x7E, SERIAL)],
    ],
)
def test_a_reconyx_note_reads_as_in_exiftool(fields):
    photo("a.jpg", {0x927C: maker_note(*fields)})
    capture = read_capture("a.jpg")
    theirs = exiftool("-DateTimeOriginal", "-SerialNumber", "a.jpg").splitlines()
    assert [f"{capture.taken:%Y:%m:%d %H:%M:%S}", capture.camera] == theirs


def test_a_hyperfire_2_writes_the_month_before_the_day():
    photo(
        "a.jpg", {0x927C: maker_note((0, b"RECONYXH2\0"), (0x3E, struct.pack("<6H", 9, 43, 20, 4, 11, 2021)))}
    )
    assert read_capture("a.jpg").taken == datetime(2021, 4, 11, 20, 43, 9)


@needs_exiftool
@pytest.mark.parametrize(
    ("tags", "hours"),
    [
        (["-EXIF:DateTimeOriginal=2024:05:01 21:10:09", "-OffsetTimeOriginal=-07:00"], -7),
        (["-XMP-exif:DateTimeOriginal=2024:05:01 21:10:09+05:30"], 5.5),
        (["-EXIF:CreateDate=2024:05:01 21:10:09", "-EXIF:ModifyDate=2025:01:01 00:00:00"], None),
    ],
)
def test_a_photos_time_as_exiftool_writes_it(tags, hours):
    photos("20200101_000000.jpg")
    assert read_capture("20200101_000000.jpg").taken is None
    exiftool(*tags, "20200101_000000.jpg")
    assert stated("20200101_000000.jpg") == ("2024-05-01 21:10:09", hours)


@pytest.mark.parametrize(("listed", "expected"), [((21, 10), (21, 10, 9)), ((22, 10), (22, 10))])
def test_a_tables_time_holds_unless_it_only_lacks_the_seconds(listed, expected):
    photo("a.jpg", {0x9003: "2024:05:01 21:10:09"})
    item = Item("a", "a.jpg", origin=Origin(taken=datetime(2024, 5, 1, *listed)))
    assert described(item).origin.taken == datetime(2024, 5, 1, *expected)


def recording(path, name=b"junk", content=b""):
    sound = Path(write_wave(path, tone(0.1, 8000), 8000)).read_bytes()
    body = sound[8:] + name + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)
    Path(path).write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    return path


@pytest.mark.parametrize(
    ("zone", "hours"), [(" (UTC)", 0), (" (UTC-3:30)", -3.5), (" (UTC+10)", 10), ("", 0)]
)
def test_an_audiomoths_comment(zone, hours):
    text = f"Recorded at 04:30:00 01/05/2024{zone} by AudioMoth 24E1440360 at medium gain.".ljust(
        99, "\0"
    ).encode()
    recording("a.WAV", b"LIST", b"INFOICMT" + struct.pack("<I", 100) + text + b"\0")
    assert stated("a.WAV") == ("2024-05-01 04:30:00", hours)
    assert read_capture("a.WAV").camera == "AudioMoth 24E1440360"


def test_a_guano_chunk_as_its_own_library_writes_it():
    file = guano.GuanoFile(recording("20200101_000000.wav"))
    file["GUANO|Version"], file["Make"], file["Serial"] = "1.0", "Wildlife Acoustics", "S4U1"
    file["Timestamp"] = datetime.fromisoformat("2024-05-01T05:15:00.250-04:00")
    file.write(make_backup=False)
    assert stated(file.filename) == ("2024-05-01 05:15:00.250000", -4)
    assert read_capture(file.filename).camera == "Wildlife Acoustics S4U1"


@needs_exiftool
def test_a_broadcast_wavs_time_reads_as_in_exiftool():
    recording("a.wav", b"bext", (bytes(320) + b"2024-05-0104:30:00").ljust(602, b"\0"))
    assert f"{read_capture('a.wav').taken:%Y:%m:%d %H:%M:%S}\n" == exiftool("-DateTimeOriginal", "a.wav")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("20240501_043000T.WAV", ("2024-05-01 04:30:00", None)),
        ("S4A00123_0+1_20240501$043000.wav", ("2024-05-01 04:30:00", None)),
        ("2024-05-01_04-30-00.wav", ("2024-05-01 04:30:00", None)),
        ("20240501T043000+1000_REC.wav", ("2024-05-01 04:30:00", 10)),
        ("20241301_043000.wav", ("None", None)),
        ("1-20240501-0430001234.wav", ("None", None)),
    ],
)
def test_a_recorders_file_name(name, expected):
    assert stated(recording(name)) == expected


def clip(path, tags):
    with av.open(path, "w", options={"movflags": "use_metadata_tags"}) as container:
        container.metadata.update(tags)
        stream = container.add_stream("mpeg4", rate=1, width=16, height=16)
        for _ in range(30):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "tags", "expected"),
    [
        ("a.mp4", {"com.samsung.android.utc_offset": "-0700"}, ("2024-05-01 21:10:30", -7)),
        (
            "a.mov",
            {"com.apple.quicktime.creationdate": "2024-05-01T21:10:00-0700"},
            ("2024-05-01 21:10:00", -7),
        ),
        ("VID_20240501_211000.mp4", {"com.android.version": "9"}, ("2024-05-01 21:10:30", -7)),
        ("PXL_20240502_041000123.mp4", {"com.android.version": "14"}, ("2024-05-02 04:10:30", 0)),
        ("trap.mp4", {}, ("2024-05-02 04:10:30", None)),
    ],
)
def test_a_phones_clip_is_dated_in_local_time(name, tags, expected):
    assert stated(clip(name, {"creation_time": "2024-05-02T04:10:30Z", **tags})) == expected


def test_a_hybrid_cameras_clip_has_the_camera_of_its_still():
    photo("IMG_0009.JPG", {0x9003: "2024:05:01 21:10:00"}, make="Bushnell")
    assert read_capture(clip("IMG_0009.MP4", {})).taken == datetime(2024, 5, 1, 21, 10)
    later = read_capture(clip("IMG_0010.MP4", {}))
    assert (later.camera, later.taken) == ("Bushnell", None)
    assert read_capture(clip("IMG_0020.MP4", {})).camera is None


def test_takeouts_sidecar_gives_the_time_that_exif_lacks():
    photos("a(1).jpg", "a-edited(1).jpg")
    photo("b.jpg", {0x9003: "2020:01:01 00:00:00"})
    for name in ("a.jpg.supplemental-metadata(1).json", "b.jpg.json"):
        write(name, json.dumps({"photoTakenTime": {"timestamp": "1714558500"}}))
    assert stated("a(1).jpg") == stated("a-edited(1).jpg") == ("2024-05-01 10:15:00", 0)
    assert stated("b.jpg") == ("2020-01-01 00:00:00", None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 2024/5/1 9:10 PM", "2024-05-01 21:10:00"),
        ("2024-05-01T21:10:09Z", "2024-05-01 21:10:09+00:00"),
        ("01/05/2024 21:10", "None"),
    ],
)
def test_a_time_in_a_table_starts_with_its_year(text, expected):
    assert str(parse_time(text)) == expected
