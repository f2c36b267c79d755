import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from foresift.sources.item import Picture
from foresift.views.backbones.graph import Graph
from foresift.views.backbones.merging import Tokens, merge, merging_block
from foresift.views.backbones.transformer import Block, Transformer
from foresift.views.catalogue import built_in_views, restore_view
from foresift.views.runtime import Network

WIDTH = 8


def run(add, output, tokens):
    return Network("test", lambda: add.serialize("x", tokens.shape, output, np.float32)).run(tokens)


@pytest.mark.parametrize(("count", "merged", "spared"), [(12, 3, 0), (11, 5, 0), (9, 1, 0), (14, 4, 3)])
def test_merging_agrees_with_a_plain_loop(count, merged, spared):
    rng = np.random.default_rng(count)
    values, (sizes, weights) = rng.normal(size=(count, WIDTH)), rng.integers(1, 9, (2, count, 1))

    def ward(one, other):
        return np.square(values[one] - values[other]).sum() / (1 / weights[one, 0] + 1 / weights[other, 0])

    odds = range(spared + 1, count, 2)
    pairs = sorted(min((ward(even, odd), even, odd) for odd in odds) for even in range(spared, count, 2))
    groups = [[own] for own in (*range(spared), *sorted(even for _, even, _ in pairs[merged:]))]
    groups += [[odd, *(even for _, even, target in pairs[:merged] if target == odd)] for odd in odds]
    expected = [[*np.average(values[own], 0, sizes[own, 0]), sizes[own].sum()] for own in groups]

    add = Graph()
    tokens = Tokens("x", add("Identity", sizes.astype(np.float32)), count)
    left = merge(add, tokens, add("Identity", weights.astype(np.float32)), merged, spared)
    found = run(add, add("Concat", left.values, left.sizes, axis=1), values.astype(np.float32))
    assert found == pytest.approx(np.array(expected), abs=1e-5)


def test_merging_equal_tokens_changes_nothing():
    """A merged token must draw the attention of both its patches, here in the second block."""
    rng = np.random.default_rng(0)

    def layer(*shape):
        return rng.normal(size=shape).astype(np.float32) / 2, rng.normal(size=WIDTH).astype(np.float32)

    square = [layer(WIDTH, WIDTH) for _ in range(6)]
    block = Block(layer(WIDTH), *square[:4], layer(WIDTH), *square[4:])
    tokens = rng.normal(size=(6, WIDTH)).astype(np.float32)[[0, 1, 2, 2, 3, 4, 5, 5]]
    plain, merging = (Transformer(Graph(), 2, "Gelu", "float32") for _ in range(2))
    expected = run(plain.graph, plain.block(plain.block("x", block), block), tokens)
    left = merging_block(
        merging, merging_block(merging, Tokens.of(merging.graph, "x", 8), block, 2), block, 0
    )
    assert run(merging.graph, left.values, tokens) == pytest.approx(expected[[0, 4, 1, 3, 5, 7]], abs=1e-3)


@pytest.mark.parametrize(("version", "least"), [(1, 0.9), (2, 0.85)])
def test_merged_siglip2_stays_in_the_space_of_the_full_network(version, least):
    photos = [Picture(Image.fromarray(pixels)) for pixels in load_sample_images().images]
    merged = restore_view({"fingerprint": f"siglip2:merged/{version}"}).extract(photos)
    cosines = merged @ built_in_views()["siglip2"].extract(photos).T
    assert cosines.diagonal().min() > least > 0.7 > cosines[0, 1]
