"""DINOv2's patches of a picture: how much attention each draws, and a short token of what it shows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import shake_128

import numpy as np

from foresift.sources.item import Picture
from foresift.sources.kinds import PICTURES
from foresift.views.backbones import dinov2
from foresift.views.backbones.backbone import BackboneView, unit_length

GRID = 16
"""Patches along each side of the picture."""
WIDTH = 48
"""Bytes in a token. On a camera trap, 32 told blanks from animals about as well as all 384 numbers did."""
LENGTH = 127
"""The length of a token, whose numbers are whole. So their products are exact, in any order of adding."""
_SHIFTS = np.array([0, 8, 16])


@dataclass(frozen=True, eq=False)
class PatchView:
    """It shares the run of `dinov2`. `attention_of` and `tokens_of` read its vector."""

    dinov2: BackboneView
    name = family = "patches"
    fingerprint = "patches/1"
    kind, standardize = PICTURES, False

    @property
    def inputs(self) -> tuple[BackboneView]:
        return (self.dinov2,)

    @property
    def size(self) -> int:
        return self.dinov2.size

    @property
    def price(self) -> float:
        return self.dinov2.price

    def extract(self, batch: Sequence[Picture]) -> np.ndarray:
        return np.array([_packed(output) for output in self.dinov2.outputs(batch)], np.float32)


def _packed(output: np.ndarray) -> np.ndarray:
    """The attention, then the tokens at three bytes to a number, which float32 holds exactly."""
    whole = np.rint(unit_length(dinov2.patch_tokens(output)) * 2**12)
    tokens = np.rint(LENGTH * unit_length(whole @ _projection())).astype(np.int32) + 128
    return np.r_[dinov2.attention(output), tokens.reshape(-1, 3) @ (1 << _SHIFTS)]


@cache
def _projection() -> np.ndarray:
    """Random signs (384, WIDTH), which roughly keep cosines. They come from a hash, which no NumPy can change."""
    bits = np.unpackbits(np.frombuffer(shake_128(b"patches").digest(384 * WIDTH // 8), np.uint8))
    return bits.reshape(384, WIDTH).astype(np.float32) * 2 - 1


def attention_of(vector: np.ndarray) -> np.ndarray:
    """The attention (GRID, GRID), summing to 1."""
    attention = vector[: GRID**2].reshape(GRID, GRID).astype(np.float64)
    return attention / attention.sum()


def tokens_of(vector: np.ndarray) -> np.ndarray:
    """The tokens (GRID * GRID, WIDTH) as int8, row after row."""
    levels = vector[GRID**2 :].astype(np.int32)[:, None] >> _SHIFTS & 255
    return (levels - 128).astype(np.int8).reshape(-1, WIDTH)


def smooth(values: np.ndarray) -> np.ndarray:
    """Blur a (GRID, GRID) map by the binomial kernel, so that one stray patch makes no peak."""
    wide = np.pad(values, 1, mode="edge")
    rows = (wide[:-2] + 2 * wide[1:-1] + wide[2:]) / 4
    return (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 4
