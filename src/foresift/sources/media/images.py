"""Decode a picture to 8-bit RGB, upright, as a viewer shows it."""

from __future__ import annotations

import io
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin

from foresift.errors import ItemError
from foresift.sources.media.formats import HEAD_BYTES, Format, identify, is_raw_photo, open_file, refusal

MAX_JPEG_PIXELS = 250_000_000
"""A JPEG is decoded at down to an eighth of its width, so it may be larger than other pictures."""
MAX_PIXELS = 150_000_000

_UNSIGNED_FORMATS = ("PCX", "SGI", "DDS", "TGA")
"""Tried when no signature matches. Pillow's other plugins are left out: EPS would start Ghostscript."""

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_loading = threading.Lock()
_JPEG_MARKER = re.compile(rb"\xff([^\0\xd0-\xd7\xff])(..)?", re.DOTALL)
_BETWEEN_SCANS = b"\xc4\xda\xdb\xdd"
"""The markers of Huffman tables, a scan's header, quantisation tables and the restart interval."""


def decode_image(content: str | bytes | Image.Image | np.ndarray, size: int) -> Image.Image:
    """Decode a path, a file's bytes, a Pillow image or an array of pixels, or raise `ItemError`.

    A JPEG file is decoded at the smallest scale that leaves both sides at least `size` (0: in full). Nothing
    else is resized. A Pillow image that is already upright RGB is returned itself, and never changed.
    """
    with _as_item_error():
        if isinstance(content, str | bytes | os.PathLike):
            return _decode_file(content if isinstance(content, bytes) else os.fspath(content), size)
        if isinstance(content, np.ndarray):
            return _to_rgb(_from_array(content))
        if isinstance(content, Image.Image):
            return _decode_opened(content)
    raise ItemError(f"Expected a path, bytes, a Pillow image or an array, not {type(content).__name__}.")


def encode_jpeg(image: Image.Image, quality: int, **options: int) -> bytes:
    """The bytes of a JPEG file. `options` are Pillow's."""
    image.save(file := io.BytesIO(), "JPEG", quality=quality, **options)
    return file.getvalue()


def picture_size(content: str | bytes) -> tuple[int, int]:
    """The width and height of the upright picture, from its header. `ItemError` if that cannot be read."""
    with _as_item_error(), open_file(content) as file:
        image = open_image(file)
        return upright_size(image, _orientation(image))


def upright_size(image: Image.Image, orientation: int | None) -> tuple[int, int]:
    """The width and height of an opened picture with this EXIF orientation, as it is shown."""
    turned = image.format != "TIFF" and orientation in (5, 6, 7, 8)  # Pillow's TIFF reader turns it itself.
    return (image.height, image.width) if turned else image.size


def upright_box(path: str, box: Sequence[float], stated: tuple[float, float]) -> tuple[float, ...]:
    """Turn a box, in fractions of a picture that is stored on its side, as EXIF turns the picture."""
    x, y, width, height = box
    with _as_item_error(), open_file(path) as file:
        orientation = _orientation(open_image(file))
    if orientation not in (5, 6, 7, 8):
        raise ItemError(
            "The box is for a picture of {:g} x {:g}, and this one has been turned since.".format(*stated)
        )
    left = 1 - y - height if orientation in (6, 7) else y
    top = 1 - x - width if orientation in (7, 8) else x
    return left, top, height, width


def crop(image: Image.Image, box: Sequence[float], whole: tuple[int, int] | None = None) -> Image.Image:
    """Cut out (x, y, width, height), less what overhangs the edge. `ItemError` if most of it lies outside.

    If the image was reduced, `whole` is the size that it had, for which the box is given.
    """
    (x, y, width, height), (across, down) = box, whole or image.size
    named = f"The box (x {x:g}, y {y:g}, width {width:g}, height {height:g})"
    if not (np.isfinite(box).all() and width > 0 and height > 0):
        raise ItemError(f"{named} has no area.")
    left = max(x, 0)
    top = max(y, 0)
    right = min(x + width, across)
    bottom = min(y + height, down)
    if max(right - left, 0) * max(bottom - top, 0) < width * height / 2:
        raise ItemError(
            f"{named} lies outside the picture, which is {across} x {down}. "
            "Give pixels of the upright picture, from its top left corner."
        )
    left, right = (side * image.width / across for side in (left, right))
    top, bottom = (side * image.height / down for side in (top, bottom))
    left, top = min(round(left), image.width - 1), min(round(top), image.height - 1)
    return image.crop((left, top, max(round(right), left + 1), max(round(bottom), top + 1)))


