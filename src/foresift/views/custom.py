"""A user's own ONNX network as a view: `onnx:FILE`, then any options as `key=value`.

The options are part of the view's name and the graph is stored in the model, which then needs no other file.
"""

from __future__ import annotations

import hashlib
import logging
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from foresift.errors import ItemError, UsageError, suggest
from foresift.sources.item import Picture, Sound
from foresift.sources.kinds import PICTURES, SOUND, Kind
from foresift.sources.media.sound import decode_sound
from foresift.views.backbones.backbone import probe_picture
from foresift.views.feeder import DeviceTrial
from foresift.views.runtime import DeviceError, Network
from foresift.views.view import IMAGENET_MEAN, IMAGENET_SPREAD

log = logging.getLogger(__name__)

PREFIX = "onnx:"
MAX_BYTES = 1_500_000_000
MAX_FEATURES = 16_384
_DEFAULT_SIZE = 224
_DEFAULT_SECONDS = 5
"""The window of a sound network that takes any length. It bounds the memory that attention needs."""
_MS_PER_MEGABYTE = 1.5
"""About what common networks take for each megabyte of weights, at 224 px. `prices` can say better."""
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}

_Positive = Annotated[float, Field(gt=0)]
_Side = Annotated[int, Field(gt=0, le=4096)]


def _repeated(count: int, separator: str) -> BeforeValidator:
    """Read `count` values, or one that stands for all."""
    return BeforeValidator(lambda text: text.split(separator) if separator in text else [text] * count)


class Options(BaseModel):
    """What follows the file's name. Each description ends the error for a wrong value."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    size: Annotated[tuple[_Side, _Side], _repeated(2, "x")] | None = Field(
        None, description="a side of up to 4096 pixels, or width and height, as in size=256 or size=320x240"
    )
    mean: Annotated[tuple[float, float, float], _repeated(3, "/")] | None = Field(
        None, description="one number or three, for pixels from 0 to 1, as in mean=0.48/0.46/0.41"
    )
    spread: Annotated[tuple[_Positive, _Positive, _Positive], _repeated(3, "/")] | None = Field(
        None, description="one number above 0 or three, as in spread=0.27/0.26/0.28"
    )
    crop: float | None = Field(
        None,
        ge=0.1,
        le=1,
        description="the share of the shorter side to keep, from 0.1 to 1, as in crop=0.875",
    )
    output: str | None = None
    rate: int | None = Field(
        None, ge=1_000, le=500_000, description="samples a second, from 1000 to 500000, as in rate=48000"
    )
    seconds: float | None = Field(
        None, ge=0.01, le=600, description="the length of a window, from 0.01 to 600, as in seconds=3"
    )


def is_custom(name: str) -> bool:
    return name.lower().startswith(PREFIX)


def parse_name(name: str) -> tuple[str, Options]:
    """Split `onnx:my net.onnx size=256 crop=1` into the file's name and the options."""
    file, given = name[len(PREFIX) :].strip(), {}
    while not file.lower().endswith(".onnx") and (last := re.search(r"\s+(\w+)=(\S*)$", file)):
        file, given[last[1].lower()] = file[: last.start()], last[2]
    try:
        return file, Options.model_validate(given)
    except ValidationError as error:
        key, known = str(error.errors()[0]["loc"][0]), Options.model_fields
        if key not in known:
            raise UsageError(
                f"{name} has the unknown option {key!r}.{suggest(key, list(known))} "
                f"The options are: {', '.join(known)}."
            ) from error
        raise UsageError(f"{name}: {key} is {given[key]!r}. Give {known[key].description}.") from error


def custom_view(name: str, graph: bytes) -> CustomView:
    """Make the view of a graph that holds its weights. A stated `rate` makes it a view of sound."""
    options = parse_name(name)[1]
    return (_SoundView if options.rate else _PictureView)(name, graph, options)


def read_custom_view(name: str, folder: Path) -> CustomView:
    """Read the named network from `folder`, or else the current folder, and try it once."""
    file, options = parse_name(name)
    path = beside if (beside := folder / Path(file).expanduser()).exists() else Path(file)
    if not path.is_file():
        raise UsageError(f"The view {name} names the file {path}, which does not exist.")
    view = custom_view(name, _read_graph(path, options.output))
    try:
        view.try_out()
    except ItemError as error:
        raise UsageError(str(error)) from error
    return view


