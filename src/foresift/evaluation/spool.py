"""Vectors that wait in a temporary file, because each is needed only once or twice, and all would not fit in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import IO, Any

import numpy as np


class Spool(Sequence[np.ndarray]):
    """A list of float32 vectors of one length in `file`, which its caller closes. For one thread.

    A memory map would be simpler, but every page that it reads counts as the process's memory.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._bytes = file, 0
        self._starts: list[int] = []

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, row: Any) -> Any:
        self._file.seek(self._starts[row])
        return np.frombuffer(self._file.read(self._bytes), np.float32)

    def append(self, vector: np.ndarray) -> None:
        self._starts.append(self._file.seek(0, 2))
        self._bytes = self._file.write(vector.astype(np.float32).tobytes())

    def keep(self, rows: np.ndarray) -> None:
        """Forget all vectors but those at these places."""
        self._starts = [self._starts[row] for row in rows]
