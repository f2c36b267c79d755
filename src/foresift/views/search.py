"""Rank photos and the moments of videos by their likeness to some words, or to an example photo."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from foresift.errors import UsageError
from foresift.sources.item import Item
from foresift.views.backbones.backbone import unit_length
from foresift.views.store import Block
from foresift.views.words import embed_texts

MOMENT_SECONDS = 10.0
"""The frames of a video that are this near a better one are the same hit."""


@dataclass(frozen=True)
class Hit:
    """A photo, or a video at `time` seconds. `score` is a cosine, which only orders the hits of one search."""

    id: str
    score: float
    path: str | None = None
    time: float | None = None
    box: tuple[float, ...] | None = None

    def to_dict(self) -> dict[str, Any]:
        """The hit as `foresift search` prints it."""
        return {name: value for name, value in vars(self).items() if value is not None}


def text_query(text: str) -> np.ndarray:
    """The unit vector (768,) of some words: the mean of them alone and as a photo's caption."""
    if not text.strip():
        raise UsageError("The words to search for are empty. Say what the photos should show.")
    return unit_length(embed_texts([text, f"this is a photo of {text}."]).mean(axis=0))


def best_hits(blocks: Iterable[Block], query: np.ndarray, count: int) -> list[Hit]:
    """The `count` hits nearest to the `query`, best first. A video's frames must follow each other in one block."""
    scored = (
        pair for block in blocks for pair in _moments(block.items, np.einsum("ij,j->i", block.vectors, query))
    )
    best = heapq.nsmallest(count, scored, key=lambda pair: (-pair[1], pair[0].id, pair[0].time or 0))
    return [Hit(item.id, round(score, 6), item.path, item.time, item.part.box) for item, score in best]


def _moments(items: list[Item], scores: np.ndarray) -> Iterator[tuple[Item, float]]:
    """Give each photo with its score, and of each video the frames that have no better hit nearby."""
    pairs = zip(items, scores.tolist(), strict=True)
    for video, own in groupby(pairs, key=lambda pair: None if pair[0].time is None else pair[0].id):
        if video is None:
            yield from own
            continue
        frames = list(own)
        times, is_open = np.array([item.time for item, _ in frames]), np.ones(len(frames), bool)
        for place in sorted(range(len(frames)), key=lambda place: -frames[place][1]):
            if is_open[place]:
                is_open &= np.abs(times - times[place]) > MOMENT_SECONDS
                yield frames[place]
