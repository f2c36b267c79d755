"""Find a publisher's file: under FORESIFT_WEIGHTS, on the disk from before, or by one announced download."""

from __future__ import annotations

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foresift.errors import ForesiftError

log = logging.getLogger(__name__)

Layer = tuple[np.ndarray, np.ndarray]
"""A layer's weight and bias."""


@dataclass(frozen=True)
class PublishedFile:
    """One file of a repository on huggingface.co, pinned by its hash. `size` is in bytes."""

    repository: str
    revision: str
    sha256: str
    size: int
    name: str = "model.safetensors"

    def fetch(self) -> Path:
        """Give the path of a copy whose hash has been checked."""
        named = os.environ.get("FORESIFT_WEIGHTS")
        path = self._find_in(Path(named)) if named else self._find_or_download()
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                raise ForesiftError(
                    f"{path} is damaged, or is not the {self.name} of {self.repository}. Replace or delete it."
                )
        return path

    def _find_in(self, folder: Path) -> Path:
        """The publishers give their files the same name, so a file is known by its size."""
        ending = Path(self.name).suffix
        for path in (
            folder,
            *(each for depth in range(3) for each in folder.glob(f"{'*/' * depth}*{ending}")),
        ):
            if path.is_file() and path.stat().st_size == self.size:
                return path
        raise ForesiftError(
            f"FORESIFT_WEIGHTS is {folder}, which holds no whole {self.name} of {self.repository} "
            f"({self.size:,} bytes). You can:\n  - unset FORESIFT_WEIGHTS, to have it downloaded;\n{self._ways_on()}"
        )

    def _find_or_download(self) -> Path:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from filelock import FileLock
        from huggingface_hub import cached_assets_path, try_to_load_from_cache

        if isinstance(
            cached := try_to_load_from_cache(self.repository, self.name, revision=self.revision), str
        ):
            return Path(cached)
        try:
            path = cached_assets_path("foresift", self.repository, self.revision) / self.name
            if not path.exists():
                with FileLock(f"{path}.lock"):
                    if not path.exists():  # Another process may have held the lock to download it.
                        self._download(path)
        except Exception as error:  # The hub raises its own errors and those of its HTTP library.
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise ForesiftError(
                f"The {self.name} of {self.repository} could not be downloaded ({cause}). You can:\n"
                f"  - try again with a network, and the download goes on from where it stopped;\n{self._ways_on()}"
            ) from error
        return path

    def _download(self, path: Path) -> None:
        """Append to a partial file, which outlives the process. `hf_hub_download` would start again."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url
        from huggingface_hub.file_download import http_get

        url = hf_hub_url(self.repository, self.name, revision=self.revision)
        partial = path.with_name(f"{path.name}.part")
        with partial.open("ab") as file:
            done = file.tell()
            log.info(
                "Downloading the %s of %s (%s MB%s) from huggingface.co. This happens once.",
                self.name,
                self.repository,
                f"{self.size / 1e6:,.0f}",
                f", of which {done / 1e6:,.0f} are here already" if done else "",
            )
            # Asked first because it fails at once without a network, where the download retries for a while.
            get_hf_file_metadata(url, token=False, timeout=60)
            http_get(url, file, resume_size=done, expected_size=self.size, displayed_filename=self.repository)
        partial.replace(path)

    def _ways_on(self) -> str:
        return (
            f"  - copy https://huggingface.co/{self.repository}/resolve/{self.revision}/{self.name} to "
            f"FOLDER/{self.repository.partition('/')[2]}/{self.name}, and set FORESIFT_WEIGHTS to FOLDER;\n"
            "  - train with --views light, which needs 110 MB of weights and not SigLIP 2's 1,500 MB;\n"
            "  - or train with --views classic, which needs none."
        )


class Weights:
    """The tensors of a safetensors file whose names start with `prefix`. Each is read when it is asked for."""

    def __init__(self, path: Path, prefix: str = "") -> None:
        self._path, self._prefix = path, prefix

    def __getitem__(self, name: str) -> np.ndarray:
        from safetensors import safe_open

        with safe_open(self._path, "numpy") as file:  # Opened each time, so that no page stays mapped.
            return file.get_tensor(self._prefix + name)

    def under(self, prefix: str) -> Weights:
        return Weights(self._path, f"{self._prefix}{prefix}.")

    def layer(self, name: str) -> Layer:
        return self[f"{name}.weight"], self[f"{name}.bias"]

    def rows(self, name: str, numbers: list[int]) -> np.ndarray:
        """Read some rows of a matrix, and no others."""
        from safetensors import safe_open

        with safe_open(self._path, "numpy") as file:
            matrix = file.get_slice(self._prefix + name)
            return np.concatenate([matrix[number : number + 1] for number in numbers])
