"""Which files make one sequence."""

import itertools
from datetime import datetime, timedelta

import numpy as np

from foresift.sources.item import Origin
from foresift.sources.sequences import (
    Capture,
    SequenceFinder,
    block_means,
    capture_order,
    number_sequences,
    photo_indices,
)

START = datetime(2024, 5, 1, 6, 30)


def at(second, length=0.0, thumbnail=None, **origin):
    return Capture(Origin(taken=START + timedelta(seconds=second), **origin), thumbnail, length)


def scene(seed, visitor=None):
    pixels = np.random.default_rng(seed).integers(0, 200, (12, 12), np.uint8).repeat(8, 0).repeat(8, 1)
    if visitor is not None:
        pixels[40:44, visitor] = 255
    return pixels


def test_a_gap_counts_from_the_end_of_every_clip_so_far():
    captures = [at(0), at(10), at(21, length=30), at(22), at(60), at(71)]
    assert list(number_sequences(captures)) == [0, 0, 1, 1, 1, 2]
    assert list(number_sequences(captures, gap=11)) == [0] * 6


def test_groups_cameras_and_stated_sequences_part_what_time_would_join():
    captures = [
        at(second, group=group, camera=camera) for second in (0, 1) for group, camera in ("nA", "nB", "sB")
    ]
    assert list(number_sequences(sorted(captures, key=capture_order))) == [0, 0, 1, 1, 2, 2]
    assert list(number_sequences([at(0, sequence="a"), at(900, sequence="a"), at(901, sequence="b")])) == [
        0,
        0,
        1,
    ]


def test_without_a_running_clock_the_scene_decides():
    pictures = scene(0), scene(0, 5), scene(1)
    assert list(number_sequences(Capture(Origin(), each) for each in pictures)) == [0, 0, 1]
    assert list(number_sequences(at(0, thumbnail=each) for each in pictures)) == [0, 0, 1]
    assert list(number_sequences([Capture(Origin()), Capture(Origin())])) == [0, 1]


def test_copies_take_no_place_and_a_frozen_camera_is_still_cut():
    finder = SequenceFinder(longest=2)
    captures = [Capture(Origin(), scene(0, visitor)) for visitor in (1, 1, 2, 2, *[3] * 9)]
    assert list(map(finder.place, captures)) == [0] * 4 + [1] * 8 + [2]
    assert photo_indices(captures[:4]) == [0, 0, 1, 1]
    assert photo_indices(at(second, thumbnail=scene(1)) for second in (0, 1)) == [0, 1]


def test_scenes_are_compared_as_by_plain_means():
    random, seen = np.random.default_rng(0), set()
    for contrast, noise in itertools.product((3, 4, 40), (1, 20, 34, 36, 38, 80)):
        first = random.normal(128, contrast, (96, 96))
        pair = np.array([first, first + random.normal(0, noise, first.shape)]).clip(0, 255).astype(np.uint8)
        halved = pair.reshape(2, 48, 2, 48, 2).mean(axis=(2, 4))
        detail = np.abs(np.diff(halved, axis=2)).max(axis=0) > 4
        same = detail.mean() > 0.02 and (np.abs(halved[0] - halved[1])[:, 1:] <= 12)[detail].mean() > 0.5
        assert Capture(Origin(), pair[0]).shows_scene_of(Capture(Origin(), pair[1])) == same
        assert np.array_equal(block_means(pair[0], 4), pair[0].reshape(24, 4, 24, 4).mean(axis=(1, 3)))
        seen.add(bool(same))
    assert seen == {True, False}
