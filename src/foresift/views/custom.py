"""A user's own ONNX network as a view. The graph is stored in the model, which then needs no other file."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from foresift.errors import ItemError, UsageError
from foresift.sources.item import Picture
from foresift.sources.kinds import PICTURES, Kind
from foresift.views.runtime import Network
from foresift.views.view import IMAGENET_MEAN, IMAGENET_SPREAD

MAX_BYTES = 1_500_000_000
MAX_FEATURES = 16_384
_DEFAULT_SIZE = 224
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}


class CustomView:
    """Feeds one picture at a time to the network's one input, and takes its first output."""

    kind: Kind = PICTURES
    standardize = False

    def __init__(self, name: str, graph: bytes) -> None:
        self.name = self.family = name
        self.fingerprint = f"onnx/1/{hashlib.sha256(graph).hexdigest()}"
        self.network = Network(name, partial(bytes, graph))
        inputs = self.network.session.get_inputs()
        shape = inputs[0].shape if len(inputs) == 1 else []
        self._channels_first = len(shape) == 4 and shape[1] in (1, 3)
        if (
            len(shape) != 4
            or inputs[0].type not in _TYPES
            or not (self._channels_first or shape[3] in (1, 3))
        ):
            seen = ", ".join(f"{each.type} {each.shape}" for each in inputs)
            raise UsageError(
                f"{name} takes {seen}. A view needs one input of floats or bytes, shaped "
                "(batch, 3, height, width) or (batch, height, width, 3)."
            )
        self._type = _TYPES[inputs[0].type]
        self._grey = shape[1 if self._channels_first else 3] == 1
        sides = shape[2:] if self._channels_first else shape[1:3]
        self._height, self._width = (side if isinstance(side, int) else _DEFAULT_SIZE for side in sides)
        self.size = max(self._height, self._width)
        # Common networks take about 1.5 ms per megabyte of weights at 224 px. `prices` can say better.
        self.price = round(1 + 1.5e-6 * len(graph) * self._height * self._width / _DEFAULT_SIZE**2, 1)

    @classmethod
    def from_file(cls, name: str, path: Path) -> CustomView:
        """Read a network, with any weights that it keeps in files beside it, and try it once."""
        import onnx

        if not path.is_file():
            raise UsageError(f"The view {name} names the file {path}, which does not exist.")
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a network.")
        try:
            graph = onnx.load(path, format="protobuf").SerializeToString()
        except Exception as error:  # protobuf's errors, and those of onnx's checker.
            raise UsageError(f"{path} is not an ONNX model that can be read: {error}") from error
        view = cls(name, graph)
        try:
            view.extract([Picture(Image.linear_gradient("L").convert("RGB"))])
        except ItemError as error:
            raise UsageError(str(error)) from error
        return view

    def extract(self, batch: Sequence[Picture]) -> np.ndarray:
        return np.array([self._vector(picture) for picture in batch])

    def _vector(self, decoded: Picture) -> np.ndarray:
        image = decoded.image.resize((self._width, self._height), Image.Resampling.BICUBIC)
        pixels = np.atleast_3d(np.asarray(image.convert("L") if self._grey else image))
        if self._type is not np.uint8:
            pixels = pixels / np.float32(255)
            pixels = pixels if self._grey else (pixels - IMAGENET_MEAN) / IMAGENET_SPREAD
        batch = (pixels.transpose(2, 0, 1) if self._channels_first else pixels)[None]
        try:
            output = np.asarray(self.network.run(np.ascontiguousarray(batch, self._type)), dtype=np.float32)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise ItemError(f"The network of {self.name} failed: {error}") from error
        if output.ndim == 4:
            output = output.mean(axis=(2, 3) if self._channels_first else (1, 2))
        elif output.ndim == 3 and output.size > MAX_FEATURES:
            output = output[:, 0]
        if not 0 < output.size <= MAX_FEATURES or not np.isfinite(output).all():
            raise ItemError(
                f"{self.name} must give 1 to {MAX_FEATURES:,} finite numbers; it gave {output.shape}."
            )
        return output.ravel()
