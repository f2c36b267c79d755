"""Write scikit-learn's bundled digits out as the files that a user would have: photos, a project and a video."""

from __future__ import annotations

from pathlib import Path

import av
import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
PROJECT = """\
concepts:
  round:
    closed: [zero, six, eight, nine]
    open: [two, three, five]
  straight: [one, four, seven]
costs:
  seven: {miss: 10}    # a missed seven is ten times as bad as any other mistake
views: [pixels, classic]
"""
_SIDE = 96
_FRAME_RATE = 10
_SHOWN = 12


def write_demo_data(folder: Path) -> list[str]:
    """Write train/, test/, project.yaml and digits.mp4. Give the digits that the video shows, two seconds each."""
    digits = load_digits()
    held_out = []
    for number, (ink, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        picture = Image.fromarray(np.rint(255 - ink * 255 / 16).astype(np.uint8))
        picture = picture.resize((_SIDE, _SIDE), Image.Resampling.NEAREST)
        part = "test" if number % 3 == 0 else "train"
        path = folder / part / NAMES[digit] / f"{number:04}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)
        if part == "test":
            held_out.append((NAMES[digit], picture))
    (folder / "project.yaml").write_text(PROJECT, encoding="utf-8")
    with av.open(str(folder / "digits.mp4"), "w") as video:
        stream = video.add_stream("mpeg4", rate=_FRAME_RATE, options={"qmin": "1", "qmax": "1"})
        stream.width = stream.height = _SIDE
        for _, picture in held_out[:_SHOWN]:
            for _ in range(2 * _FRAME_RATE):
                video.mux(stream.encode(av.VideoFrame.from_image(picture.convert("RGB"))))
        video.mux(stream.encode())
    return [name for name, _ in held_out[:_SHOWN]]
