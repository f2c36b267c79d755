"""Turn labelled stretches of recordings and videos into examples, and mix calls into the user's background."""

from __future__ import annotations

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np

from foresift.cores import map_on_threads
from foresift.errors import ForesiftError, ItemError, name_some
from foresift.progress import progress
from foresift.project.meaning import leaf_costs
from foresift.project.schema import Project
from foresift.sources.item import Example, Item, Part, Sound
from foresift.sources.kinds import SOUND, Reading, is_timed
from foresift.sources.layout import BACKGROUND
from foresift.training.data.augmentation import Copies
from foresift.training.data.dataset import Dataset
from foresift.training.data.rerecording import rerecord
from foresift.tree import Concept
from foresift.tree.taxonomy import fold
from foresift.views.cache import ViewCache
from foresift.views.features import Features
from foresift.views.view import View

log = logging.getLogger(__name__)

_SHORTEST_CLIP, _SHORTEST_WINDOW, _LONGEST_WINDOW = 0.25, 1.0, 30.0
"""Bounds on a window that is chosen for whole clips, or for spans. On NIPS4B's short calls, 1 s beat 0.5 s."""
_MEASURED_CLIPS = 500
_MOST_BACKGROUND = 20_000
"""Windows of background that are kept, unless the calls have more. It bounds the time spent on long recordings."""
_ENOUGH_RECORDINGS, _BLOCKS, _LEAST_BLOCK = 3, 10, 6
"""A label in fewer recordings could not be held out, so these are cut into blocks of some windows' length."""
_UNKNOWN: Concept = ("",)
"""Stands in for the label of a span that was marked but is not learned from, and so is no background."""

_MIXTURES_A_CALL, _MOST_MIXTURES = 8, 1_000
_LEVELS = (0.0, 20.0)
"""The range of decibels by which a call's loudest part lies above the background in a mixture."""
_LOUDEST_SHARE = 0.2
"""The share of a window over which a call's level is measured, and to which half the mixtures cut a clip."""
_POOL_SOUNDS, _POOL_SAMPLES = 200, 50_000_000
"""The most background that is held in memory to mix with."""


