"""MobileNetV3-Large, in float32. The vector is the pooled last map (960), then the head's hidden layer (1,280).

In int8 it was slower on the reference core (9.6 ms against 8.0), at a cosine of only 0.86.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from foresift.views.backbones.backbone import Backbone, unit_length
from foresift.views.backbones.graph import FLOAT, Graph
from foresift.views.backbones.weights import PublishedFile, Weights
from foresift.views.view import IMAGENET_MEAN, IMAGENET_SPREAD

_STAGES = (  # Blocks, the first one's stride, hard swish or else ReLU, squeeze-and-excite.
    (2, 2, False, False),
    (3, 2, False, True),
    (4, 2, True, False),
    (2, 1, True, True),
    (3, 2, True, True),
)


def build_graph(weights: Weights, size: int) -> bytes:
    """Build the network. Its output is (1, 2240, 1, 1)."""
    add = Graph()
    relu, gate = partial(add, "Relu"), partial(add, "HardSigmoid", alpha=1 / 6)

    def swish(maps: str) -> str:
        return add("Mul", maps, gate(maps))

    def convolve(maps: str, name: str, norm: str | None = None, stride: int = 1) -> str:
        """Add a convolution, with the batch norm that follows it folded in."""
        if norm is None:
            kernel, bias = weights.layer(name)
        else:
            gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + np.float32(1e-5))
            kernel = weights[f"{name}.weight"] * gain[:, None, None, None]
            bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
        groups = len(kernel) if kernel.shape[1] == 1 else 1
        return add(
            "Conv", maps, kernel, bias, strides=[stride] * 2, pads=[kernel.shape[2] // 2] * 4, group=groups
        )

    maps = add("Unsqueeze", add("Cast", add("Transpose", "picture", perm=[2, 0, 1]), to=FLOAT), [0])
    maps = add(
        "Div", add("Sub", maps, IMAGENET_MEAN[:, None, None] * 255), IMAGENET_SPREAD[:, None, None] * 255
    )
    maps = swish(convolve(maps, "conv_stem", "bn1", stride=2))
    branch = relu(convolve(maps, "blocks.0.0.conv_dw", "blocks.0.0.bn1"))
    maps = add("Add", maps, convolve(branch, "blocks.0.0.conv_pw", "blocks.0.0.bn2"))
    for stage, (blocks, stride, swishes, excites) in enumerate(_STAGES, 1):
        activate = swish if swishes else relu
        for block in range(blocks):
            name = f"blocks.{stage}.{block}"
            branch = activate(convolve(maps, f"{name}.conv_pw", f"{name}.bn1"))
            branch = activate(convolve(branch, f"{name}.conv_dw", f"{name}.bn2", 1 if block else stride))
            if excites:
                squeezed = relu(convolve(add("GlobalAveragePool", branch), f"{name}.se.conv_reduce"))
                branch = add("Mul", branch, gate(convolve(squeezed, f"{name}.se.conv_expand")))
            branch = convolve(branch, f"{name}.conv_pwl", f"{name}.bn3")
            maps = add("Add", maps, branch) if block else branch
    pooled = add("GlobalAveragePool", swish(convolve(maps, "blocks.6.0.conv", "blocks.6.0.bn1")))
    joined = add("Concat", pooled, swish(convolve(pooled, "conv_head")), axis=1)
    return add.serialize("picture", (size, size, 3), joined)


def _finish(output: np.ndarray) -> np.ndarray:
    """Take signed square roots, so that a few strong channels do not rule the distances."""
    return unit_length((np.sign(output) * np.sqrt(np.abs(output))).ravel())


MOBILENET_1 = Backbone(
    name="mobilenet",
    weights=PublishedFile(
        "timm/mobilenetv3_large_100.ra_in1k",
        revision="96f46a1c52932f27492dff66c72378eb99b443a7",
        sha256="f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
        size=22_058_321,
    ),
    size=224,
    resampling=Image.Resampling.BICUBIC,
    build=build_graph,
    finish=_finish,
    price=10.0,
)
MOBILENET = replace(MOBILENET_1, resampling=Image.Resampling.HAMMING, version=2)
"""Bicubic resizing takes a third as long as this network. Hamming's filter saves two fifths of that, and
made as few mistakes in cross-validation on sports, groceries and a camera trap."""
