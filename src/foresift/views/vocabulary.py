"""The background vocabulary: a tree of what photos are of, with each name's embedding.

Reading the names takes the text network most of a minute, so their embeddings come with the package, in int8.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from foresift.views.backbones.backbone import unit_length
from foresift.views.words import embed_concepts

_TREE, _EMBEDDINGS = (Path(__file__).with_suffix(ending) for ending in (".yaml", ".npz"))
EMPTY_SCENE = "empty scene"
_PLACES = (EMPTY_SCENE, "landscape", "plant", "outdoor place", "room", "building")
_DOINGS = ("sport", "activity")


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Each entry's `names`, of which the first is embedded in `texts` (entries, width).

    `within[a, b]` says that entry a is entry b or a kind of it. `rarity` is minus the log of the chance to
    reach an entry by choosing at random, from the top of the tree down.
    """

    names: list[list[str]]
    within: np.ndarray
    rarity: np.ndarray
    texts: np.ndarray

    def find(self, name: str) -> int | None:
        """The entry that has this name, also in the plural or with other spaces."""
        name = name.replace(" ", "")
        forms = (name, name.removesuffix("s"), name.removesuffix("es"))
        return next((self._numbers[form] for form in forms if form in self._numbers), None)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name.replace(" ", ""): number for number, names in enumerate(self.names) for name in names}

    @cached_property
    def places(self) -> np.ndarray:
        """Marks the entries (entries,) that describe a picture with no subject."""
        return np.any(self.within[:, [self._numbers[name.replace(" ", "")] for name in _PLACES]], axis=1)


@cache
def vocabulary() -> Vocabulary:
    paths = _paths()
    numbers, within = {path: number for number, path in enumerate(paths)}, np.zeros((len(paths),) * 2, bool)
    for path, number in numbers.items():
        within[number, [numbers[path[: depth + 1]] for depth in range(len(path))]] = True
    with np.load(_EMBEDDINGS) as stored:
        texts = unit_length(stored["steps"] * stored["scale"] + stored["mean"])
    kinds = Counter(path[:-1] for path in paths)
    rarity = within @ np.log([kinds[path[:-1]] for path in paths])
    names = [path[-1].split(" | ") for path in paths]
    person = next(number for number, own in enumerate(names) if own[0] == "person")
    within[:, person] |= [path[0] in _DOINGS for path in paths]  # A picture of tennis is one of a person.
    return Vocabulary(names, within, rarity, texts)


def _paths() -> list[tuple[str, ...]]:
    """Each entry as its path from the top, parents first."""

    def walk(kinds: Any, above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        for name, below in (kinds if isinstance(kinds, dict) else dict.fromkeys(kinds or ())).items():
            yield (*above, name)
            yield from walk(below, (*above, name))

    return list(walk(YAML(typ="safe").load(_TREE), ()))


def _write_embeddings() -> None:
    texts = embed_concepts([(path[-1].split(" | ")[0],) for path in _paths()], {})
    mean = texts.mean(axis=0)
    scale = np.abs(texts - mean).max(axis=0) / 127
    np.savez_compressed(
        _EMBEDDINGS, steps=np.rint((texts - mean) / scale).astype(np.int8), scale=scale, mean=mean
    )


if __name__ == "__main__":
    _write_embeddings()