def prepare_spans(
    data: Dataset, project: Project, window: float | None = None, hop: float | None = None
) -> Dataset:
    """Choose the window and the hop that are not given, and cut any spans by them.

    A window is as long as the typical span, or else clip. Windows overlap by half where a model looks for calls
    in a background, so that every call lies mostly within one.
    """
    reading = data.reading
    if reading.kind is SOUND:
        spans = filter(_has_span, (_for_kind(example, reading) for example in data.examples))
        lengths = [end - start for start, end in map(_span, spans)]
        shortest = _SHORTEST_WINDOW if lengths else _SHORTEST_CLIP
        overlap = bool(lengths or _backgrounds(data, project))
        lengths = lengths or list(_durations(data.examples[:: len(data) // _MEASURED_CLIPS + 1]).values())
        chosen = round(float(np.clip(np.median(lengths or [reading.window]), shortest, _LONGEST_WINDOW)), 2)
        reading = replace(reading, window=chosen, hop=chosen / 2 if overlap else None)
    return cut_spans(replace(data, reading=reading.with_windows(window, hop)))


def cut_spans(data: Dataset, background: bool = True) -> Dataset:
    """Replace the spans of each recording by labelled windows, and those of a video by stretches of equal labels.

    With `background`, what no span covers gets that label. The items remain undecoded parts of their files.
    """
    reading, by_file = data.reading, defaultdict(list)
    given = [_for_kind(example, reading) for example in data.examples]
    if not any(map(_has_span, given)):
        return data
    for example in given:
        by_file[example.item.path].append(example)

    def is_cut(example: Example) -> bool:
        """Beside windows, a whole recording is cut too, or its length would give its label away."""
        return reading.kind is SOUND or _has_span(example)

    durations = _durations([own[0] for own in by_file.values() if any(map(is_cut, own))])
    _check_ends(given, durations)
    recordings, examples = Counter(label for own in by_file.values() for label in _labels(own)), []
    for path, own in by_file.items():
        examples += [each for each in own if path not in durations or not is_cut(each)]
        if spans := [each for each in own if is_cut(each) and _span(each)[0] < durations.get(path, 0)]:
            rare = any(recordings[label] < _ENOUGH_RECORDINGS for label in _labels(spans))
            examples += _cut_file(spans, durations[path], reading, background=background, in_blocks=rare)
    taxonomy = data.taxonomy
    if any(example.labels == (BACKGROUND,) for example in examples) and BACKGROUND[0] not in taxonomy.names:
        taxonomy = taxonomy.extended([BACKGROUND])
    return Dataset.of(_thinned(examples), taxonomy, reading)


def _cut_file(
    spans: list[Example], seconds: float, reading: Reading, *, background: bool, in_blocks: bool
) -> Iterator[Example]:
    """Give the windows or stretches of one file, which lasts `seconds`."""
    first = spans[0]
    cut, step = (_windows, reading.window) if reading.kind is SOUND else (_stretches, 1 / reading.fps)
    blocks = _blocks(spans, seconds, step) if in_blocks else []
    with_rest = background and not all(each.rest_unknown for each in spans)
    left_out = frozenset().union(*{each.marked for each in spans}) - {each.item.part for each in spans}
    unknown = (_for_kind(Example(Item("", part=part), (_UNKNOWN,), ""), reading) for part in left_out)
    for start, end, present in cut([*spans, *filter(_has_span, unknown)], seconds, reading):
        known = [each for each in present if _UNKNOWN not in each.labels]
        if known or (with_rest and not present):
            block = int(np.searchsorted(blocks, (start + end) / 2))
            yield _example(known, first, Part(start, end), f"{first.item.path}#{block}")


def _for_kind(example: Example, reading: Reading) -> Example:
    """A sound has no box, and in a video a span of no length is one frame."""
    part = example.item.part
    if reading.kind is SOUND and part.box:
        part = replace(part, box=None)
    elif reading.kind is not SOUND and part.end is not None and part.end == part.time:
        part = replace(part, end=None)
    else:
        return example
    return replace(example, item=replace(example.item, part=part))


def _has_span(example: Example) -> bool:
    """A single frame of a video, or a box, is an item as it stands."""
    part = example.item.part
    return part.time is not None and part.end is not None and part.box is None and part.end >= part.time


def _span(example: Example) -> tuple[float, float]:
    part = example.item.part
    return part.time or 0.0, math.inf if part.end is None else part.end


def _labels(examples: Sequence[Example]) -> set[Concept]:
    return {label for example in examples for label in example.labels}


def _durations(examples: Sequence[Example]) -> dict[str | None, float]:
    """The seconds of each video or sound, by path. A file that cannot be read is named when its views are computed."""
    from foresift.sources.media.containers import duration

    found: dict[str | None, float] = {}
    for example in examples:
        if (path := example.item.path) and is_timed(path):
            with suppress(ItemError):
                found[path] = duration(path)
    return {path: seconds for path, seconds in found.items() if seconds > 0}


def _check_ends(examples: Sequence[Example], durations: dict[str | None, float]) -> None:
    spans = [each for each in examples if _has_span(each) and each.item.path]
    late = [each for each in spans if _span(each)[0] >= durations.get(each.item.path, math.inf)]
    if len(late) > len(spans) / 2:
        first = late[0]
        raise ForesiftError(
            f"{first.place}: the span starts at {first.item.time:g} s, but {first.item.id} lasts "
            f"{durations[first.item.path]:.1f} s. Give start and end in seconds from the start of the file. "
            "If the columns mean something else, pass them over with --column ignore=NAME,NAME."
        )
    if late:
        log.warning(
            "Left out, as they start after the end of their file: %s.", name_some(e.place for e in late)
        )


def _blocks(spans: Sequence[Example], seconds: float, window: float) -> list[float]:
    """Times at which to cut a recording into blocks with equal numbers of spans. A cut avoids the spans if it can."""
    starts, ends = np.array(sorted(map(_span, spans))).clip(0, seconds).T
    between = (np.maximum.accumulate(ends)[:-1] + starts[1:]) / 2
    if len(between) >= _BLOCKS:
        times = np.quantile(between, np.arange(1, _BLOCKS) / _BLOCKS, method="nearest")
    else:
        even = np.arange(1, _BLOCKS) / _BLOCKS * seconds
        short = ends - starts < _LEAST_BLOCK * window
        inside = ((even[:, None] > starts - window) & (even[:, None] < ends + window) & short).any(axis=1)
        times = np.sort(np.r_[between, even[~inside]])
    cuts = [0.0]
    for time in times:
        if min(time - cuts[-1], seconds - time) >= _LEAST_BLOCK * window:
            cuts.append(float(time))
    return cuts[1:]


def _windows(
    spans: Sequence[Example], seconds: float, reading: Reading
) -> Iterator[tuple[float, float, list[Example]]]:
    """Give each window with the spans that it has: those that it holds over half of, or that fill over half of it.

    A window that holds only the edge of some other label's call is no fair example of anything, and is left out.
    """
    starts, ends = np.array([_span(each) for each in spans]).T
    ends = np.maximum(np.minimum(ends, seconds), starts + 1e-3)  # A point in time is a very short call.
    for start, end in reading.windows.spans(seconds):
        overlaps = np.minimum(ends, end) - np.maximum(starts, start)
        needed = np.minimum(ends - starts, end - start) / 2 + 1e-6
        present = [spans[row] for row in np.flatnonzero(overlaps > needed).tolist()]
        touched = [spans[row] for row in np.flatnonzero(overlaps > 1e-6).tolist()]
        if present or not _labels(touched) - {BACKGROUND}:
            yield start, end, present


def _stretches(
    spans: Sequence[Example], seconds: float, reading: Reading
) -> Iterator[tuple[float, float, list[Example]]]:
    """Cut a video wherever a span starts or ends. Gaps too short to hold a sampled frame are left out."""
    times = sorted({0.0, seconds, *(min(time, seconds) for each in spans for time in _span(each))})
    for start, end in pairwise(times):
        present = [each for each in spans if _span(each)[0] <= start < _span(each)[1]]
        if present:
            yield start, end, present
        elif (first := start and start + 0.5 / reading.fps) + 1 / reading.fps <= end:
            yield round(first, 3), end, []  # The frame at a span's very end may still show it.


def _example(present: Sequence[Example], any_span: Example, part: Part, block: str) -> Example:
    """The windows of one `block` stay in one fold, and those of one recording in one fold of the scenes."""
    first = present[0] if present else any_span
    labels = tuple(sorted(_labels(present) - {BACKGROUND})) or (BACKGROUND,)
    place = first.place if present else f"{first.item.id}, {part.time:g} to {part.end:g} s"
    item = replace(
        first.item, part=part, origin=first.item.origin._replace(sequence=first.item.sequence or block)
    )
    return Example(item, labels, place, first.group or first.item.path)


def _thinned(examples: list[Example]) -> list[Example]:
    """Keep an even sample of the background, in which each window stands for those left out around it."""
    rest = [row for row, example in enumerate(examples) if example.labels == (BACKGROUND,)]
    most = max(_MOST_BACKGROUND, len(examples) - len(rest))
    if len(rest) <= most:
        return examples
    log.info("Using %s of the %s windows of background.", f"{most:,}", f"{len(rest):,}")
    dropped = set(rest) - {rest[number * len(rest) // most] for number in range(most)}
    return [
        replace(example, stands_for=len(rest) / most) if example.labels == (BACKGROUND,) else example
        for row, example in enumerate(examples)
        if row not in dropped
    ]


def _backgrounds(data: Dataset, project: Project) -> set[Concept]:
    """The leaves that the project ignores, and one that is named background."""
    leaves = data.taxonomy.leaves
    wanted = leaf_costs(project, data.taxonomy, leaves).wanted
    return {
        leaf
        for leaf, is_wanted in zip(leaves, wanted, strict=True)
        if not is_wanted or fold(leaf[-1]) == BACKGROUND[0]
    }


def mix_calls(
    data: Dataset, views: Sequence[View], project: Project, seed: int, workers: int | None = None
) -> list[Copies]:
    """Make copies of calls with the background added at several levels, if the data has any.

    Each sounds as if from another recorder. Some backgrounds get the same treatment, so that being a mixture
    gives nothing away.
    """
    ignored = _backgrounds(data, project) if data.reading.kind is SOUND else set()
    is_background = np.array([ignored.issuperset(truth) for truth in data.truth])
    if not ignored or is_background.all() or not is_background.any():
        return []
    rng, length = np.random.default_rng(seed), round(data.reading.window * data.reading.windows.rate)
    calls, backgrounds = np.flatnonzero(~is_background), rng.permutation(np.flatnonzero(is_background))
    backgrounds = backgrounds[: max(1, min(_POOL_SOUNDS, _POOL_SAMPLES // length))]

    def samples_of(row: int) -> np.ndarray | None:
        try:
            samples = SOUND.decode(data.examples[row].item, data.reading).samples
        except ItemError:  # The file has gone since it was read.
            return None
        samples = _loudest(samples - samples.mean(), length)
        return samples.copy() if samples.any() else None

    pool = [samples for samples in map_on_threads(samples_of, backgrounds, workers) if samples is not None]
    count = min(_MOST_MIXTURES, _MIXTURES_A_CALL * len(calls))
    sizes = Counter(data.truth[row] for row in calls.tolist())
    chances = np.array([sizes[data.truth[row]] ** -0.5 for row in calls.tolist()])  # Rare concepts gain most.
    drawn = Counter(
        [*rng.choice(calls, count, p=chances / chances.sum()), *rng.choice(backgrounds, count // 4)]
    )

    def mixtures(row: int) -> tuple[list[int], dict[str, np.ndarray]]:
        own, call = np.random.default_rng([seed, row]), samples_of(row)
        is_clip = data.examples[row].item.time is None
        made = (
            [_mixture(call, pool, length, is_clip, own) for _ in range(drawn[row])]
            if call is not None
            else []
        )
        rate = data.reading.windows.rate
        items = [Item("", Sound(rerecord(samples, rate, own), rate)) for samples in made]
        good, features = Features(items, data.reading, cache).take(views)
        return [row] * len(good), features

    found = []
    with closing(ViewCache()) as cache, progress("Mixing", len(drawn)) as advance:
        for rows, features in map_on_threads(mixtures, sorted(drawn) if pool else [], workers):
            found += [(rows, features)] if rows else []
            advance(1)
    if not found:
        return []
    originals = np.concatenate([rows for rows, _ in found])
    features = {view.name: np.concatenate([each[view.name] for _, each in found]) for view in views}
    return [Copies(replace(data[originals], features=features), originals)]


def _mixture(
    call: np.ndarray, pool: Sequence[np.ndarray], length: int, is_clip: bool, rng: np.random.Generator
) -> np.ndarray:
    """A clip may repeat a call that a long recording has once, so half the time only its loudest part is used."""
    loudest = _loudest(call, max(1, round(_LOUDEST_SHARE * length)))
    if is_clip and rng.random() < 0.5:
        call = loudest
    mixture = np.resize(pool[int(rng.integers(len(pool)))], length)
    level = 10 ** (rng.uniform(*_LEVELS) / 20) * mixture.std() / (loudest.std() + 1e-20)
    start = rng.integers(length - len(call) + 1)
    mixture[start : start + len(call)] += np.float32(level) * call
    return mixture


def _loudest(samples: np.ndarray, length: int) -> np.ndarray:
    """The run of `length` samples with the most energy."""
    if len(samples) <= length:
        return samples
    energy = np.cumsum(np.square(samples), dtype=np.float64)
    start = int((energy[length:] - energy[:-length]).argmax()) + 1
    return samples[start : start + length]
