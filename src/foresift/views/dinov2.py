"""The neural view: DINOv2-small, on ONNX Runtime."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image

from foresift.errors import ForesiftError
from foresift.files import write_atomically
from foresift.sources.item import Picture
from foresift.sources.kinds import PICTURES, Kind
from foresift.views.cache import cache_folder
from foresift.views.runtime import Network

PRICES = {112: 22.0, 224: 95.0}
_VERSION = 1
_PATCH_WEIGHT = 0.6


class Dinov2View:
    """The class token and the mean patch token of the whole picture, squeezed to a square."""

    kind: Kind = PICTURES
    standardize = False

    def __init__(self, size: int) -> None:
        self.size = size
        self.name = self.family = f"dinov2:{size}"
        self.price = PRICES[size]
        self.fingerprint = f"{self.name}/{_VERSION}"
        self.network = Network(self.name, partial(_graph, size))

    def extract(self, batch: Sequence[Picture]) -> np.ndarray:
        return np.array([self._vector(picture) for picture in batch])

    def _vector(self, decoded: Picture) -> np.ndarray:
        square = decoded.image.resize((self.size, self.size), Image.Resampling.BICUBIC)
        tokens = self.network.run(np.asarray(square))
        tokens /= np.sqrt(np.square(tokens).sum(axis=1, keepdims=True))
        tokens[1] *= _PATCH_WEIGHT
        return tokens.ravel()


def _graph(size: int) -> bytes:
    """Read the built graph from the cache, where a checksum follows it, or build it and leave it there."""
    path = cache_folder() / "networks" / f"dinov2-{size}-{_VERSION}.graph"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if len(stored) > 4 and zlib.crc32(graph := stored[:-4]).to_bytes(4) == stored[-4:]:
            return graph

    from foresift.views.transformer import build_graph
    from foresift.views.weights import load_weights

    graph = build_graph(load_weights(), size, int8=True)
    with contextlib.suppress(ForesiftError):  # With a read-only cache, each process builds its own.
        write_atomically(path, graph + zlib.crc32(graph).to_bytes(4))
    return graph
