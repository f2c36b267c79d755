"""What describes a pretrained network, and the view that runs one."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from foresift.errors import ForesiftError
from foresift.files import write_atomically
from foresift.sources.item import Picture
from foresift.sources.kinds import PICTURES, Kind
from foresift.views.backbones.weights import PublishedFile, Weights
from foresift.views.cache import cache_folder
from foresift.views.runtime import Network


@dataclass(frozen=True)
class Backbone:
    """A pretrained network for pictures. It sees the whole picture, squeezed to `size` x `size`."""

    name: str
    weights: PublishedFile
    size: int
    resampling: Image.Resampling
    build: Callable[[Weights, int], bytes]
    """From the weights and the size, an ONNX graph that takes one picture as (size, size, 3) bytes."""
    finish: Callable[[np.ndarray], np.ndarray]
    """From the graph's output, the view's vector."""
    price: float
    """Milliseconds for one picture on the reference core."""
    version: int = 1
    """Models store it. Other vectors need a new record, and this one stays for the models that use it."""
    revision: int = 1
    """Raised when the graph changes and the vectors do not, so that the old graph in the cache is passed over."""


class BackboneView:
    """Runs a backbone on one picture at a time, so that batch mates cannot change a vector."""

    kind: Kind = PICTURES
    standardize = False

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self.name = self.family = backbone.name
        self.size, self.price = backbone.size, backbone.price
        self.fingerprint = f"{backbone.name}/{backbone.version}"
        graph = self.fingerprint + f"r{backbone.revision}" * (backbone.revision > 1)
        self.network = Network(self.name, partial(cached_graph, graph, partial(_build, backbone)))

    def extract(self, batch: Sequence[Picture]) -> np.ndarray:
        return np.array([self.backbone.finish(picture.shared(self.output)) for picture in batch])

    def output(self, picture: Picture) -> np.ndarray:
        """Run the graph. Views that read one output share the run, by `picture.shared(view.output)`."""
        return self.network.run(picture.shared(_squarer(self.size, self.backbone.resampling)))


@cache
def _squarer(size: int, resampling: Image.Resampling) -> Callable[[Picture], np.ndarray]:
    """One function for each way to resize, so that networks that take the same square share it."""
    return lambda picture: np.asarray(picture.image.resize((size, size), resampling))


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Scale each vector, along the last axis, to length 1."""
    return vectors / np.sqrt(np.square(vectors).sum(axis=-1, keepdims=True))


def cached_graph(fingerprint: str, build: Callable[[], bytes]) -> Path | bytes:
    """Find a built graph in the cache, where its checksum ends its name, or build it and leave it there."""
    folder, stem = cache_folder() / "networks", fingerprint.replace(":", "-").replace("/", "-v")
    with contextlib.suppress(OSError):
        for path in folder.glob(f"{stem}.*.onnx"):
            if path.name == f"{stem}.{_checksum(path):08x}.onnx":
                return path
    graph = build()
    path = folder / f"{stem}.{zlib.crc32(graph):08x}.onnx"
    try:
        write_atomically(path, graph)
    except ForesiftError:  # With a read-only cache, each process builds its own.
        return graph
    return path


def _build(backbone: Backbone) -> bytes:
    return backbone.build(Weights(backbone.weights.fetch()), backbone.size)


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(2**20):
            checksum = zlib.crc32(piece, checksum)
    return checksum
