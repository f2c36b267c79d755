"""The model file: safetensors, with one JSON document and a checksum in its metadata.

Format 1 is the only one so far. A change to what is stored takes the next number, and a migration from each
number before it; tests/fixtures holds a model of each format.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from foresift.errors import ForesiftError
from foresift.files import write_atomically
from foresift.model.layout import flatten, rebuild
from foresift.model.model import Model

FORMAT = 1
MAX_BYTES = 8_000_000_000
_KEY = "foresift"


def model_digest(model: Model) -> str:
    return _digest(*_contents(model))


def write_model(model: Model, path: str | os.PathLike[str]) -> None:
    document, arrays = _contents(model)
    # One key only: safetensors writes several in no fixed order.
    envelope = json.dumps({"format": FORMAT, "sha256": _digest(document, arrays), "model": document})
    write_atomically(path, safetensors.numpy.save(arrays, {_KEY: envelope}))


def looks_like_model(path: str | os.PathLike[str]) -> bool:
    """Whether a file starts as a model does."""
    with Path(path).open("rb") as file:
        return f'{{"__metadata__":{{"{_KEY}"'.encode() in file.read(64)


def read_model(path: str | os.PathLike[str]) -> Model:
    if not Path(path).is_file():
        raise ForesiftError(f"There is no model file {path}. `foresift train` writes one.")
    if Path(path).stat().st_size > MAX_BYTES:
        raise ForesiftError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a model.")
    if not looks_like_model(path):
        raise ForesiftError(f"{path} is not a foresift model, or is cut short. `foresift train` writes one.")
    content = Path(path).read_bytes()
    try:
        arrays = safetensors.numpy.load(content)  # It checks each array's claimed size against the file.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        envelope = json.loads(header["__metadata__"][_KEY])
        if envelope["format"] != FORMAT:
            raise ForesiftError(
                f"{path} has model format {envelope['format']!r:.20}, and this version of foresift reads "
                f"format {FORMAT}. Upgrade foresift."
            )
        if _digest(envelope["model"], arrays) != envelope["sha256"]:
            raise ValueError("its checksum does not match")
        model = rebuild(envelope["model"], arrays)
    except (
        safetensors.SafetensorError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise ForesiftError(
            f"{path} is cut short or damaged ({error}). Copy it again, or train again."
        ) from error
    object.__setattr__(model, "stored_digest", envelope["sha256"])
    return model


def _contents(model: Model) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The document, and its arrays. Equal arrays, such as the anchors that stages share, are stored once."""
    arrays: dict[str, np.ndarray] = {}
    names: dict[tuple[Any, ...], str] = {}

    def keep(array: np.ndarray) -> str:
        array = np.ascontiguousarray(array)
        name = names.setdefault(
            (array.dtype, array.shape, hashlib.sha256(array.data).digest()), str(len(names))
        )
        arrays[name] = array
        return name

    return flatten(model, keep), arrays


def _digest(document: Any, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(document).encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].data)
    return digest.hexdigest()