class CustomView(ABC):
    """Feeds one item at a time to the network's one input."""

    kind: Kind
    size: int
    price: float
    standardize = False
    _foreign: tuple[str, ...]
    """The options that are for the other kind of data."""

    def __init__(self, name: str, graph: bytes, options: Options) -> None:
        self.name = self.family = name
        self.options = options
        stated = options.model_dump(exclude_none=True)
        self.fingerprint = f"onnx/1/{hashlib.sha256(graph).hexdigest()}{stated or ''}"
        self.network = Network(
            name, partial(bytes, graph), lambda: DeviceTrial(graph, self._probe(), options.output)
        )
        if foreign := [key for key in stated if key in self._foreign]:
            raise UsageError(f"{name}: {foreign[0]} is no option for {self.kind.noun}. `rate` means sound.")
        inputs = self.network.session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _TYPES or not self._fit(inputs[0].shape):
            seen = ", ".join(f"{each.name} {each.type} {each.shape}" for each in inputs)
            raise UsageError(
                f"{name} takes {seen}. A view needs one input: for pictures, floats or bytes shaped "
                "(batch, 3, height, width) or (batch, height, width, 3); for sound, with rate=HZ after the "
                "file's name, floats shaped (batch, samples). If the network has several inputs, name the "
                "output that needs only one, as in output=image_embeds."
            )
        self._type = _TYPES[inputs[0].type]

    @abstractmethod
    def _fit(self, shape: list[int | str | None]) -> bool:
        """Settle the input's layout from its shape, in which an open axis is a name or None. False if none fits."""

    @abstractmethod
    def _vector(self, decoded: Any) -> np.ndarray: ...

    @abstractmethod
    def _probe(self) -> np.ndarray:
        """A made-up input, with which a GPU is checked."""

    @abstractmethod
    def try_out(self) -> None:
        """Run the network on a made-up item, so that one that cannot work fails before training."""

    def extract(self, batch: Sequence[Any]) -> np.ndarray:
        return np.array([self._vector(decoded) for decoded in batch])

    def _run(self, given: np.ndarray) -> np.ndarray:
        try:
            output = self.network.run(np.ascontiguousarray(given, self._type), self.options.output)
            return np.asarray(output, dtype=np.float32)
        except DeviceError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise ItemError(f"The network of {self.name} failed: {error}") from error

    def _checked(self, output: np.ndarray) -> np.ndarray:
        if not 0 < output.size <= MAX_FEATURES or not np.isfinite(output).all():
            raise ItemError(
                f"{self.name} must give 1 to {MAX_FEATURES:,} finite numbers; it gave {output.shape}."
            )
        return output.ravel()


class _PictureView(CustomView):
    kind = PICTURES
    _foreign = ("seconds",)

    def __init__(self, name: str, graph: bytes, options: Options) -> None:
        super().__init__(name, graph, options)
        if self._type is np.uint8 and (options.mean or options.spread):
            raise UsageError(f"{name} takes raw bytes, so mean and spread do not apply. Remove them.")
        if self._grey and any(len(set(each or [0])) > 1 for each in (options.mean, options.spread)):
            raise UsageError(f"{name} takes grey pictures. Give one number each for mean and spread.")
        mean, spread = ([0], [1]) if self._grey else (IMAGENET_MEAN, IMAGENET_SPREAD)
        self._mean = np.float32(options.mean or mean)[: len(mean)]  # type: ignore[arg-type,index]
        self._spread = np.float32(options.spread or spread)[: len(spread)]  # type: ignore[arg-type,index]
        self.size = math.ceil(max(self._sides) / (options.crop or 1))
        area = math.prod(self._sides) / _DEFAULT_SIZE**2
        self.price = round(1 + _MS_PER_MEGABYTE * len(graph) / 1e6 * area, 1)

    def _fit(self, shape: list[int | str | None]) -> bool:
        if len(shape) != 4:
            return False
        channels_last = shape[3] in (1, 3) or "channel" in str(shape[3]).lower()
        self._channels_first = shape[1] in (1, 3) or not (channels_last or isinstance(shape[1], int))
        if not (self._channels_first or channels_last):
            return False
        channels, height, width = shape[1:] if self._channels_first else (shape[3], *shape[1:3])
        self._grey = channels == 1
        wanted = self.options.size or (_DEFAULT_SIZE, _DEFAULT_SIZE)
        self._sides = (
            width if isinstance(width, int) else wanted[0],
            height if isinstance(height, int) else wanted[1],
        )
        if self.options.size and self._sides != wanted:
            raise UsageError(f"{self.name} takes only {width}x{height} pixels. Remove its size.")
        return True

    def try_out(self) -> None:
        self._vector(Picture(Image.linear_gradient("L").convert("RGB")))
        if self._type is not np.uint8 and not (self.options.mean and self.options.spread):
            log.info(
                "%s gets pictures of %dx%d with mean=%s spread=%s. If it was trained on others, as CLIP and "
                "SigLIP were, state them after the file's name.",
                self.name,
                *self._sides,
                *("/".join(f"{value:g}" for value in each) for each in (self._mean, self._spread)),
            )

    def _probe(self) -> np.ndarray:
        return np.ascontiguousarray(
            self._input(Picture(Image.fromarray(probe_picture(*self._sides)))), self._type
        )

    def _input(self, decoded: Picture) -> np.ndarray:
        image = decoded.image.resize(self._sides, Image.Resampling.BICUBIC, self._centre(decoded))
        pixels = np.atleast_3d(np.asarray(image.convert("L") if self._grey else image))
        if self._type is not np.uint8:
            pixels = (pixels / np.float32(255) - self._mean) / self._spread
        return (pixels.transpose(2, 0, 1) if self._channels_first else pixels)[None]

    def _vector(self, decoded: Picture) -> np.ndarray:
        output = self._run(self._input(decoded))
        if output.ndim == 4:
            output = output.mean(axis=(2, 3) if self._channels_first else (1, 2))
        elif output.ndim == 3 and output.size > MAX_FEATURES:
            output = output[:, 0]
        return self._checked(output)

    def _centre(self, picture: Picture) -> tuple[float, float, float, float] | None:
        """The box that `crop` keeps, which has the input's proportions. None for the whole picture."""
        if (crop := self.options.crop) is None:
            return None
        wider = picture.aspect * self._sides[1] / self._sides[0]
        width, height = picture.image.size
        left, top = width * (1 - crop * min(1, 1 / wider)) / 2, height * (1 - crop * min(1, wider)) / 2
        return left, top, width - left, height - top


