"""The parts of a transformer, as ONNX operators. Tensors of tokens have the shape (tokens, width)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from foresift.views.backbones.graph import FLOAT, Graph
from foresift.views.backbones.weights import Layer

Precision = Literal["float32", "gpu", "int8", "int8 by token", "int8 by token after GELU"]
"""How products with weights run. Plain int8 rounds all tokens on one scale, which fails where a few tokens
hold huge values; "by token" gives each its own scale, and takes about a tenth longer. Most of the huge values
come out of GELU. "gpu" is float32 with `plain_attention`."""

_EPSILON = 1e-6
"""That of the layer norms of every network here."""


@dataclass(frozen=True)
class Block:
    """The layers of one pre-norm block. Each matrix is (outputs, inputs)."""

    attention_norm: Layer
    query: Layer
    key: Layer
    value: Layer
    attention_output: Layer
    mlp_norm: Layer
    mlp_input: Layer
    mlp_output: Layer


def quantize(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round each column of an (inputs, outputs) matrix to int8, and return it with the columns' scales.

    Processors without VNNI add each two neighbouring products in a saturating int16. Keeping the sum of each
    such pair of weights within 128 keeps that exact, so every processor gives the same integers.
    """
    reach = np.maximum(np.abs(matrix).max(axis=0), np.abs(matrix[0::2] + matrix[1::2]).max(axis=0))
    scales = (np.maximum(reach, 1e-12) / 127).astype(np.float32)
    return np.rint(matrix / scales).astype(np.int8), scales


def product(subscripts: str, *operands: np.ndarray) -> np.ndarray:
    """Multiply without BLAS, so that the graph's bytes do not depend on the number of threads."""
    return np.einsum(subscripts, *(operand.astype(np.float64) for operand in operands)).astype(np.float32)


@dataclass(frozen=True)
class Transformer:
    """Adds a transformer's operators to `graph`. Methods take and give the names of tensors."""

    graph: Graph
    heads: int
    activation: Literal["Gelu", "FastGelu"]
    """The exact GELU, or its approximation by tanh."""
    precision: Precision

    def embed_patches(self, size: int, kernel: np.ndarray, mean: np.ndarray, spread: np.ndarray) -> str:
        """Turn the input "picture", (size, size, 3) bytes, into one token a patch, with no bias or position.

        `kernel` is (width, 3, patch, patch). `mean` and `spread` are for channels that run from 0 to 1.
        """
        add, patch = self.graph, kernel.shape[-1]
        grid = size // patch
        patches = add(
            "Transpose", add("Reshape", "picture", [grid, patch, grid, patch * 3]), perm=[0, 2, 1, 3]
        )
        patches = add("Cast", add("Reshape", patches, [grid * grid, -1]), to=FLOAT)
        patches = add("Sub", patches, np.tile(mean * 255, patch * patch))
        matrix = kernel.transpose(2, 3, 1, 0) / (spread * 255)[:, None]
        return add("MatMul", patches, matrix.reshape(-1, len(kernel)))

    def block(self, tokens: str, block: Block, only: int | None = None) -> str:
        """Add a block. With `only`, compute the token at that position alone, as a last block may."""
        add = self.graph
        attend = self.plain_attention if self.precision == "gpu" else self._fused_attention
        mixed = attend(tokens, block, only)[0]
        if only is not None:
            tokens = add("Slice", tokens, [only], [only + 1], [0])
        return self.feed_forward(add("Add", tokens, self.linear(mixed, block.attention_output)), block)

    def _fused_attention(self, tokens: str, block: Block, only: int | None) -> tuple[str]:
        add = self.graph
        joined = add("Unsqueeze", self._project(tokens, block), [0])
        queries, keys, values = add.several(3, "Split", joined, axis=2, num_outputs=3)
        if only is not None:
            queries = add("Slice", queries, [only], [only + 1], [1])
        return (add("Squeeze", add("MultiHeadAttention", queries, keys, values, num_heads=self.heads), [0]),)

    def plain_attention(
        self, tokens: str, block: Block, only: int | None = None, bias: str | None = None
    ) -> tuple[str, str]:
        """Give the mixed values (queries, width) and the attention (heads, queries, tokens), by standard operators.

        The fused MultiHeadAttention keeps the attention to itself. And from 32 queries on, that of the WebGPU
        plug-in 0.5 is wrong by a third on software Vulkan.
        """
        add, width = self.graph, len(block.query[0])
        joined = add("Reshape", self._project(tokens, block), [0, 3 * self.heads, -1])
        queries, keys, values = add.several(
            3, "Split", add("Transpose", joined, perm=[1, 0, 2]), num_outputs=3
        )
        if only is not None:
            queries = add("Slice", queries, [only], [only + 1], [1])
        logits = add("MatMul", queries, add("Transpose", keys, perm=[0, 2, 1]))
        logits = add("Mul", logits, np.float32((width // self.heads) ** -0.5))
        attention = add("Softmax", add("Add", logits, bias) if bias else logits)
        mixed = add("Transpose", add("MatMul", attention, values), perm=[1, 0, 2])
        return add("Reshape", mixed, [-1, width]), attention

    def _project(self, tokens: str, block: Block) -> str:
        """Give the queries, keys and values side by side (tokens, 3 * width)."""
        matrix, bias = map(np.concatenate, zip(block.query, block.key, block.value, strict=True))
        return self._norm_then_linear(tokens, block.attention_norm, (matrix, bias))

    def feed_forward(self, tokens: str, block: Block) -> str:
        """Add the second half of a block, its MLP."""
        add = self.graph
        hidden = add(self.activation, self._norm_then_linear(tokens, block.mlp_norm, block.mlp_input))
        return add("Add", tokens, self.linear(hidden, block.mlp_output, after_gelu=True))

    def norm(self, tokens: str, layer: Layer) -> str:
        return self.graph("LayerNormalization", tokens, *layer, epsilon=_EPSILON)

    def float_linear(self, tokens: str, layer: Layer) -> str:
        return self.graph("Add", self.graph("MatMul", tokens, layer[0].T), layer[1])

    def linear(self, tokens: str, layer: Layer, after_gelu: bool = False) -> str:
        if self.precision in ("float32", "gpu"):
            return self.float_linear(tokens, layer)
        add, (matrix, bias) = self.graph, layer
        rounded = *quantize(matrix.T), np.zeros(len(bias), np.int8)
        if self.precision == "int8" or (self.precision == "int8 by token after GELU" and not after_gelu):
            return add("DynamicQuantizeMatMul", tokens, *rounded, bias)
        # GELU gives nothing below -0.17. So its output needs no Abs, and with peaks of at least 1 the range
        # stays within -0.17 to 1, which rounds nearly twice as finely as -1 to 1.
        largest = add("ReduceMax", tokens if after_gelu else add("Abs", tokens), [-1])
        peaks = add("Max", largest, np.float32(1 if after_gelu else _EPSILON))
        scaled = add("DynamicQuantizeMatMul", add("Mul", tokens, add("Reciprocal", peaks)), *rounded)
        return add("Add", add("Mul", scaled, peaks), bias)

    def _norm_then_linear(self, tokens: str, norm: Layer, layer: Layer) -> str:
        """Share each channel's gain evenly between the two sides of the product, so that both round well."""
        (gain, shift), (matrix, bias) = norm, layer
        gained = matrix * gain
        balance = np.sqrt(np.sqrt(product("oi,oi->i", gained, gained)) + 1e-6)
        normed = self.graph("LayerNormalization", tokens, balance, epsilon=_EPSILON)
        return self.linear(normed, (gained / balance, bias + product("oi,i->o", matrix, shift)))
