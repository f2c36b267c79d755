"""Reuse of verdicts on still frames."""

import numpy as np
import pytest
from PIL import Image
from stream import rig

from foresift.model.reuse import Reuse
from foresift.sources.decoders import signature_of
from foresift.sources.item import Item, Part
from foresift.sources.media.video import read_video
from foresift.sources.source import Arrival
from foresift.stream.options import RunOptions
from foresift.stream.run import run


def meadow(noise, seed):
    coarse = np.random.default_rng(0).integers(90, 150, (24, 32, 3), dtype=np.uint8)
    scene = np.asarray(Image.fromarray(coarse).resize((640, 480), Image.Resampling.BICUBIC))
    return (scene + np.random.default_rng(seed).normal(0, noise, (480, 640, 1))).clip(0, 255).astype(np.uint8)


def classified(items):
    reuse = Reuse()
    return [
        n
        for n, item in enumerate(items)
        if not reuse.can_skip(Arrival(item, signature=signature_of(item.content)))
    ]


@pytest.mark.parametrize("size", [64, 224])
def test_a_small_animal_counts_as_a_change_and_noise_does_not(tmp_path, size):
    frames = [meadow(5, seed) for seed in range(12)]
    for frame in frames[6:]:
        frame[203:211, 316:324] -= 50  # Under a four-thousandth of the picture.
    video = rig.write_video(tmp_path / "v.mp4", frames, rate=2, g="4", crf="23")
    assert classified(read_video("v", str(video), fps=2, size=size)) == [0, 6]


def test_a_slow_change_adds_up():
    dusk = [Item("v", meadow(0, 0) - np.uint8(step), Part(step / 2)) for step in range(13)]
    assert classified(dusk) == [0, 3, 6, 9, 12]


def test_reuse_and_events_on_a_video(model, tmp_path):
    video = rig.write_video(tmp_path / "v.mp4", rig.scenes(["red", "blue", "red"], 10), rate=2)

    def output(name, **options):
        outcome = run(RunOptions(model, (str(video),), str(tmp_path / name), workers=1, **options))
        return rig.lines(tmp_path / name), outcome.tally.reused

    (with_reuse, reused), (without, none) = output("a.jsonl"), output("b.jsonl", reuse=False)
    assert (reused, none) == (27, 0)
    assert [(row["time"], row["labels"]) for row in with_reuse] == [
        (row["time"], row["labels"]) for row in without
    ]
    spans = [(row["label"], row["start"], row["end"]) for row in output("c.jsonl", events=True)[0]]
    assert spans == [("red", 0, 4.5), ("blue", 5, 9.5), ("red", 10, 14.5)]