@contextmanager
def _as_item_error() -> Iterator[None]:
    try:
        yield
    except ItemError:
        raise
    except Image.DecompressionBombError as error:
        raise ItemError(f"The image is over the limit of {MAX_PIXELS:,} pixels. Scale it down.") from error
    except MemoryError as error:
        raise ItemError("There is not enough memory to decode the image. Scale it down.") from error
    except Exception as error:  # Pillow's plugins raise many types on damaged files.
        detail = "its header cannot be read" if isinstance(error, Image.UnidentifiedImageError) else error
        raise ItemError(f"The image is damaged or cut short: {str(detail).strip().rstrip('.')}.") from error


def _decode_file(content: str | bytes, size: int) -> Image.Image:
    with open_file(content) as file:
        try:
            return _load(file, size)
        except Exception as error:
            if is_raw_photo(content):
                raise ItemError("This is a raw camera file. Develop it to JPEG or TIFF first.") from error
            is_jpeg = identify(content) == Format("image", "JPEG")
            if is_jpeg and isinstance(error, OSError) and (image := _load_unended_jpeg(file, size)):
                return image
            raise


def _load(file: BinaryIO, size: int) -> Image.Image:
    image = open_image(file)
    _check_size(image.size, MAX_JPEG_PIXELS if image.format == "JPEG" else MAX_PIXELS)
    if size > 0 and image.format == "JPEG":
        image.draft(None, (size, size))
    image.load()
    return _as_shown(image)


def _load_unended_jpeg(file: BinaryIO, size: int) -> Image.Image | None:
    """Decode a JPEG that lacks only its end marker, or give None.

    libjpeg reads ahead, so it needs bytes after the picture's data. Two different paddings are tried: if both
    give the same pixels, no pixel came from the padding, and the picture is whole.
    """
    file.seek(0)
    progressive = open_image(file).info.get("progressive")
    position = file.tell()  # The start of the first scan's data.
    file.seek(0)
    data = file.read()
    while (marker := _JPEG_MARKER.search(data, position)) and marker[1] in _BETWEEN_SCANS:
        position = marker.start() + 2 + int.from_bytes(marker[2] or b"")
    data = data[: marker.start()] if marker else data
    # Only a progressive JPEG needs the marker. With it, libjpeg would make up any rows that are missing.
    ending = b"\xff\xd9" if progressive else b""
    first, second = (_load(io.BytesIO(data + fill * 64 + ending), size) for fill in (b"\0", b"\xd6"))
    return first if first.tobytes() == second.tobytes() else None


def open_image(file: BinaryIO) -> Image.Image:
    """Read a picture's header, or raise `ItemError` if the file is no picture. No pixel is decoded."""
    head = file.read(HEAD_BYTES)
    file.seek(0)
    found = identify(head)
    if found is None:
        try:
            return Image.open(file, formats=_UNSIGNED_FORMATS)
        except Exception as error:
            raise ItemError(refusal(head, "an image")) from error
    if found.medium != "image":
        raise ItemError(refusal(head, "an image"))
    if found.reader == "JPEG":  # Directly: it is quicker, and Image.open would apply Pillow's pixel limit.
        return JpegImagePlugin.JpegImageFile(file)
    if found.reader == "HEIF":
        try:
            from pi_heif import HeifImageFile
        except ImportError as error:  # It has no wheel for Windows on ARM.
            raise ItemError(
                "This is a HEIC picture, and pi-heif, which reads them, is not installed. Save it as JPEG."
            ) from error
        return HeifImageFile(file)
    return Image.open(file, formats=(found.reader,))


