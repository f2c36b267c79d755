"""Merge alike tokens between a block's attention and its MLP, so that the later layers have fewer to compute.

This follows Bolya and others, "Token Merging: Your ViT but Faster", with another measure of likeness. They compare
keys. Here it is the distance between the tokens themselves, and a token that gets much attention is merged later.
On close-ups of groceries that raised SigLIP 2's cosine to its full vector from 0.82 to 0.90, at the same price.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from foresift.views.backbones.graph import FLOAT, INT64, Graph
from foresift.views.backbones.transformer import Block, Transformer


@dataclass(frozen=True)
class Tokens:
    """The names of `count` tokens' `values` (count, width), and of the patches that each stands for (count, 1)."""

    values: str
    sizes: str
    count: int

    @classmethod
    def of(cls, add: Graph, values: str, count: int) -> Tokens:
        return cls(values, add("Identity", np.ones((count, 1), np.float32)), count)

    def log_sizes(self, add: Graph) -> str:
        """What to add to attention logits (..., count), so that a token draws as much as its patches would."""
        return add("Log", add("Reshape", self.sizes, [-1]))


def merging_block(
    transformer: Transformer, tokens: Tokens, block: Block, merged: int, spared: int = 0
) -> Tokens:
    """Add a block that gives `merged` fewer tokens than it takes. The first `spared` are never merged."""
    add = transformer.graph
    mixed, attention = transformer.plain_attention(tokens.values, block, bias=tokens.log_sizes(add))
    attended = add("Add", tokens.values, transformer.linear(mixed, block.attention_output))
    tokens = Tokens(attended, tokens.sizes, tokens.count)
    if merged:
        received = add("Gemm", add("ReduceMean", attention, [0], keepdims=0), tokens.sizes, transA=1)
        tokens = merge(add, tokens, add("Sqrt", received), merged, spared)
    return Tokens(transformer.feed_forward(tokens.values, block), tokens.sizes, tokens.count)


def merge(add: Graph, tokens: Tokens, importance: str, merged: int, spared: int = 0) -> Tokens:
    """Average `merged` tokens at even places into their nearest at odd places. The other even ones come first.

    The first `spared` tokens stay as they are, and places are counted after them.
    A pair's distance is Ward's: the squared distance times w * v / (w + v), for their `importance` (count, 1).
    """
    evens, odds = np.arange(spared, tokens.count, 2), np.arange(spared + 1, tokens.count, 2)

    def pairwise_sum(column: str) -> str:
        return add("Add", add("Gather", column, evens), add("Transpose", add("Gather", column, odds)))

    halves = add("Gather", tokens.values, evens), add("Gather", tokens.values, odds)
    squares = pairwise_sum(add("ReduceSumSquare", tokens.values, [1]))
    distances = add("Gemm", *halves, squares, alpha=-2.0, transB=1)
    distances = add("Div", distances, pairwise_sum(add("Reciprocal", importance)))
    order = add.several(2, "TopK", add("ReduceMin", distances, [1], keepdims=0), [len(evens)], largest=0)[1]
    leaving = add("Slice", order, [0], [merged])
    staying = add("Cast", add("Slice", order, [merged], [len(evens)]), to=FLOAT)
    # Neighbours stay neighbours.
    staying = add.several(2, "TopK", staying, [len(evens) - merged], largest=0)[0]
    staying = add("Concat", np.arange(spared), add("Gather", evens, add("Cast", staying, to=INT64)), axis=0)
    leaving_rows = add("Gather", evens, leaving)

    targets = add("Gather", add("ArgMin", distances, axis=1, keepdims=0), leaving)
    joins = add("Gather", np.eye(len(odds), dtype=np.float32), targets)
    joins = add("Mul", joins, add("Gather", tokens.sizes, leaving_rows))
    own_sizes = add("Gather", tokens.sizes, odds)
    sizes = add("Add", own_sizes, add("Transpose", add("ReduceSum", joins, [0])))
    sums = add(
        "Gemm", joins, add("Gather", tokens.values, leaving_rows), add("Mul", halves[1], own_sizes), transA=1
    )
    return Tokens(
        add("Concat", add("Gather", tokens.values, staying), add("Div", sums, sizes), axis=0),
        add("Concat", add("Gather", tokens.sizes, staying), sizes, axis=0),
        tokens.count - merged,
    )