class _SoundView(CustomView):
    """Covers a sound with evenly spaced windows of the network's length, and averages their outputs."""

    kind = SOUND
    _foreign = ("size", "mean", "spread", "crop")

    def __init__(self, name: str, graph: bytes, options: Options) -> None:
        assert options.rate
        self.size = options.rate
        super().__init__(name, graph, options)
        self.price = round(1 + _MS_PER_MEGABYTE * len(graph) / 1e6, 1)

    def _fit(self, shape: list[int | str | None]) -> bool:
        fixed = [side for side in shape if isinstance(side, int) and side > 1]
        if not 1 <= len(shape) <= 3 or len(fixed) > 1:
            return False
        axis = max(place for place, side in enumerate([None, *shape]) if side != 1) - 1
        self._shape = [-1 if place == axis else 1 for place in range(len(shape))]
        wanted = round((self.options.seconds or _DEFAULT_SECONDS) * self.size)
        self._length = fixed[0] if fixed else wanted
        if self.options.seconds and self._length != wanted:
            raise UsageError(f"{self.name} takes only {self._length:,} samples. Remove its seconds.")
        return axis >= 0

    def try_out(self) -> None:
        self._vector(Sound(np.sin(np.arange(self._length, dtype=np.float32)), self.size))

    def _probe(self) -> np.ndarray:
        return np.random.default_rng(0).normal(0, 0.1, self._length).astype(self._type).reshape(self._shape)

    def _vector(self, decoded: Sound) -> np.ndarray:
        samples = decoded.samples if decoded.rate == self.size else decode_sound(decoded, self.size).samples
        samples = np.pad(samples, (0, max(0, self._length - len(samples))))
        # A resampler's few extra samples earn no window.
        count = math.ceil(len(samples) / self._length - 0.01)
        outputs = []
        for start in np.linspace(0, len(samples) - self._length, count).round().astype(int):
            output = self._run(samples[start : start + self._length].reshape(self._shape))
            outputs.append(self._checked(output.mean(axis=tuple(range(output.ndim - 1)))))
        return np.mean(outputs, axis=0)


def _read_graph(path: Path, output: str | None) -> bytes:
    """Read a network with any weights that it keeps in other files. Of several inputs, keep what `output` needs."""
    import onnx
    from onnx.utils import Extractor

    try:
        room = _spend(MAX_BYTES, path.stat().st_size, path)
        model = onnx.load(path, format="protobuf", load_external_data=False)
        for tensor in _external_tensors(model):
            room = _inline(tensor, path, room)
        outputs = [each.name for each in model.graph.output]
        if output and output not in outputs:
            raise UsageError(
                f"{path} has no output {output!r}.{suggest(output, outputs)} Its outputs are: {', '.join(outputs)}."
            )
        pictures = [each.name for each in model.graph.input if len(each.type.tensor_type.shape.dim) == 4]
        if output and len(pictures) == 1 < len(model.graph.input):
            model = Extractor(model).extract_model(pictures, [output])
        return model.SerializeToString()
    except UsageError:
        raise
    except Exception as error:  # protobuf's errors, and those of onnx.
        raise UsageError(f"{path} is not an ONNX model that can be read: {error}") from error


def _external_tensors(message: Any) -> Iterator[Any]:
    """The tensors anywhere in a protobuf message whose data lies in another file."""
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:  # One message, or several.
                yield from _external_tensors(child)


def _inline(tensor: Any, path: Path, room: int) -> int:
    """Read a tensor's data into it. onnx's own reader refuses symbolic links, of which the hub's cache is made."""
    place = {entry.key: entry.value for entry in tensor.external_data}
    location = PureWindowsPath(place["location"])  # It knows both kinds of slash, and drives.
    if location.anchor or ".." in location.parts:
        raise UsageError(f"{path} keeps weights in {place['location']}, outside its folder. Export it again.")
    source, offset = path.parent.joinpath(*location.parts), int(place.get("offset", 0))
    length = int(place.get("length", 0)) or source.stat().st_size - offset
    room = _spend(room, length, path)
    with source.open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(max(length, 0))
    tensor.data_location = tensor.DEFAULT
    del tensor.external_data[:]
    return room


def _spend(room: int, size: int, path: Path) -> int:
    if size > room:
        raise UsageError(f"{path} with its weights is over {MAX_BYTES:,} bytes, the limit for a network.")
    return room - size
