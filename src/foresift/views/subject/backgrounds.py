"""Choose each picture's references among the other pictures of its camera, as they go by in order.

It happens before any picture is classified, and depends on their order alone. So the workers can score presence like
any other view, and a clear blank can leave before the dear one.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foresift.sources.item import WHOLE, Item
from foresift.sources.source import Arrival
from foresift.views.subject.patches import WIDTH, PatchView, tokens_of
from foresift.views.subject.presence import FEWEST, shares_viewpoint

REFERENCES = 24
"""For each camera, which takes 0.3 MB. Half as many dropped a tenth fewer blanks, and twice as many no more."""
AHEAD = 200
"""Photos that are read ahead, undecoded, where they are all there already."""
_MOST_HELD = 10_000
_STRIDE = 8
"""Once a camera has its references, one photo in this many replaces the oldest."""
_BURST = 4
"""References within this many photos of a picture probably hold its subject, and are passed over."""
_SECONDS = 6.0
"""Of video, that count as one photo."""
_MOST_REFERENCES, _LEAST_EACH, _MOST_CAMERAS = 8192, 8, 1024
"""Many cameras on one source get fewer each, which keeps them all within 100 MB."""
_SAVED_CAMERAS = 32
"""The latest cameras, which the checkpoint holds. A source that must resume to the same bytes keeps no more."""

Look = Callable[[Sequence[Item]], Sequence[Mapping[str, np.ndarray] | None]]
"""Gives each item's vectors by name, among them that of `PatchView`; None if it is bad."""


@dataclass(frozen=True, eq=False)
class Camera:
    """What is known of the camera `name` after one of its pictures. Its `clock` counts photos.

    Each of the `references` is a reading of that clock and its tokens; the last was chosen at `sampled`. They also
    serve the next `left` photos, which have been read ahead. `alone` says that the source gives its cameras one
    after another. `frame` is the file and time of the picture, if it was a video's.
    """

    name: str
    clock: float = 0.0
    sampled: float = 0.0
    references: tuple[tuple[float, np.ndarray], ...] = ()
    fixed: bool = False
    left: int = 0
    alone: bool = False
    frame: tuple[str, float] | None = None

    def after(self, item: Item) -> Camera:
        step, frame = 1.0, None if item.time is None else (item.id, item.time)
        if frame:
            goes_on = self.frame is not None and self.frame[0] == frame[0] and self.frame[1] <= frame[1]
            step = (frame[1] - self.frame[1]) / _SECONDS if self.frame and goes_on else _BURST + 1
        return replace(self, clock=self.clock + step, left=max(self.left - 1, 0), frame=frame)

    def outside_burst(self, clock: float) -> tuple[np.ndarray, ...]:
        found = tuple(tokens for when, tokens in self.references if abs(when - clock) > _BURST)
        return found if len(found) >= FEWEST else ()

    def is_fixed(self) -> bool:
        """Whether any of some references shares its viewpoint with others. Those of a hand-held camera do not."""
        pairs = ((tokens, self.outside_burst(when)) for when, tokens in self.references[::-3])
        return any(others and shares_viewpoint(tokens, np.array(others)) for tokens, others in pairs)


def camera_of(item: Item | None) -> str | None:
    """What the pictures of one camera and zone have in common. None for a box or a bad item."""
    if item is None or item.error is not None or item.part.box:
        return None
    return "/".join(name or "" for name in (item.origin.group, item.origin.camera, item.part.zone_name))


