"""Build DINOv2-small as an ONNX graph from the publisher's weights.

The graph takes one picture, as height x width x 3 bytes, so batch mates cannot change a result. It gives two
rows: the class token, and the mean of the patch tokens that enter the last block. Products with weights run
in int8, and the last block computes only the class token.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from foresift.views.graph import Graph
from foresift.views.view import IMAGENET_MEAN, IMAGENET_SPREAD

PATCH = 14
_WIDTH = 384
_HEADS = 6
_BLOCKS = 12


def build_graph(weights: Mapping[str, np.ndarray], size: int, *, int8: bool) -> bytes:
    """Build the network for pictures of `size` x `size`."""
    builder = _Builder(weights, int8)
    add = builder.graph
    builder.embed(size // PATCH)
    for block in range(_BLOCKS - 1):
        builder.add_block(block)
    patches = add("ReduceMean", add("Slice", builder.final_norm(), [1], [2**31], [0]), [0])
    builder.add_block(_BLOCKS - 1)
    return add.serialize("picture", (size, size, 3), add("Concat", builder.final_norm(), patches, axis=0))


def quantize(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round each column of an (inputs x outputs) matrix to int8, and return it with the columns' scales.

    Processors without VNNI add each two neighbouring products in a saturating int16. Keeping the sum of each
    such pair of weights within 128 keeps that exact, so every processor gives the same integers.
    """
    reach = np.maximum(np.abs(matrix).max(axis=0), np.abs(matrix[0::2] + matrix[1::2]).max(axis=0))
    scales = (np.maximum(reach, 1e-12) / 127).astype(np.float32)
    return np.rint(matrix / scales).astype(np.int8), scales


def _bicubic(old: int, new: int) -> np.ndarray:
    """The (new x old) matrix of the bicubic resampling that the network was published with."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    kernel = np.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1).astype(int)), kernel)
    return matrix


def _product(subscripts: str, *operands: np.ndarray) -> np.ndarray:
    """Multiply without BLAS, so that the graph's bytes do not depend on the number of threads."""
    return np.einsum(subscripts, *(operand.astype(np.float64) for operand in operands)).astype(np.float32)


class _Builder:
    """`tokens` names the current (tokens x width) tensor."""

    def __init__(self, weights: Mapping[str, np.ndarray], int8: bool) -> None:
        self.graph = Graph()
        self.weights = weights
        self.int8 = int8
        self.tokens = ""

    def embed(self, grid: int) -> None:
        add = self.graph
        positions = self.weights["embeddings.position_embeddings"][0]
        old = round((len(positions) - 1) ** 0.5)
        resample = _bicubic(old, grid)
        places = _product("ya,abw->ybw", resample, positions[1:].reshape(old, old, _WIDTH))
        places = _product("xb,ybw->yxw", resample, places).reshape(-1, _WIDTH)
        matrix, bias = self._layer("embeddings.patch_embeddings.projection")
        patches = add(
            "Transpose", add("Reshape", "picture", [grid, PATCH, grid, PATCH * 3]), perm=[0, 2, 1, 3]
        )
        patches = add("Cast", add("Reshape", patches, [grid * grid, -1]), to=1)
        patches = add("Sub", patches, np.tile(IMAGENET_MEAN * 255, PATCH * PATCH))
        matrix = (matrix.transpose(2, 3, 1, 0) / (IMAGENET_SPREAD * 255)[:, None]).reshape(-1, _WIDTH)
        embedded = add("Add", add("MatMul", patches, matrix), places + bias)
        self.tokens = add("Concat", self.weights["embeddings.cls_token"][0] + positions[:1], embedded, axis=0)

    def add_block(self, block: int) -> None:
        add, name = self.graph, f"encoder.layer.{block}"
        parts = [self._layer(f"{name}.attention.attention.{part}") for part in ("query", "key", "value")]
        matrix, bias = (np.concatenate(stacked) for stacked in zip(*parts, strict=True))
        joined = add("Unsqueeze", self._norm_then_linear(f"{name}.norm1", matrix, bias), [0])
        queries, keys, values = add.several(3, "Split", joined, axis=2, num_outputs=3)
        if block == _BLOCKS - 1:
            queries = add("Slice", queries, [0], [1], [1])
            self.tokens = add("Slice", self.tokens, [0], [1], [0])
        mixed = add("Squeeze", add("MultiHeadAttention", queries, keys, values, num_heads=_HEADS), [0])
        self._add_branch(mixed, f"{name}.attention.output.dense", f"{name}.layer_scale1")
        hidden = add("Gelu", self._norm_then_linear(f"{name}.norm2", *self._layer(f"{name}.mlp.fc1")))
        self._add_branch(hidden, f"{name}.mlp.fc2", f"{name}.layer_scale2")

    def final_norm(self) -> str:
        return self.graph("LayerNormalization", self.tokens, *self._layer("layernorm"), epsilon=1e-6)

    def _layer(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def _linear(self, rows: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        if not self.int8:
            return self.graph("Add", self.graph("MatMul", rows, matrix.T), bias)
        integers, scales = quantize(matrix.T)
        return self.graph("DynamicQuantizeMatMul", rows, integers, scales, np.zeros(len(bias), np.int8), bias)

    def _norm_then_linear(self, norm: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        """Share each channel's gain evenly between the two sides of the product, so that both round well."""
        gain, shift = self._layer(norm)
        gained = matrix * gain
        balance = np.sqrt(np.sqrt(_product("oi,oi->i", gained, gained)) + 1e-6)
        rows = self.graph("LayerNormalization", self.tokens, balance, epsilon=1e-6)
        return self._linear(rows, gained / balance, bias + _product("oi,i->o", matrix, shift))

    def _add_branch(self, rows: str, layer: str, scale: str) -> None:
        (matrix, bias), gain = self._layer(layer), self.weights[f"{scale}.lambda1"]
        self.tokens = self.graph("Add", self.tokens, self._linear(rows, matrix * gain[:, None], bias * gain))
