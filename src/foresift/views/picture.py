"""A decoded picture, with the reductions that several views share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from PIL import Image

T = TypeVar("T")

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
IMAGENET_SPREAD = np.array([0.229, 0.224, 0.225], dtype=np.float32)
"""What networks expect to be taken from, and divided into, channels that run from 0 to 1."""


class Picture:
    """An upright RGB image. One thread uses it at a time."""

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        self._made: dict[Callable[[Picture], Any], Any] = {}

    def shared(self, make: Callable[[Picture], T]) -> T:
        """Give `make(self)`, computing it only once for this picture."""
        if make not in self._made:
            self._made[make] = make(self)
        return self._made[make]
