import itertools

import numpy as np
import pytest
from PIL import Image

from foresift.sources.item import Picture
from foresift.views import classic


def picture(pixels):
    return Picture(Image.fromarray(np.asarray(pixels, dtype=np.uint8)).convert("RGB"))


def stripes(width):
    return np.tile(np.arange(96) // width % 2, (96, 1))


def test_the_colour_histogram_counts_shares():
    red, blue = np.array([220, 30, 30]), np.array([30, 30, 220])
    pixels = np.where((np.arange(96) < 24)[None, :, None], red, blue) * np.ones((96, 1, 1))
    bands = classic.colour_histogram(picture(pixels))[:240] ** 2
    shares = (bands / bands.sum()).reshape(-1, 3)
    assert np.sort(shares[shares.any(axis=1)], axis=0) == pytest.approx(np.array([[1 / 12] * 3, [1 / 4] * 3]))


def test_the_correlogram_tells_patches_from_speckle_of_the_same_colours():
    coarse, fine = (classic.colour_correlogram(picture(stripes(width) * 255))[:80] * 3 for width in (48, 2))
    assert coarse[coarse > 0] ** 2 == pytest.approx([0.98, 0.98], abs=0.01)
    assert fine[fine > 0] ** 2 == pytest.approx([0.5, 0.5], abs=0.01)


def test_edge_directions_turn_with_the_picture():
    def commonest(pixels):
        return (classic.edge_histogram(picture(pixels))[200:].reshape(10, 3)[:8] ** 2).sum(axis=1).argmax()

    diagonal = np.add.outer(np.arange(96), np.arange(96)) // 8 % 2
    assert [commonest(200 * each) for each in (stripes(8), diagonal, stripes(8).T, diagonal[::-1])] == [
        0,
        2,
        4,
        6,
    ]


def test_texture_counts_local_binary_patterns():
    grey = np.random.default_rng(0).integers(0, 250, (96, 96))
    seen = np.asarray(picture(grey).image.convert("YCbCr"))[..., 0].astype(int)
    ring = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]
    changes = []
    for y, x in itertools.product(range(1, 95), repeat=2):
        bits = [seen[y + dy, x + dx] > seen[y, x] + 1 for dy, dx in ring]
        changes.append(sum(a != b for a, b in zip(bits, bits[1:] + bits[:1], strict=True)))
    shares = classic.texture_histogram(picture(grey))[: 3 * 59].reshape(3, 59) ** 2 * 5
    assert shares[:, -1].sum() == pytest.approx(np.mean(np.array(changes) > 2), abs=0.01)
