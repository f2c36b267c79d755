"""SigLIP 2, base. Its picture tower and its text tower give unit vectors of 768 numbers in one space."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from foresift.views.backbones.backbone import Backbone, unit_length
from foresift.views.backbones.graph import Graph
from foresift.views.backbones.merging import Tokens, merging_block
from foresift.views.backbones.transformer import Block, Precision, Transformer, product
from foresift.views.backbones.weights import Layer, PublishedFile, Weights

WIDTH = 768
TEXT_TOKENS = 64
"""Every text is cut or padded to this length. The network was trained to attend to the padding too."""
_HEADS = 12
_BLOCKS = 12
_GRID = 14
"""The network was trained on this many patches a side."""
_REGISTERS = ((3, 13), (0, 1), (10, 13), (11, 13), (2, 0), (2, 13), (0, 13), (13, 1))
"""The rows and columns of the tokens in which the network gathers the whole picture, whatever it shows there. They
draw two fifths of the head's attention, and a smaller grid that lacks them loses half its cosine to the full vector."""
_MERGED = (0, 0, 0, 5, 8, 8, 8, 6, 4, 4, 2, 0)
"""The tokens, of 89, that each block of `siglip2:merged` merges away. The size and this schedule were chosen by the
sports' cross-validated cost under budgets. See benchmarks/default_views.py."""


def build_graph(
    weights: Weights, size: int, precision: Precision = "int8 by token", merged: Sequence[int] = ()
) -> bytes:
    """Build the picture tower, with `merged` tokens fewer after each block. Its output is (1, 768).

    A picture under 224 pixels takes the middle of the grid, and the registers come before it with no patch.
    """
    add, tower = Graph(), weights.under("vision_model")
    transformer = Transformer(add, _HEADS, "FastGelu", precision)
    kernel, bias = tower.layer("embeddings.patch_embedding")
    half, side = np.full(3, 0.5, np.float32), size // kernel.shape[-1]
    positions = (tower["embeddings.position_embedding.weight"] + bias).reshape(_GRID, _GRID, WIDTH)
    middle, registers = slice((_GRID - side) // 2, (_GRID + side) // 2), _REGISTERS * (side < _GRID)
    patches = transformer.embed_patches(size, kernel, mean=half, spread=half)
    tokens = add("Add", patches, positions[middle, middle].reshape(-1, WIDTH))
    if registers:
        tokens = add("Concat", np.array([positions[place] for place in registers]), tokens, axis=0)
    log_sizes = None
    if merged:
        left = Tokens.of(add, tokens, len(registers) + side**2)
        for number, count in enumerate(merged):
            left = merging_block(transformer, left, _block(tower, number), count, spared=len(registers))
        tokens, log_sizes = left.values, left.log_sizes(add)
    else:
        for number in range(_BLOCKS):
            tokens = transformer.block(tokens, _block(tower, number))
    tokens = transformer.norm(tokens, tower.layer("post_layernorm"))
    # In float32 the head's weights would take a fortieth of the small picture's time.
    linear = transformer.linear if registers else transformer.float_linear
    pooled = _pool(transformer, linear, tokens, log_sizes, tower.under("head"))
    return add.serialize("picture", (size, size, 3), pooled)


def build_text_graph(weights: Weights, precision: Precision = "int8 by token") -> bytes:
    """Build the text tower without its token table: from (64, 768) rows of that table to (1, 768)."""
    add, tower = Graph(), weights.under("text_model")
    transformer = Transformer(add, _HEADS, "FastGelu", precision)
    tokens = add("Add", "tokens", tower["embeddings.position_embedding.weight"])
    for number in range(_BLOCKS):
        only = TEXT_TOKENS - 1 if number == _BLOCKS - 1 else None
        tokens = transformer.block(tokens, _block(tower, number), only)
    last = transformer.float_linear(
        transformer.norm(tokens, tower.layer("final_layer_norm")), tower.layer("head")
    )
    return add.serialize("tokens", (TEXT_TOKENS, WIDTH), last, np.float32)


def _block(tower: Weights, number: int) -> Block:
    block = tower.under(f"encoder.layers.{number}")
    return Block(
        attention_norm=block.layer("layer_norm1"),
        query=block.layer("self_attn.q_proj"),
        key=block.layer("self_attn.k_proj"),
        value=block.layer("self_attn.v_proj"),
        attention_output=block.layer("self_attn.out_proj"),
        mlp_norm=block.layer("layer_norm2"),
        mlp_input=block.layer("mlp.fc1"),
        mlp_output=block.layer("mlp.fc2"),
    )


def _pool(
    transformer: Transformer,
    linear: Callable[[str, Layer], str],
    tokens: str,
    log_sizes: str | None,
    head: Weights,
) -> str:
    """Add the head, with its `linear` layers: one learnt query attends to the tokens, and an MLP follows.

    The query is a constant, so it is folded into the keys' matrix, and each attention head averages the tokens
    before it projects them. That gives the same vector with a thirtieth of the products.
    """
    add = transformer.graph
    to_query, to_keys, to_values = head["attention.in_proj_weight"].reshape(3, _HEADS, -1, WIDTH)
    query_bias, _, value_bias = head["attention.in_proj_bias"].reshape(3, _HEADS, -1)
    query = product("hdi,i->hd", to_query, head["probe"][0, 0]) + query_bias
    folded = product("hd,hdi->hi", query, to_keys) / (WIDTH // _HEADS) ** 0.5
    logits = add("Gemm", folded, tokens, transB=1)
    averages = add("MatMul", add("Softmax", add("Add", logits, log_sizes) if log_sizes else logits), tokens)
    values = add("MatMul", add("Unsqueeze", averages, [1]), to_values.transpose(0, 2, 1))
    pooled = linear(
        add("Add", add("Reshape", values, [1, WIDTH]), value_bias.ravel()), head.layer("attention.out_proj")
    )
    hidden = add("FastGelu", linear(transformer.norm(pooled, head.layer("layernorm")), head.layer("mlp.fc1")))
    return add("Add", pooled, linear(hidden, head.layer("mlp.fc2")))


def _finish(output: np.ndarray) -> np.ndarray:
    return unit_length(output.ravel())


SIGLIP2 = Backbone(
    name="siglip2",
    weights=PublishedFile(
        "google/siglip2-base-patch16-224",
        revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        sha256="612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
        size=1_500_800_904,
    ),
    size=224,
    resampling=Image.Resampling.BILINEAR,
    build=build_graph,
    finish=_finish,
    price=250.0,
    build_for_gpu=partial(build_graph, precision="gpu"),
)


def _merged(size: int, merged: Sequence[int], price: float, version: int) -> Backbone:
    return replace(
        SIGLIP2,
        name="siglip2:merged",
        size=size,
        build=partial(build_graph, precision="int8 by token after GELU", merged=merged),
        price=price,
        version=version,
        build_for_gpu=partial(build_graph, precision="gpu", merged=merged),
    )


SIGLIP2_MERGED = _merged(144, _MERGED, price=85.0, version=2)
"""Its vectors lie in the same space, so words can score them too."""
SIGLIP2_MERGED_1 = _merged(224, (0, 16, 28, 30, 26, 18, 10, 8, 6, 0, 0, 0), price=130.0, version=1)
TOKENIZER = replace(
    SIGLIP2.weights,
    name="tokenizer.json",
    sha256="cb9140fae3ac5122c972d37adf83e1248471a38147ad76f8215c8872c6fd8322",
    size=34_363_039,
)
