"""Make and pickle many small objects of one class column by column.

A row of features takes less time to classify than its item and verdict take to be built and pickled one by one: a
frozen dataclass sets each field by a call, and each small array and named tuple is pickled by several.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from itertools import repeat
from operator import attrgetter, is_
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_FEWEST = 8
"""Shorter lists are pickled as quickly object by object."""
_MOST_STACKED = 2**14
"""Bytes of an array, above which copying it into a matrix costs more than pickling it alone."""


def from_columns(cls: type[T], columns: Mapping[str, Iterable[Any]]) -> list[T]:
    """Instances of a dataclass, from each field's values. The shortest column sets their number.

    No `__init__` runs, so a field that is left out must have a plain default.
    """
    made, names = [], tuple(columns)
    for state in map(dict, map(zip, repeat(names), zip(*columns.values(), strict=False))):
        made.append(instance := object.__new__(cls))
        object.__setattr__(instance, "__dict__", state)
    return made


def with_fields(instance: T, **changes: Any) -> T:
    """`dataclasses.replace` in a fifth of the time, for a class whose `__init__` only sets its fields."""
    changed = object.__new__(type(instance))
    object.__setattr__(changed, "__dict__", vars(instance) | changes)
    return changed


def packed(values: Sequence[T]) -> Any:
    """An object that pickles quickly, and is unpickled as a list of equal values."""
    if len(values) < _FEWEST:
        return values
    first, cls = values[0], type(values[0])
    if all(map(is_, values, repeat(first))):
        return _Call(_repeated, first, len(values))
    if set(map(type, values)) != {cls}:
        return values
    if is_dataclass(cls) and hasattr(first, "__dict__"):
        columns = {each.name: list(map(attrgetter(each.name), values)) for each in fields(cls)}
        kept = [
            each.name
            for number, each in enumerate(fields(cls))
            if not number or not all(map(is_, columns[each.name], repeat(each.default)))
        ]
        return _Call(from_columns, cls, {name: packed(columns[name]) for name in kept})
    if isinstance(first, tuple) and hasattr(cls, "_fields"):
        return _Call(_named_tuples, cls, [packed(column) for column in zip(*values, strict=True)])
    is_small = isinstance(first, np.ndarray) and first.ndim == 1 and first.nbytes <= _MOST_STACKED
    if is_small and len(set(map(attrgetter("shape", "dtype"), values))) == 1:
        return _Call(list, np.array(values))
    return values


class _Call:
    """Is unpickled as the result of a function."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _repeated(value: T, count: int) -> list[T]:
    return [value] * count


def _named_tuples(cls: type[tuple[Any, ...]], columns: Sequence[Iterable[Any]]) -> list[Any]:
    return list(map(tuple.__new__, repeat(cls), zip(*columns, strict=True)))
