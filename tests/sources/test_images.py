import io
import os
import struct
import subprocess
import sys
import zlib
from datetime import datetime
from unittest.mock import Mock

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from sources.media import quarter_order, quarters, write_video

from foresift.errors import ItemError
from foresift.model.pooling import THUMBNAIL
from foresift.sources import kinds
from foresift.sources.item import Item, Part
from foresift.sources.media.images import decode_image, picture_size
from foresift.sources.media.metadata import Capture, read_capture
from foresift.views.features import Features

pytestmark = pytest.mark.filterwarnings(r"ignore:::PIL\..*")

# How each EXIF orientation stores an upright picture, from the standard's table.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: a.swapaxes(0, 1)[::-1],
    7: lambda a: a.swapaxes(0, 1)[::-1, ::-1],
    8: lambda a: a.swapaxes(0, 1)[:, ::-1],
}


def saved(image, format, **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(STORED[orientation](quarters()), format, exif=exif)
    image = decode_image(content, 0)
    assert image.size == picture_size(content) == (96, 64)
    assert quarter_order(image) == [0, 1, 2, 3]
    assert quarter_order(decode_image(image, 0)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("mode", "format"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("LAB", "TIFF"), ("P", "GIF"), ("P", "PNG"), ("RGBA", "PNG")]
    + [("RGB", format) for format in ("BMP", "TGA", "PCX", "PPM", "JPEG2000", "QOI")],
)
def test_modes_and_formats_keep_their_colours(mode, format):
    image = decode_image(
        saved(Image.fromarray(quarters()).convert(mode, palette=Image.Palette.ADAPTIVE), format), 0
    )
    assert image.mode == "RGB"
    assert np.abs(np.asarray(image).astype(int) - quarters()).mean() < 12


@pytest.mark.parametrize(
    ("dtype", "white", "format"),
    [
        ("u2", 65535, "PNG"),
        ("u2", 65535, "TIFF"),
        ("u2", 65535, "PPM"),
        ("f4", 1, "TIFF"),
        ("i4", 2**24, "TIFF"),
    ],
)
def test_deep_grey_is_scaled(dtype, white, format):
    ramp = (np.arange(256)[None] / 255 * white).astype(dtype)
    assert np.asarray(decode_image(saved(ramp, format), 0))[0, :, 1].tolist() == list(range(256))


def box(kind, *parts):
    content = b"".join(parts)
    return struct.pack(">I", 8 + len(content)) + kind + content


def test_a_heic_is_read_and_turned(tmp_path):
    """No HEIC encoder is installed, so one HEVC frame is wrapped by hand, with a quarter turn to the left."""
    with av.open(write_video(tmp_path / "a.mp4", [0], "libx265", picture=lambda _: quarters())) as video:
        settings, frame = video.streams[0].codec_context.extradata, bytes(next(video.demux()))
    plain = bytes(4)
    start = box(b"ftyp", b"heic", plain, b"mif1heic") + box(b"mdat", frame)
    traits = box(b"hvcC", settings), box(b"ispe", plain, struct.pack(">II", 96, 64)), box(b"irot", b"\1")
    meta = box(
        b"meta",
        plain,
        box(b"hdlr", plain, plain, b"pict", bytes(13)),
        box(b"pitm", plain, b"\0\1"),
        box(
            b"iloc", plain, struct.pack(">BBHHHHII", 0x44, 0, 1, 1, 0, 1, len(start) - len(frame), len(frame))
        ),
        box(b"iinf", plain, b"\0\1", box(b"infe", b"\2\0\0\0\0\1\0\0hvc1\0")),
        box(b"iprp", box(b"ipco", *traits), box(b"ipma", plain, b"\0\0\0\1\0\1\3\x81\2\x83")),
    )
    image = decode_image(start + meta, 0)
    assert (image.size, quarter_order(image)) == ((64, 96), [1, 3, 0, 2])


def test_transparency_shows_white():
    half_red = np.array([[[255, 0, 0, 128], [0, 0, 0, 0]]], np.uint8)
    for content in (half_red, saved(half_red, "PNG")):
        assert np.asarray(decode_image(content, 0)).tolist() == [[[255, 127, 127], [255, 255, 255]]]
    assert (
        decode_image(saved(Image.new("P", (1, 1)), "GIF", transparency=0), 9).getpixel((0, 0)) == (255,) * 3
    )


def test_an_animation_gives_its_first_frame():
    first, second = Image.new("RGB", (4, 4), "red"), Image.new("RGB", (4, 4), "blue")
    content = saved(first, "GIF", save_all=True, append_images=[second])
    assert decode_image(content, 0).getpixel((0, 0)) == (255, 0, 0)


def test_a_jpeg_is_decoded_no_larger_than_needed():
    content = saved(quarters(1600, 1200), "JPEG")
    sizes = [decode_image(content, size).size for size in (0, 96, 224, 301, 5000)]
    assert sizes == [(1600, 1200), (200, 150), (400, 300), (800, 600), (1600, 1200)]


def test_arrays_of_each_type_agree():
    pixels = quarters()
    for array in (
        pixels,
        pixels.astype("u2") * 257,
        pixels / 255,
        pixels.astype(int),
        np.asfortranarray(pixels),
    ):
        assert np.array_equal(decode_image(array, 0), pixels)
    assert np.array_equal(decode_image(pixels[:, :, 0], 0), pixels[:, :, [0, 0, 0]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><html>Not found</html>", "web page"),
        (saved(quarters(640, 480), "JPEG")[:-1500], "cut short"),
        (saved(quarters(), "PNG")[:-60], "cut short"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (np.full((4, 4, 3), 200.0), "between 0 and 1"),
        (np.full((4, 4), np.nan), "between 0 and 1"),
        (np.zeros((3, 32, 32), np.uint8), "height x width"),
        (np.zeros((0, 5), np.uint8), "no pixels"),
        ("no such file.jpg", "There is no file"),
        (".", "a folder"),
        (7, "not int"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_an_item_error(content, message):
    with pytest.raises(ItemError, match=message):
        decode_image(content, 96)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(ItemError, match="a pipe"):
        decode_image(str(tmp_path / "a.jpg"), 96)


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    png = bytearray(saved(quarters(), "PNG"))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = bytearray(saved(quarters(), "JPEG"))
    start = jpeg.index(b"\xff\xc0") + 5
    jpeg[start : start + 4] = struct.pack(">HH", side + 3000, side + 3000)
    for content in (png, jpeg):
        with pytest.raises(ItemError, match="over the limit"):
            decode_image(bytes(content), 96)


SAMPLES = [saved(quarters(16, 16), format) for format in ("JPEG", "PNG", "GIF", "WEBP", "TIFF")]


@settings(max_examples=200)
@given(st.sampled_from(SAMPLES), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 31)), max_size=4))
def test_changed_bytes_give_a_picture_or_an_item_error(sample, changes):
    content = bytearray(sample)
    for place, value in changes:
        content[place % len(content)] = value
    try:
        assert decode_image(bytes(content), 8).mode == "RGB"
    except ItemError as error:
        assert str(error).endswith(".")


def test_reading_jpegs_loads_no_heavy_library(tmp_path):
    Image.fromarray(quarters()).save(tmp_path / "a.jpg")
    script = (
        "import sys; from foresift.sources.kinds import PICTURES, Reading\n"
        "reading = Reading(PICTURES, 9)\n"
        "print([PICTURES.decode(item, reading).image.mode for item in reading.items(sys.argv[1])],"
        "{'av', 'duckdb', 'python_calamine', 'pi_heif', 'charset_normalizer'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "['RGB'] set()\n"


def mottled(width=320, height=240):
    return (
        np.random.default_rng(0)
        .integers(0, 256, (height // 4, width // 4, 3), np.uint8)
        .repeat(4, 0)
        .repeat(4, 1)
    )


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
@pytest.mark.parametrize(
    "trailer", [b"", b"\0\0\x0b\0Motion_Clip\xff\x42" + bytes(range(256)) + b"SEFT"], ids=["bare", "trailer"]
)
def test_a_jpeg_needs_no_end_marker_but_all_of_its_data(options, trailer):
    whole = saved(mottled(), "JPEG", **options)
    for size in (0, 30):
        assert np.array_equal(decode_image(whole[:-2] + trailer, size), decode_image(whole, size))
    for length in range(len(whole) - 40, 1000, -997):
        with pytest.raises(ItemError, match="cut short"):
            decode_image(whole[:length] + trailer, 0)


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("a", b"\0\0\0\x18ftypcrx \0\0\0\1"),
        ("a", b"FUJIFILMCCD-RAW 0201"),
        ("a", b"IIRO\x08\0\0\0"),
        ("a", b"II*\0\x10\0\0\0CR\2\0"),
        ("a", b"II*\0\x08\0\0\0\1\0\x12\xc6\1\0\4\0\0\0\1\4\0\0"),
        ("a.NEF", b"MM\0*\0\0\0\x08"),
    ],
)
def test_a_raw_camera_file_is_called_that(tmp_path, name, head):
    (tmp_path / name).write_bytes(head + bytes(2000))
    with pytest.raises(ItemError, match="raw camera file"):
        decode_image(str(tmp_path / name), 96)


def test_the_host_program_keeps_pillows_warnings():
    script = (
        "import foresift.sources.media.images; from PIL import Image\n"
        "Image.MAX_IMAGE_PIXELS = 60; Image.new('L', (1, 1)).crop((0, 0, 10, 10))"
    )
    assert (
        "DecompressionBombWarning"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def test_boxes_are_cut_from_the_full_upright_picture_with_one_decode(monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = saved(STORED[6](mottled(1280, 960)), "JPEG", exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    boxes = [(1100, 30, 50, 40), (1300, 0, 10, 10), (-3.2, 900.4, 40, 64), (5, 5, 0, 9), (1270, 0, 99, 9)]
    spy = Mock(wraps=decode_image)
    monkeypatch.setattr(kinds, "decode_image", spy)
    decoded = kinds.Reading(kinds.PICTURES, 96).decode([Item("a", content, Part(box=box)) for box in boxes])
    assert spy.call_count == 1
    assert np.array_equal(decoded[0].image, upright[30:70, 1100:1150])
    assert np.array_equal(decoded[2].image, upright[900:, :37])
    assert "outside the picture, which is 1280 x 960" in str(decoded[1])
    assert "no area" in str(decoded[3])
    assert "outside" in str(decoded[4])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_the_camera_and_time_come_from_exif(format):
    exif = Image.Exif()
    exif.update({0x010F: "Reconyx ", 0x0110: "HF2\0\0"})
    exif.get_ifd(0x8769).update({0xA431: "77", 0x9003: "2024:05:06 07:08:09", 0x9291: "25"})
    content = saved(quarters(), format, exif=exif)
    assert read_capture(content) == Capture(
        "Reconyx HF2 77", datetime(2024, 5, 6, 7, 8, 9, 250_000), (96, 64)
    )
    exif.get_ifd(0x8769)[0x9003] = "0000:00:00 00:00:00"
    assert read_capture(saved(quarters(), format, exif=exif)) == Capture("Reconyx HF2 77", size=(96, 64))
    assert read_capture(content[:30]) == read_capture("no such file") == Capture()


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_box_is_cut_from_a_reduced_jpeg(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    content = saved(quarters(1603, 1201), "JPEG", exif=exif)
    large, small = (Item("", content, Part(box=(500, 500, side, side))) for side in (400, 50))
    reading = kinds.Reading(kinds.PICTURES, size=50)
    reduced, exact = (picture.image for picture in reading.decode([large, small]))
    assert (reduced.size, exact.size) == ((50, 50), (50, 50))
    expected = decode_image(content, 0).crop((500, 500, 900, 900)).reduce(8)
    assert np.abs(np.asarray(reduced, int) - np.asarray(expected)).mean() < 6


def test_small_and_detailed_boxes_share_one_decoding_and_keep_their_own_pixels(tmp_path, monkeypatch):
    path = str(tmp_path / "a.jpg")
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (600, 800, 3), np.uint8)).save(path)
    items = [Item(path, path, Part(box=box)) for box in ((0, 0, 200, 200), (50, 50, 500, 500))]
    reading, decodings = kinds.Reading(kinds.PICTURES, 128, detail=448), []
    alone = [Features([item], reading).take([THUMBNAIL])[1][THUMBNAIL.name] for item in items]
    monkeypatch.setattr(kinds, "decode_image", lambda *given: decodings.append(given) or decode_image(*given))
    assert np.array_equal(Features(items, reading).take([THUMBNAIL])[1][THUMBNAIL.name], np.vstack(alone))
    assert decodings == [(path, 0)]
