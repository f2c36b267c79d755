"""The one rule for a command's output: it replaces only what foresift wrote and nobody has changed since.

A CSV file or a clip has no place for a checksum of its own. So each file's hash is noted in a hidden file of
receipts, in the folder that holds the output. Where that is lost, the file counts as someone else's.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from foresift.errors import UsageError
from foresift.files import replacing

RECEIPTS = ".foresift-written"


class Output:
    """A file that a command is to write, or a `folder` of such files. Making it refuses what can be refused early.

    `overwrite` lifts the rule, but never for the command's own `inputs`. `is_ours` tells an unchanged file of
    foresift's by its content, in place of receipts.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        overwrite: bool = False,
        *,
        folder: bool = False,
        inputs: Iterable[str | os.PathLike[str] | None] = (),
        is_ours: Callable[[Path], bool] | None = None,
    ) -> None:
        self.path, self._overwrite, self._is_ours = Path(path), overwrite, is_ours
        self._inputs = [each for each in inputs if each is not None and os.path.isfile(each)]
        self._receipts = self.path.resolve().parent / RECEIPTS
        if folder and self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{path} is a file, and this output is a folder of files. Give a folder.")
        above = self.path.absolute() if folder else self.path.absolute().parent
        home = next(each for each in (above, *above.parents) if each.exists())
        if not (home.is_dir() and os.access(home, os.W_OK)):
            raise UsageError(f"Cannot write {path}: {home} is not a folder that you can write to.")
        if not folder:
            self.check()

    def beside(self, path: Path) -> Output:
        """A second file of the same command."""
        return Output(path, self._overwrite, inputs=self._inputs)

    def spare(self, path: str | os.PathLike[str]) -> None:
        """Add to the `inputs` a file that the work has led to."""
        self._inputs.append(path)

    def check(self, name: str = "") -> None:
        """Raise `UsageError` unless the file, or the one of this `name` in the folder, may be written."""
        file = self.path / name
        if file.is_dir():
            raise UsageError(f"{file} is a folder. Give the name of a file to write.")
        if not file.is_file():
            return
        if any(map(file.samefile, self._inputs)):
            raise UsageError(f"The output {file} is an input of this command. Choose another name.")
        if self._overwrite or not file.stat().st_size:
            return
        if not (self._is_ours(file) if self._is_ours else self._receipt(file, name) in self._noted):
            raise UsageError(
                f"{file} exists and may hold someone's work, so it is not replaced. Choose another name, or give "
                "--overwrite."
            )

    @contextlib.contextmanager
    def writing(self, name: str = "") -> Iterator[Path]:
        """Give an empty file to fill, which then takes the place of the output, or of `name` in the folder."""
        self.check(name)
        with replacing(self.path / name) as temporary:
            yield temporary
            self.check(name)  # Someone may have saved it meanwhile.
            if self._is_ours is None and (receipt := self._receipt(temporary, name)) not in self._noted:
                self._noted.add(receipt)
                with contextlib.suppress(OSError), self._receipts.open("a") as receipts:
                    receipts.write(f"{receipt}\n")

    def write(self, content: bytes, name: str = "") -> None:
        with self.writing(name) as temporary:
            temporary.write_bytes(content)

    @cached_property
    def _noted(self) -> set[str]:
        try:
            return set(self._receipts.read_text(errors="replace").split())
        except OSError:
            return set()

    def _receipt(self, content: Path, name: str) -> str:
        """It covers the file's name too, so a copy that someone keeps under another name is theirs."""
        digest = hashlib.sha256(os.fsencode(Path(self.path.resolve().name, name).as_posix()))
        with content.open("rb") as file:
            return hashlib.file_digest(file, lambda: digest).hexdigest()[:32]


def never(_file: Path) -> bool:
    """The `is_ours` of an output that is made to be filled in by hand."""
    return False
