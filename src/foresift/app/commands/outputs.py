"""Check where a command is about to write, before the long work."""

from __future__ import annotations

import os
from pathlib import Path

from foresift.errors import UsageError


def check_model_output(path: Path) -> None:
    """A model may replace a model, but no other file."""
    check_writable(path)
    if path.is_file() and path.stat().st_size:
        from foresift.model.storage import looks_like_model

        if not looks_like_model(path):
            raise UsageError(f"{path} exists and is not a model, so it is not replaced. Choose another name.")


def check_writable(path: Path) -> None:
    """Refuse a folder, or a place where no file can be made."""
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give the name of a file to write.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(f"Cannot write {path}: {folder} is not a folder that you can write to.")
