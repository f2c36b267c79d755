import io
import os
import struct
import subprocess
import sys
import zlib

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sources.media import quarter_order, quarters, write_video

from foresift.errors import ItemError
from foresift.sources.media.images import decode_image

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
    image = decode_image(saved(STORED[orientation](quarters()), format, exif=exif), 0)
    assert image.size == (96, 64)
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
