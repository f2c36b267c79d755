"""`foresift demo`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Context

from foresift.app import options
from foresift.outputs import Output

_MARK = ".foresift-demo"
_STEPS = (
    "train train -c project.yaml -o digits.sift",
    "eval digits.sift test --report report.html",
    "run digits.sift test -o verdicts.jsonl --overwrite --sort-into sorted",
    "export verdicts.jsonl --to table -o results.csv",
    "run digits.sift digits.mp4 --events",
)


def demo(
    context: Context,
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to put its files.")] = Path("foresift-demo"),
    overwrite: options.Overwrite = False,
) -> None:
    """Try the main commands on handwritten digits, with no download."""
    import contextlib
    import shlex

    from foresift.errors import UsageError

    made = (
        "train",
        "test",
        "project.yaml",
        "digits.mp4",
        "digits.sift",
        "report.html",
        "verdicts.jsonl",
        "sorted",
        "results.csv",
    )
    if not (overwrite or (folder / _MARK).exists()) and (
        taken := [name for name in made if (folder / name).exists()]
    ):
        raise UsageError(
            f"{folder} already holds {taken[0]}, which the demo would replace. Name another folder."
        )
    Output(folder / "project.yaml", overwrite, is_ours=lambda file: file.read_text("latin-1") == PROJECT)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    shown = write_demo_data(folder)
    print(f"Wrote handwritten digits, a project file and a video. The video shows: {', '.join(shown)}.")
    print(f"\n$ cd {shlex.quote(str(folder))}")
    with contextlib.chdir(folder):
        for step in _STEPS:
            print(f"\n$ foresift {step}", flush=True)
            words = step.split() + ["--overwrite"] * overwrite
            if status := context.find_root().command.main(words, standalone_mode=False):
                raise SystemExit(status)
    print(f"\nOpen {folder / 'report.html'} to see the report.")
    print("Your own photos need no labels, only one download of 1.6 GB:")
    print("  foresift train --concepts animal,person,empty --unlabelled photos/ -o m.sift")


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
    import av
    import numpy as np
    from PIL import Image
    from sklearn.datasets import load_digits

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
