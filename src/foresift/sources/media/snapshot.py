"""A picture as a JPEG file to look at: large enough to know a face, and small enough to send."""

from __future__ import annotations

from typing import Any

from PIL import Image

from foresift.sources.media.images import decode_image, encode_jpeg

SNAPSHOT_SIDE = 720
"""The most pixels on a snapshot's smaller side."""


def as_snapshot(content: Any) -> bytes:
    """Encode whatever `decode_image` takes, or raise `ItemError`."""
    image = decode_image(content, SNAPSHOT_SIDE)
    if (scale := SNAPSHOT_SIDE / min(image.size)) < 1:
        image = image.resize((round(image.width * scale), round(image.height * scale)), Image.Resampling.BOX)
    return encode_jpeg(image, 85)
