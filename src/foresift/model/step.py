"""The ordered step: all that makes a verdict depend on the items before it.

Workers classify each batch on its own. Around them, in the items' order, the step gives each picture its camera's
background, steers the policy, spares them the frames that have not changed, and holds a photo's verdict back until its
sequence can be judged together.
`classify_in_order` drives it on threads, and the loop of `run` on an engine.
"""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from foresift.cores import ONE_BLAS_THREAD, usable_cores
from foresift.model.classifying import ActivePolicy, classify_features
from foresift.model.model import CoreModel
from foresift.model.pooling import LONGEST
from foresift.model.reuse import Reuse
from foresift.model.scorers import Views
from foresift.model.sequences import judge_together
from foresift.model.steering import Steering
from foresift.model.verdict import Verdict
from foresift.sources.decoders import with_signature
from foresift.sources.item import Item
from foresift.sources.sequences import Capture, SequenceFinder
from foresift.sources.source import Arrival
from foresift.views.cache import ViewCache
from foresift.views.features import Features
from foresift.views.subject.backgrounds import Backgrounds
from foresift.views.view import View

BATCHES_PER_WORKER = 3
"""In flight at once, so that a worker has its next batch while an earlier, slower one is awaited."""
PROMPT_SECONDS = 0.1
"""How long an item of a live iterator may wait for its batch to fill."""
_LEAST_BUDGET = 0.5
"""Presence needs a budget of this part of DINOv2's price. A camera's references then take up to a quarter of it."""

Submit = Callable[[Sequence[Item], ActivePolicy], Future[list[Verdict]]]
"""Starts to classify a batch."""


class Judged(NamedTuple):
    """An arrival, with its verdict if it has an item."""

    arrival: Arrival
    verdict: Verdict | None


@dataclass(eq=False)
class Track:
    """What carries over from one item of a source to the next.

    `sequence` holds the photos of the sequence under way, of which the first were `released` early, and `policy` is the
    one in force at the last. They are no part of the state: a resumed run reads them again. Pictures that are no
    files wait only if the track is `patient`, since a message or an upload must be answered at once.
    `backgrounds` is None where the pictures come from anyone, and so from no one camera.
    """

    submit: Submit = field(init=False)
    patient: bool = False
    reuse: Reuse = field(default_factory=Reuse)
    finder: SequenceFinder = field(default_factory=lambda: SequenceFinder(longest=LONGEST))
    sequence: list[Judged] = field(default_factory=list)
    released: int = 0
    policy: ActivePolicy | None = None
    backgrounds: Backgrounds | None = field(default_factory=Backgrounds)

    @property
    def holds(self) -> bool:
        """Whether some verdict waits for its sequence."""
        return len(self.sequence) > self.released

    def state(self) -> dict[str, Any]:
        return {"reuse": self.reuse.state(), "cameras": self.backgrounds.state() if self.backgrounds else []}

    def restore(self, state: dict[str, Any]) -> None:
        self.reuse.restore(state["reuse"])
        if self.backgrounds:
            self.backgrounds.restore(state["cameras"])


@dataclass(eq=False)
class Batch:
    """Up to `room` arrivals of one track, each with whether it reuses a verdict. The other `items` are classified.

    It is `hasty` if overload has lowered its `policy`.
    """

    track: Track
    room: int
    policy: ActivePolicy
    hasty: bool
    arrivals: list[tuple[Arrival, bool]] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)
    verdicts: Future[list[Verdict]] = field(init=False)

    @property
    def is_full(self) -> bool:
        return len(self.arrivals) >= self.room

    def add(self, arrival: Arrival) -> None:
        reused = self.track.reuse.can_skip(arrival, self.policy.version)
        self.arrivals.append((arrival, reused))
        if arrival.item is not None and not reused:
            self.items.append(
                arrival.item if arrival.item.snapshot is None else replace(arrival.item, snapshot=None)
            )