def _decode_opened(image: Image.Image) -> Image.Image:
    if image.format == "EPS":
        raise ItemError("An EPS file needs an outside program to draw it. Save it as PNG.")
    _check_size(image.size, MAX_PIXELS)
    with _loading:  # A caller may pass one lazily opened image twice.
        image.load()
    return _as_shown(image)


def _check_size(size: tuple[int, int], limit: int) -> None:
    width, height = size
    if width * height == 0:
        raise ItemError(f"The image has no pixels: it is {width} x {height}.")
    if width * height > limit:
        raise ItemError(
            f"The image is {width} x {height}, over the limit of {limit:,} pixels. Scale it down."
        )


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture with damaged EXIF as it is stored.
        return 1


def _as_shown(image: Image.Image) -> Image.Image:
    turn = _UPRIGHT.get(_orientation(image))
    shown = _to_rgb(image)
    if turn is not None:
        shown = shown.transpose(turn)
        shown.info = {}  # Or decoding the result would turn it again.
    return shown


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _scale_grey(image)
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _apply_ink_profile(image)
    if image.has_transparency_data:
        layer = image.convert("LA") if image.mode == "La" else image
        layer = layer if layer.mode == "RGBA" else layer.convert("RGBA")
        paper = Image.new("RGB", image.size, "white")
        paper.paste(layer, mask=layer)
        return paper
    return image if image.mode == "RGB" else image.convert("RGB")


def _scale_grey(image: Image.Image) -> Image.Image:
    """Bring deep grey to 8 bits: by the range of its type, or by its own range where the type has none."""
    values = np.asarray(image)
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample)
    black, white = 0.0, 1.0 if image.mode == "F" else 4095.0 if bits == (12,) else 65535.0
    levels = values.astype(np.float32)
    if image.mode in ("I", "F"):
        finite = np.isfinite(levels)
        low = float(levels.min(where=finite, initial=np.inf))
        high = float(levels.max(where=finite, initial=-np.inf))
        if image.mode == "F" and low >= 0 and 2 < high <= 255:  # Pillow's own floats run to 255.
            white = 255.0
        elif (low < -0.1 * white or high > 1.1 * white) and high > low:
            black, white = low, high
        np.nan_to_num(levels, copy=False, nan=black, posinf=white, neginf=black)
    levels -= black
    levels *= 255 / (white - black)
    grey = np.rint(levels.clip(0, 255, out=levels), out=levels).astype(np.uint8)
    if isinstance(clear := image.info.get("transparency"), int):
        grey[values == clear] = 255
    return Image.fromarray(grey)


def _apply_ink_profile(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        shown = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
    except (OSError, ImageCms.PyCMSError):  # Viewers ignore a profile that does not fit.
        return image
    return shown or image


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if pixels.ndim != 2 and not (pixels.ndim == 3 and pixels.shape[2] in (3, 4)):
        raise ItemError(
            f"An array of pixels must be height x width, or height x width x 3 or 4, not {pixels.shape}."
        )
    _check_size((pixels.shape[1], pixels.shape[0]), MAX_PIXELS)
    return Image.fromarray(np.ascontiguousarray(_to_bytes(pixels)))


def _to_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2:
        return ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if pixels.dtype.kind not in "biuf":
        raise ItemError(f"Pixels must be uint8, uint16, or floats from 0 to 1, not {pixels.dtype}.")
    white = 255 if pixels.dtype.kind in "iu" else 1
    low, high = float(pixels.min()), float(pixels.max())
    if not (low >= -1e-3 and high <= white + 1e-3):
        raise ItemError(
            f"Pixels of type {pixels.dtype} must lie between 0 and {white}, but these run from {low:g} to "
            f"{high:g}. Scale them, or convert them to uint8."
        )
    return np.rint(pixels.astype(np.float32) * (255 / white)).astype(np.uint8)
