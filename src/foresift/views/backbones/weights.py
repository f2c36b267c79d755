"""Find a publisher's file: under FORESIFT_WEIGHTS, on the disk from before, or by one announced download."""

from __future__ import annotations

import contextlib
import hashlib
import io
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from foresift.errors import ForesiftError
from foresift.files import replace_file, write_atomically
from foresift.locks import locked
from foresift.views.cache import cache_folder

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
        if not (named := os.environ.get("FORESIFT_WEIGHTS")):
            return self._find_or_download()
        if not self._is_at(path := self._find_in(Path(named))):
            raise ForesiftError(
                f"{path} is damaged, or is not the {self.name} of {self.repository}. Replace it."
            )
        return path

    def _is_at(self, path: Path) -> bool:
        """Hashing SigLIP 2 takes a second, so the cache folder notes the file that passed, until that changes."""
        if not path.is_file() or (status := path.stat()).st_size != self.size:
            return False
        note = cache_folder() / "checked" / self.sha256
        state = f"{status.st_dev} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
        with contextlib.suppress(OSError):
            if note.read_bytes() == state:
                return True
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                return False
        with contextlib.suppress(ForesiftError):
            write_atomically(note, state)
        return True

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
        from huggingface_hub import cached_assets_path, try_to_load_from_cache

        cached = try_to_load_from_cache(self.repository, self.name, revision=self.revision)
        if isinstance(cached, str) and self._is_at(Path(cached)):
            return Path(cached)
        try:
            path = cached_assets_path("foresift", self.repository, self.revision) / self.name
            if not self._is_at(path):
                with locked(Path(f"{path}.lock")):
                    if not self._is_at(path):  # Another process may have held the lock to download it.
                        self._download(path)
        except Exception as error:  # The hub raises its own errors and those of its HTTP library.
            raise ForesiftError(
                f"The {self.name} of {self.repository} could not be downloaded ({_cause(error)}). You can:\n"
                f"  - try again, and the download goes on from where it stopped;\n{self._ways_on()}"
            ) from error
        return path

    def _download(self, path: Path) -> None:
        """Complete a partial file, which outlives the process; `hf_hub_download` would start 1.5 GB again.

        The address, token, proxies, retries and progress bar are the hub's.
        """
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        url = hf_hub_url(self.repository, self.name, revision=self.revision)
        partial, spare = Path(f"{path}.part"), Path(f"{path}.new")
        done = partial.stat().st_size if partial.exists() else 0
        log.info(
            "Downloading the %s of %s (%s MB%s) from %s. This happens once.",
            self.name,
            self.repository,
            f"{self.size / 1e6:,.0f}",
            f", of which {done / 1e6:,.0f} are here already" if done else "",
            urlsplit(url).hostname,
        )
        # Asked first because it fails at once without a network, where the download retries for a while.
        get_hf_file_metadata(url, timeout=60)
        try:
            if self._complete(url, partial, path):
                return
            # What was there is wrong, or the server sends only whole files, or something else answered.
            if not (done and self._complete(url, spare if partial.exists() else partial, path)):
                raise ForesiftError("the server sent something else, perhaps a proxy's sign-in page")
            partial.unlink(missing_ok=True)
        finally:
            spare.unlink(missing_ok=True)

    def _complete(self, url: str, partial: Path, path: Path) -> bool:
        """Append the rest to `partial`, and rename it to `path` if its hash is right. Keep no wrong answer."""
        from huggingface_hub.file_download import http_get
        from huggingface_hub.utils import build_hf_headers

        with _AppendOnly(io.FileIO(partial, "a")) as file, contextlib.suppress(io.UnsupportedOperation):
            if (done := file.tell()) < self.size:
                http_get(
                    url, file, resume_size=done, headers=build_hf_headers(), displayed_filename=self.name
                )
        if self._is_at(partial):
            replace_file(partial, path)
            return True
        if partial.stat().st_size < self.size:
            os.truncate(partial, done)
        else:
            partial.unlink()
        return False

    def _ways_on(self) -> str:
        return (
            f"  - copy https://huggingface.co/{self.repository}/resolve/{self.revision}/{self.name} to "
            f"FOLDER/{self.repository.partition('/')[2]}/{self.name}, and set FORESIFT_WEIGHTS to FOLDER;\n"
            "  - train with --views light, which needs 110 MB of weights and not SigLIP 2's 1,500 MB;\n"
            "  - or train with --views classic, which needs none."
        )


class _AppendOnly(io.BufferedWriter):
    """The hub empties its file when a server answers a range with status 200, as a sign-in page does."""

    def truncate(self, size: int | None = None, /) -> int:
        raise io.UnsupportedOperation


def _cause(error: Exception) -> str:
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"status {status}" + "; if the server wants a token, set HF_TOKEN to a valid one" * (
            status in (401, 403)
        )
    if isinstance(error, ForesiftError):
        return str(error)
    return getattr(error, "strerror", None) or type(error).__name__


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
