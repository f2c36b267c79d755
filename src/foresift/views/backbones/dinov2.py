"""DINOv2-small. The vector is the class token, then the mean of the patch tokens that enter the last block.

The same run gives those patch tokens one by one, and the class token's attention to them, for `views/subject`.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from foresift.views.backbones.backbone import Backbone, unit_length
from foresift.views.backbones.graph import Graph
from foresift.views.backbones.transformer import Block, Precision, Transformer, product
from foresift.views.backbones.weights import Layer, PublishedFile, Weights
from foresift.views.view import IMAGENET_MEAN, IMAGENET_SPREAD

_BLOCKS, _HEADS, _WIDTH = 12, 6, 384
_PATCH_WEIGHT = 0.6
"""The length of the patches' half of the vector, where the class token's is 1. Stored models depend on it."""


def build_graph(weights: Weights, size: int, precision: Precision = "int8") -> bytes:
    """Build the network. Its output is (2 + patches, 385).

    The rows are the class token, the mean patch token and each patch's token. The last column is the attention.
    """
    add = Graph()
    transformer = Transformer(add, heads=_HEADS, activation="Gelu", precision=precision)
    kernel, bias = weights.layer("embeddings.patch_embeddings.projection")
    positions = weights["embeddings.position_embeddings"][0]
    patches = transformer.embed_patches(size, kernel, IMAGENET_MEAN, IMAGENET_SPREAD)
    patches = add("Add", patches, _resample(positions[1:], size // kernel.shape[-1]) + bias)
    tokens = add("Concat", weights["embeddings.cls_token"][0] + positions[:1], patches, axis=0)
    for number in range(_BLOCKS - 1):
        tokens = transformer.block(tokens, _block(weights, number))
    norm, last = weights.layer("layernorm"), _block(weights, _BLOCKS - 1)
    patches = add("Slice", transformer.norm(tokens, norm), [1], [2**31], [0])
    class_token = transformer.norm(transformer.block(tokens, last, only=0), norm)
    rows = add("Concat", class_token, add("ReduceMean", patches, [0]), patches, axis=0)
    attention = add("Pad", _class_attention(transformer, tokens, last), [1, 0, 0, 0])
    return add.serialize("picture", (size, size, 3), add("Concat", rows, attention, axis=1))


def _class_attention(transformer: Transformer, tokens: str, block: Block) -> str:
    """The class token's attention to each token in `block` (tokens, 1), as the mean of the heads.

    The fused attention operator keeps this to itself. The one query is folded into the keys' matrix, so that no
    key is computed twice. The keys' bias adds the same to every logit, and is left out.
    """
    add, normed = transformer.graph, transformer.norm(tokens, block.attention_norm)
    query = transformer.float_linear(add("Slice", normed, [0], [1], [0]), block.query)
    to_keys = block.key[0].reshape(_HEADS, -1, _WIDTH) / np.float32((_WIDTH // _HEADS) ** 0.5)
    folded = add("Squeeze", add("MatMul", add("Reshape", query, [_HEADS, 1, -1]), to_keys), [1])
    return add("ReduceMean", add("Softmax", add("Gemm", normed, folded, transB=1), axis=0), [1])


def _block(weights: Weights, number: int) -> Block:
    block = weights.under(f"encoder.layer.{number}")

    def scaled(name: str, scale: str) -> Layer:
        (matrix, bias), gain = block.layer(name), block[f"{scale}.lambda1"]
        return matrix * gain[:, None], bias * gain

    return Block(
        attention_norm=block.layer("norm1"),
        query=block.layer("attention.attention.query"),
        key=block.layer("attention.attention.key"),
        value=block.layer("attention.attention.value"),
        attention_output=scaled("attention.output.dense", "layer_scale1"),
        mlp_norm=block.layer("norm2"),
        mlp_input=block.layer("mlp.fc1"),
        mlp_output=scaled("mlp.fc2", "layer_scale2"),
    )


def _resample(positions: np.ndarray, new: int) -> np.ndarray:
    """Resample (old * old, width) position embeddings to (new * new, width), bicubically as the publisher does."""
    old = round(len(positions) ** 0.5)
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    kernel = np.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1).astype(int)), kernel)
    rows = product("ya,abw->ybw", matrix, positions.reshape(old, old, -1))
    return product("xb,ybw->yxw", matrix, rows).reshape(new * new, -1)


def patch_tokens(output: np.ndarray) -> np.ndarray:
    """From the graph's output, the token of each patch (patches, 384), row after row."""
    return output[2:, :-1]


def attention(output: np.ndarray) -> np.ndarray:
    """From the graph's output, the class token's attention to each patch (patches,), row after row."""
    return output[2:, -1]


def _finish(output: np.ndarray) -> np.ndarray:
    tokens = unit_length(np.ascontiguousarray(output[:2, :-1]))
    tokens[1] *= _PATCH_WEIGHT
    return tokens.ravel()


DINOV2_224 = Backbone(
    name="dinov2:224",
    weights=PublishedFile(
        "facebook/dinov2-small",
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        size=88_249_960,
    ),
    size=224,
    resampling=Image.Resampling.BICUBIC,
    build=build_graph,
    finish=_finish,
    price=95.0,
    build_for_gpu=partial(build_graph, precision="gpu"),
    revision=2,
)
DINOV2_154 = replace(DINOV2_224, name="dinov2:154", size=154, price=41.0)
DINOV2_112 = replace(DINOV2_224, name="dinov2:112", size=112, price=22.0)
