"""The errors that foresift raises on purpose. Each names the place, the value seen and the mend."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any


class ForesiftError(Exception):
    """The work failed for a reason that the user can act on (exit status 1)."""


class UsageError(ForesiftError, ValueError):
    """A call, a project file or a problem file is wrong (exit status 2)."""


class ItemError(ForesiftError):
    """One item cannot be read or scored. It becomes an error verdict and the run goes on."""


def suggest(word: str, valid: Iterable[str]) -> str:
    """Return a sentence that offers the valid name nearest to `word`, with a leading space."""
    names = {name.casefold(): name for name in valid}
    nearest = difflib.get_close_matches(word[:200].casefold(), names, n=1, cutoff=0.0)
    return f" The nearest valid name is {names[nearest[0]]!r}." if nearest else ""


def name_some(names: Iterable[str], most: int = 10) -> str:
    """List the first few names for a message, and count the others."""
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def first_fault(errors: Sequence[Any]) -> str:
    """Say where the first of pydantic's `errors` is, and what is wrong there, without the value seen."""
    return f"{'.'.join(map(str, errors[0]['loc']))}: {errors[0]['msg']}".removeprefix(": ")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ForesiftError(
            f"This needs the {extra!r} extra ({error}). Install it with: pip install 'foresift[{extra}]' "
            f"(from a checkout: pip install '.[{extra}]')"
        ) from error
