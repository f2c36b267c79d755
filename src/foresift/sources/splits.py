"""Tell the usual names of a data set's splits, and choose those to learn from or to test on."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from typing import Literal

from foresift.errors import ForesiftError, name_some
from foresift.tree.taxonomy import fold

log = logging.getLogger(__name__)

Use = Literal["train", "add", "test", "unlabelled"]
"""What data is read for. The layout must fit the first data to `train` on; later data may be laid out otherwise."""

_SPLIT = re.compile(
    r"(?:[^\W_]+[ _-])?(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id(?:ation)?)?|dev)|"
    r"(?P<test>test(?:ing)?|eval(?:uation)?|hold[ _-]?out))(?:[ _-]?(?:set|data|images|imgs|split|\d+))?"
)


def split_named(name: str) -> str | None:
    """Give "train", "val" or "test" for a name such as `Training`, `valid` or `seg_test`."""
    match = _SPLIT.fullmatch(fold(name))
    return match and match.lastgroup


def choose_splits(data: str, names: Iterable[str], use: Use) -> set[str]:
    """Of the splits with these names, training takes all but the test split, and testing only that one."""
    splits = {name: split_named(name) for name in sorted(names)}
    tests = [name for name, split in splits.items() if split == "test"]
    others = [name for name in splits if name not in tests]
    if use == "test" and not tests:
        if len(others) > 1:
            log.warning("%s has no test split, so all of it is used: %s.", data, name_some(others))
        return set(others)
    if use == "test":
        log.info("%s: testing on the split %s.", data, name_some(tests))
        return set(tests)
    if not others:
        raise ForesiftError(
            f"{data} has only the test split {name_some(tests)}, which is never learned from."
        )
    kept_out = f"; {name_some(tests)} is kept out for `foresift eval`" if tests else ""
    log.info("%s: learning from the splits %s%s.", data, name_some(others), kept_out)
    return set(others)
