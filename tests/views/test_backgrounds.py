"""Which pictures serve as references for which. Tokens are made up, and carry their picture's number."""

import json
import tracemalloc

import numpy as np
import pytest

from foresift.sources.item import Item, Origin, Part
from foresift.sources.source import Arrival
from foresift.views.subject.backgrounds import Backgrounds
from foresift.views.subject.patches import WIDTH


def vector(item, moving=False):
    number = int(item.id)
    tokens = np.random.default_rng(number if moving else 0).normal(size=(256, WIDTH))
    tokens = np.rint(127 * tokens / np.linalg.norm(tokens, axis=1, keepdims=True)).astype(int)
    tokens[0, :2] = divmod(number, 100)
    return {
        "patches": np.r_[np.ones(256), (tokens + 128).reshape(-1, 3) @ [1, 2**8, 2**16]].astype(np.float32)
    }


def look(items):
    return [vector(item) for item in items]


def photos(groups):
    """One photo for each group, or a bad file for None."""
    return [
        Arrival(Item(str(number), "a.jpg", error=None if group else "bad", origin=Origin(group=group)))
        for number, group in enumerate(groups)
    ]


def references(arrival):
    return [100 * int(tokens[0, 0]) + int(tokens[0, 1]) for tokens in arrival.item.background]


def test_a_folder_looks_ahead_outside_the_burst_and_within_the_camera():
    looked = []
    groups = ["a"] * 450 + ["b"] * 30
    given = list(
        Backgrounds().attach(photos(groups), lambda some: look(looked.extend(some) or some), live=False)
    )
    assert [int(each.item.id) for each in given] == list(range(480))
    for number, each in enumerate(given):
        assert len(references(each)) >= 15
        assert all(
            4 < abs(other - number) < 260 and groups[other] == groups[number] for other in references(each)
        )
    assert len(looked) <= 450 / 8 + 24


def test_a_live_source_is_never_read_ahead():
    source = iter(photos(["a"] * 60))
    for number, each in enumerate(Backgrounds().attach(source, look, live=True)):
        assert source.__length_hint__() == 59 - number
        assert all(other < number - 4 for other in references(each))
        assert references(each) or number < 10


def test_a_videos_references_are_at_least_twenty_seconds_old():
    frames = [Arrival(Item("0", "a.mp4", Part(number / 2))) for number in range(300)]
    given = Backgrounds().attach(frames, lambda some: look([Item(str(int(some[0].time)))]), live=False)
    ages = [each.item.time - when for each in given for when in references(each)]
    assert len(ages) > 1000 and min(ages) > 20


def test_a_hand_held_camera_gives_no_background():
    given = Backgrounds().attach(
        photos(["a"] * 60), lambda some: [vector(each, True) for each in some], live=False
    )
    assert not any(each.item.background for each in given)


@pytest.mark.parametrize("live", [False, True])
def test_the_state_after_any_photo_resumes_to_the_same_references(live):
    arrivals = photos(["a"] * 90 + [None] + ["a"] * 140 + ["b", "c"] * 20 + ["a"] * 30)
    whole = Backgrounds()
    given = list(whole.attach(arrivals, look, live=live))
    for number, arrival in enumerate(given, 1):
        whole.passed(arrival)
        if number in (1, 91, 200, 201, 240, 280):
            resumed = Backgrounds()
            resumed.restore(json.loads(json.dumps(whole.state())))
            rest = resumed.attach(arrivals[number:], look, live=live)
            assert list(map(references, rest)) == list(map(references, given[number:]))


def test_what_came_before_a_sources_failure_is_passed_on():
    def failing():
        yield from photos(["a"] * 3)
        raise OSError("gone")

    given = Backgrounds().attach(failing(), look, live=False)
    assert [next(given).item.id for _ in range(3)] == ["0", "1", "2"]
    with pytest.raises(OSError, match="gone"):
        next(given)


def test_memory_and_checkpoint_stay_bounded_for_many_cameras(monkeypatch):
    monkeypatch.setattr("foresift.views.subject.backgrounds.Camera.is_fixed", lambda _: True)
    backgrounds, arrivals, one = (
        Backgrounds(),
        photos([str(1 + each) for each in range(1000)] * 12),
        vector(Item("0")),
    )
    tracemalloc.start()
    for arrival in backgrounds.attach(arrivals, lambda _: [one], live=True):
        backgrounds.passed(arrival)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert arrival.item.background and peak < 110e6
    assert len(json.dumps(backgrounds.state())) < 5e6