class OrderedStep:
    """A driver fills a batch from `open`, has the step `send` it, and has each one judged in the order of sending.

    The state of the step, which is that of `steering` and of each track, is whole whenever no track `holds` a verdict.
    """

    def __init__(self, model: CoreModel, steering: Steering) -> None:
        self.model, self.steering = model, steering
        self._ahead = 0  # The items that were sent and not yet judged.

    def abandon(self) -> None:
        """Forget the batches that were sent and not judged."""
        self._ahead = 0

    def with_backgrounds(self, track: Track, arrivals: Iterable[Arrival], *, live: bool) -> Iterable[Arrival]:
        """The arrivals as a driver must add them to batches. Reading them waits for workers, on any thread."""
        model, view = self.model, self.model.trained.presence_view
        if view is None or track.backgrounds is None:
            return arrivals
        if model.budget and model.budget < _LEAST_BUDGET * model.trained.prices[view.inputs[0].name]:
            return arrivals
        policy = ActivePolicy(model.policy, references=True)

        def look(items: Sequence[Item]) -> list[Views | None]:
            sent = [track.submit([item], policy) for item in items]
            traces = (each.result()[0].trace for each in sent)
            return [trace.views if trace else None for trace in traces]

        return track.backgrounds.attach(arrivals, look, live=live)

    def open(self, track: Track, most: int, lowered: int = 0) -> Batch | None:
        """An empty batch for up to `most` arrivals, or None if an earlier batch must be judged first."""
        sent = self.steering.count + self._ahead
        room = self.steering.room(sent, most)
        return Batch(track, room, *self.steering.policy(sent, lowered)) if room else None

    def send(self, batch: Batch) -> None:
        self._ahead += sum(arrival.item is not None for arrival, _ in batch.arrivals)
        if batch.items:
            batch.verdicts = batch.track.submit(batch.items, batch.policy)
        else:
            batch.verdicts = Future()
            batch.verdicts.set_result([])

    def judge(self, batch: Batch) -> Iterator[list[Judged]]:
        """Wait for a batch, and give what it makes final: single arrivals, and what ends a sequence."""
        track, fresh = batch.track, iter(batch.verdicts.result())
        for arrival, reused in batch.arrivals:
            verdict = None if arrival.item is None or reused else next(fresh)
            capture = verdict.trace.capture if verdict and verdict.trace else None
            capture = capture if arrival.path is not None or track.patient else None
            if not self._continues(track, capture) and track.sequence:
                yield self._ended(track)
            if reused:
                verdict = self._recalled(batch, arrival)
            else:
                track.reuse.remember(arrival, verdict)
            if capture is not None:
                track.sequence.append(Judged(arrival, verdict))
                track.policy = self.steering.own
            if verdict is not None:
                self.steering.observe(verdict, batch.hasty)
                self._ahead -= 1
            if capture is None:
                yield [Judged(arrival, verdict)]

    def release(self, track: Track) -> list[Judged]:
        """Give the photos that a track holds, judged by their sequence so far, which may go on."""
        if not track.holds or track.policy is None:
            return []
        arrivals, verdicts = zip(*track.sequence, strict=True)
        judged = list(map(Judged, arrivals, judge_together(self.model, track.policy.policy, verdicts)))
        released, track.released = track.released, len(judged)
        return judged[released:]

    def end_sequence(self, track: Track) -> list[Judged]:
        """Give the photos that a track holds, because no more will follow."""
        track.finder.end()
        return self._ended(track)

    def _ended(self, track: Track) -> list[Judged]:
        last = self.release(track)
        track.sequence, track.released = [], 0
        return last

    def _continues(self, track: Track, capture: Capture | None) -> bool:
        """Whether the next arrival is a photo of the track's sequence. A photo's first zone speaks for its others."""
        if capture is None:
            track.finder.end()
            return False
        last = track.sequence[-1].verdict if track.sequence else None
        if last and last.zone and last.origin == capture.origin:
            return True
        return track.finder.number == track.finder.place(capture)

    def _recalled(self, batch: Batch, arrival: Arrival) -> Verdict:
        """The verdict that a frame reuses. If that is an error, as from a crashed worker, it is classified itself."""
        assert arrival.item is not None
        if (verdict := batch.track.reuse.recall(arrival.item)) is None:
            (verdict,) = batch.track.submit([arrival.item], batch.policy).result()
            batch.track.reuse.mend(verdict)
        return verdict


