"""Save chosen frames of a video, or windows of a long sound, as files that can be labelled one by one."""

from __future__ import annotations

import io
import wave
from collections.abc import Collection, Iterator
from itertools import chain, islice

import numpy as np
from PIL import Image

from foresift.model.model import Model
from foresift.sources.files import expand
from foresift.sources.item import SAMPLE_RATE, Item, Sound

ENDINGS = {"image": ".jpg", "sound": ".wav"}


def cut_excerpts(
    model: Model, entry: Item, times: Collection[float], fps: float
) -> Iterator[tuple[float, bytes | None]]:
    """Read a file again, at full size, and give each of these times with its excerpt as a file's bytes.

    A sound of just one window needs no excerpt, and gives None.
    """
    items = expand(entry, model.kind, fps=fps, window=model.window)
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
