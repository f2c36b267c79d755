"""Share a tree's nodes out among actors."""

from __future__ import annotations

from collections.abc import Collection, Mapping

ACTORS_PER_CORE = 4
MOST_ACTORS = 64


def actor_limit(cores: float) -> int:
    """How many actors a tree may have. Each is a process of about 60 MB that takes a second to start."""
    return min(MOST_ACTORS, ACTORS_PER_CORE * max(2, int(cores)))


def pack_subtrees(
    parents: Mapping[str, str | None], most: int, alone: Collection[str] = ()
) -> list[list[str]]:
    """Cut the tree into connected parts of like size: `most` of them, or one per node if that is fewer.

    `parents` lists parents before their children, and so does each part. A node in `alone` is a part by
    itself, even if that makes more than `most`.
    """
    tops = {node for node, parent in parents.items() if parent is None or node in alone or parent in alone}
    while True:
        parts: dict[str, list[str]] = {}
        top_of: dict[str | None, str] = {}
        for node, parent in parents.items():
            top_of[node] = node if node in tops else top_of[parent]
            parts.setdefault(top_of[node], []).append(node)
        largest = max(parts.values(), key=len)
        if len(parts) >= most or len(largest) == 1:
            return list(parts.values())
        tops.add(_middle(largest, parents))


def _middle(part: list[str], parents: Mapping[str, str | None]) -> str:
    """The node whose subtree is nearest to half of the part."""
    sizes: dict[str | None, int] = dict.fromkeys(part, 1)
    for node in reversed(part[1:]):
        sizes[parents[node]] += sizes[node]
    return min(part[1:], key=lambda node: abs(2 * sizes[node] - len(part)))