class Backgrounds:
    """Gives the pictures of one source their `Item.background`.

    `attach` may run in its own thread. The state is that of the last arrival that was `passed`.
    """

    def __init__(self) -> None:
        self._most = _MOST_CAMERAS
        self._passed: dict[str, Camera] = {}

    def attach(self, arrivals: Iterable[Arrival], look: Look, *, live: bool) -> Iterator[Arrival]:
        """Pass the arrivals on in order. Unless they come `live`, a photo's references may lie ahead of it."""
        self._most, cameras = _MOST_CAMERAS if live else _SAVED_CAMERAS, dict(self._passed)
        for block in _blocks(arrivals, 1 if live else AHEAD, cameras):
            items = {row: each.item for row, each in enumerate(block) if each.item and camera_of(each.item)}
            if items and not _is_served(camera_of(block[0].item), cameras):
                rows = list(items)
                for place, views in self._sample(list(items.values()), cameras, look).items():
                    row = rows[place]
                    block[row] = block[row]._replace(item=replace(items[row], views=views))
            yield from (self._with_background(arrival, cameras) for arrival in block)

    def passed(self, arrival: Arrival) -> None:
        if arrival.camera is not None:
            self._remember(self._passed, arrival.camera)

    def state(self) -> list[dict[str, Any]]:
        def encoded(camera: Camera) -> dict[str, Any]:
            references = [
                (when, base64.b64encode(tokens.tobytes()).decode()) for when, tokens in camera.references
            ]
            return vars(camera) | {"references": references}

        return list(map(encoded, list(self._passed.values())[-_SAVED_CAMERAS:]))

    def restore(self, state: list[dict[str, Any]]) -> None:
        for saved in state:
            references = tuple(
                (when, np.frombuffer(base64.b64decode(text), np.int8).reshape(-1, WIDTH))
                for when, text in saved["references"]
            )
            frame = saved["frame"] and tuple(saved["frame"])
            self._passed[saved["name"]] = replace(Camera(**saved), references=references, frame=frame)

    def _sample(self, items: list[Item], cameras: dict[str, Camera], look: Look) -> dict[int, Any]:
        """Take new references from a block of one camera's pictures, evenly spread. Give their vectors by place."""
        name = camera_of(items[0]) or ""
        camera = cameras.get(name) or Camera(name)
        clocks = camera.after(items[0]).clock + np.arange(len(items))
        room = min(max(_MOST_REFERENCES // (len(cameras) + 1), _LEAST_EACH), REFERENCES)
        due = (clocks[-1] - camera.sampled) / (1 if len(camera.references) < room else _STRIDE)
        seen = {}
        if count := min(int(due), len(items), room):
            places = ((np.arange(count) + 0.5) * len(items) / count).astype(int).tolist()
            found = zip(places, look([items[place] for place in places]), strict=True)
            seen = {place: views for place, views in found if views}
            new = [(float(clocks[place]), tokens_of(views[PatchView.name])) for place, views in seen.items()]
            camera = replace(camera, sampled=float(clocks[-1]), references=(*camera.references, *new)[-room:])
            camera = replace(camera, fixed=camera.is_fixed())
        cameras[name] = replace(camera, left=len(items), alone=len(items) >= REFERENCES)
        return seen

    def _with_background(self, arrival: Arrival, cameras: dict[str, Camera]) -> Arrival:
        if arrival.item is None or (name := camera_of(arrival.item)) is None:
            return arrival
        self._remember(cameras, camera := cameras[name].after(arrival.item))
        background = camera.outside_burst(camera.clock) if camera.fixed else ()
        return arrival._replace(item=replace(arrival.item, background=background), camera=camera)

    def _remember(self, cameras: dict[str, Camera], camera: Camera) -> None:
        if camera.alone:
            cameras.clear()
        cameras.pop(camera.name, None)
        cameras[camera.name] = camera
        if len(cameras) > self._most:
            del cameras[next(iter(cameras))]


def _is_served(name: str | None, cameras: dict[str, Camera]) -> bool:
    """Whether a camera's next photo has its references already, as when a run resumes in the middle of a block."""
    return name in cameras and cameras[name].left > 0


def _blocks(arrivals: Iterable[Arrival], ahead: int, cameras: dict[str, Camera]) -> Iterator[list[Arrival]]:
    """Gather up to `ahead` consecutive photos of one camera, with any bad files among them. A frame comes alone."""
    block, own, photos = list[Arrival](), None, 0
    try:
        for arrival in arrivals:
            name, is_frame = camera_of(arrival.item), arrival.item is not None and arrival.item.part != WHOLE
            if block and (is_frame or name not in (None, own)):
                yield block
                block = []
            if not block:
                own, photos = name, 0
            block.append(arrival)
            photos += name is not None
            is_full = photos >= ahead or len(block) >= _MOST_HELD
            if is_full or is_frame or own is None or _is_served(own, cameras):
                yield block
                block = []
    except Exception:
        yield block  # What came before a source's failure still gets its verdict.
        raise
    yield block
