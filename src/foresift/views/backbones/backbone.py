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
from foresift.views.feeder import DeviceTrial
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
    build_for_gpu: Callable[[Weights, int], bytes] | None = None
    """Where `build` will not do there: GPUs lack its int8 products."""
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
        fetch = for_gpu = partial(cached_graph, graph, partial(_build, backbone, backbone.build))
        if backbone.build_for_gpu:
            for_gpu = partial(cached_graph, f"{graph}-gpu", partial(_build, backbone, backbone.build_for_gpu))
        self.network = Network(
            self.name, fetch, lambda: DeviceTrial(for_gpu(), probe_picture(self.size, self.size))
        )

    def extract(self, batch: Sequence[Picture]) -> np.ndarray:
        return np.array([self.backbone.finish(output) for output in self.outputs(batch)])

    def outputs(self, batch: Sequence[Picture]) -> list[np.ndarray]:
        """Give the graph's output for each picture. A picture keeps it, so the views that read it share one run."""
        kept = [picture.shared(_outputs_by_view) for picture in batch]
        new = [row for row, own in enumerate(kept) if self.fingerprint not in own]
        square = _squarer(self.size, self.backbone.resampling)
        for row, output in zip(
            new, self.network.run_each([batch[row].shared(square) for row in new]), strict=True
        ):
            kept[row][self.fingerprint] = output
        return [own[self.fingerprint] for own in kept]


def _outputs_by_view(_: Picture) -> dict[str, np.ndarray]:
    return {}


def probe_picture(width: int, height: int) -> np.ndarray:
    """Blotches of colour with grain (height, width, 3), to check a device with. No two patches are alike."""
    rng = np.random.default_rng(0)
    blotches = Image.fromarray(rng.integers(0, 224, (8, 8, 3), np.uint8)).resize((width, height))
    return np.minimum(np.asarray(blotches), 223) + rng.integers(0, 32, (height, width, 3), np.uint8)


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


def _build(backbone: Backbone, build: Callable[[Weights, int], bytes]) -> bytes:
    return build(Weights(backbone.weights.fetch()), backbone.size)


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while piece := file.read(2**20):
            checksum = zlib.crc32(piece, checksum)
    return checksum
