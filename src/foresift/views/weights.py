"""Find the DINOv2 weights: in a folder that the user names, in the hub's cache, or by one announced download."""

from __future__ import annotations

import hashlib
import logging
import os
from pathlib import Path

import numpy as np

from foresift.errors import ForesiftError

log = logging.getLogger(__name__)

REPOSITORY = "facebook/dinov2-small"
_FILE = "model.safetensors"
_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
_SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"


def load_weights() -> dict[str, np.ndarray]:
    """Read the publisher's weights, after checking their hash."""
    from safetensors.numpy import load

    path = _locate()
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != _SHA256:
        raise ForesiftError(
            f"{path} is damaged, or is not the {_FILE} of {REPOSITORY}. Replace or delete it."
        )
    return load(content)


def _locate() -> Path:
    if folder := os.environ.get("FORESIFT_WEIGHTS"):
        path = Path(folder) if Path(folder).is_file() else Path(folder, _FILE)
        if not path.is_file():
            raise ForesiftError(f"FORESIFT_WEIGHTS is {folder}, which holds no {_FILE} of {REPOSITORY}.")
        return path

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(REPOSITORY, _FILE, revision=_REVISION), str):
        return Path(cached)
    log.info("Downloading the weights of %s (88 MB) from huggingface.co. This happens once.", REPOSITORY)
    try:
        # Asked first because it fails at once without a network, where the download retries for half a minute.
        get_hf_file_metadata(hf_hub_url(REPOSITORY, _FILE, revision=_REVISION), token=False, timeout=60)
        return Path(hf_hub_download(REPOSITORY, _FILE, revision=_REVISION, token=False))
    except Exception as error:  # The hub raises its own errors and those of its HTTP library.
        raise ForesiftError(
            f"The weights of {REPOSITORY} could not be downloaded ({type(error).__name__}). Without a network, "
            f"either copy https://huggingface.co/{REPOSITORY}/resolve/main/{_FILE} into a folder and set "
            "FORESIFT_WEIGHTS to that folder, or train with --views classic, which needs no weights."
        ) from error