def classify_in_order(model: CoreModel, items: Iterable[Item], **options: Any) -> Iterator[Verdict]:
    """Yield the verdict that `run` gives for each item, in order. The `options` are those of `judge_in_order`."""
    with closing(judge_in_order(model, items, **options)) as finals:
        yield from (verdict for final in finals for _, verdict in final if verdict)


def judge_in_order(
    model: CoreModel,
    items: Iterable[Item],
    *,
    explain: bool = False,
    audit: float = 0.0,
    keep: Sequence[View] = (),
    captures: bool = False,
    workers: int | None = None,
    cache: ViewCache | None = None,
    features: Callable[[Sequence[Item]], Features] | None = None,
    live: bool = False,
) -> Generator[list[Judged], None, None]:
    """Drive the step on threads of this process, and yield what it makes final.

    `audit`, `keep` and `captures` are as in `ActivePolicy`. `features` gives the views of a batch; by default they are
    computed, or read from `cache`. If the items come `live`, no verdict waits for an item that is slow to come.
    """
    workers, reading = workers or usable_cores(), replace(model.reading, reuse=True)
    step = OrderedStep(model, Steering(model, audit=audit, keep=tuple(keep), captures=captures))
    track, pool, sent = Track(patient=not live), ThreadPoolExecutor(workers), deque[Batch]()

    def classify(batch: Sequence[Item], policy: ActivePolicy) -> list[Verdict]:
        with ONE_BLAS_THREAD:
            views = features(batch) if features else Features(batch, reading, cache)
            return classify_features(model.trained, model.costs, policy, views, explain)

    def arrival_of(item: Item) -> Arrival:
        signature = with_signature(reading, item)[1]
        return Arrival(item, ends=item.time is None, signature=signature, path=item.path)

    track.submit = lambda batch, policy: pool.submit(classify, batch, policy)
    batch, due = None, math.inf
    arrivals = step.with_backgrounds(track, map(arrival_of, items), live=live)
    try:
        for arrival, pause in _with_pauses(arrivals) if live else ((each, 0.0) for each in arrivals):
            while batch is None and (batch := step.open(track, 2 * model.kind.batch)) is None:
                yield from step.judge(sent.popleft())
            if live and not batch.arrivals:
                due = time.monotonic() + PROMPT_SECONDS
            batch.add(arrival)
            size = step.steering.batch_size(workers, model.kind.batch)
            if batch.is_full or len(batch.items) >= size or pause or time.monotonic() > due:
                step.send(batch)
                sent.append(batch)
                batch = None
            if pause:
                wait([each.verdicts for each in sent], pause)
            while sent and (len(sent) > BATCHES_PER_WORKER * workers or sent[0].verdicts.done()):
                yield from step.judge(sent.popleft())
        if batch is not None:
            step.send(batch)
            sent.append(batch)
        while sent:
            yield from step.judge(sent.popleft())
        yield step.end_sequence(track)
    finally:
        pool.shutdown(cancel_futures=True)


def _with_pauses(items: Iterable[Arrival]) -> Iterator[tuple[Arrival, float]]:
    """Give each item with the seconds for which its source slept before it, or 0 if that was brief.

    The next may take as long, so the caller first waits that long for its verdicts. The first item gets a minute,
    as nothing is known yet. A reader thread would need no such guess, but an iterator may be tied to its thread.
    """
    began = time.monotonic() - time.thread_time() - 60
    for item in items:
        pause = time.monotonic() - time.thread_time() - began
        yield item, pause if pause > PROMPT_SECONDS else 0.0
        began = time.monotonic() - time.thread_time()
