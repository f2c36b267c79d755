"""The model file: safetensors, with one JSON document and a checksum over both in its metadata."""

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
from foresift.model.records import FORMAT, ModelParts, from_document, to_document

MAX_BYTES = 8_000_000_000
_KEY = "foresift"
_ARRAY = "/array"
"""The one key of an object that stands for an array. No concept can have this name."""
_DAMAGE = (safetensors.SafetensorError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


def model_digest(parts: ModelParts) -> str:
    return _digest(*_contents(parts))


def write_model(parts: ModelParts, path: str | os.PathLike[str]) -> None:
    document, arrays = _contents(parts)
    # One key only: safetensors writes several in no fixed order.
    envelope = json.dumps({"format": FORMAT, "sha256": _digest(document, arrays), "model": document})
    write_atomically(path, safetensors.numpy.save(arrays, {_KEY: envelope}))


def looks_like_model(path: str | os.PathLike[str]) -> bool:
    """Whether a file starts as a model does."""
    with Path(path).open("rb") as file:
        return f'{{"__metadata__":{{"{_KEY}"'.encode() in file.read(64)


def is_model(path: str | os.PathLike[str]) -> bool:
    """Whether a file is a whole model, as foresift wrote it."""
    try:
        read_model(path)
    except ForesiftError:
        return False
    return True


def read_model(path: str | os.PathLike[str]) -> tuple[ModelParts, str]:
    """Give a model's parts, and the checksum that its file holds."""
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
        text = header["__metadata__"][_KEY]
        envelope = json.loads(text)
        if envelope["format"] not in range(1, FORMAT + 1):
            raise ForesiftError(
                f"{path} has model format {envelope['format']!r:.20}, and this version of foresift reads "
                f"formats up to {FORMAT}. Upgrade foresift."
            )
        if _digest(envelope["model"], arrays) != envelope["sha256"]:
            raise ValueError("its checksum does not match")
        filled = json.loads(
            text, object_hook=lambda entry: arrays[entry[_ARRAY]] if _ARRAY in entry else entry
        )
        return from_document(filled["model"], arrays, envelope["format"]), envelope["sha256"]
    except _DAMAGE as error:
        raise ForesiftError(
            f"{path} is cut short or damaged ({error!s:.200}). Copy it again, or train again."
        ) from error


def _contents(parts: ModelParts) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The document, and its arrays. Equal arrays, such as the anchors that stages share, are stored once."""
    arrays: dict[str, np.ndarray] = {}
    names: dict[tuple[Any, ...], str] = {}

    def keep(array: np.ndarray) -> dict[str, str]:
        array = np.ascontiguousarray(array)
        name = names.setdefault(
            (array.dtype, array.shape, hashlib.sha256(array.reshape(-1).data).digest()), str(len(names))
        )
        arrays[name] = array
        return {_ARRAY: name}

    return json.loads(json.dumps(to_document(parts), default=keep)), arrays


def _digest(document: Any, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(document).encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].data)
    return digest.hexdigest()
