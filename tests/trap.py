"""A camera trap made from scikit-learn's two sample photos: a flower visits a temple's garden."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont
from sklearn.datasets import load_sample_images


@cache
def samples():
    return tuple(map(Image.fromarray, load_sample_images().images))


def scene(size=(320, 240), light=1.0):
    """Trees and water, with nothing that stands out."""
    trees = samples()[0].crop((380, 230, 640, 425)).resize(size, Image.Resampling.BICUBIC)
    return ImageEnhance.Brightness(trees).enhance(light)


def visited(picture, x, y, side):
    """Paste the flower, `side` pixels wide, with its top left corner at (x, y)."""
    flower, disc = samples()[1].crop((170, 85, 450, 365)).resize((side, side)), Image.new("L", (side, side))
    ImageDraw.Draw(disc).ellipse((0, 0, side, side), fill=255)
    picture = picture.copy()
    picture.paste(flower, (x, y), disc)
    return picture


def with_bar(picture, text, *, height=0.07, top=False, ground="black", ink="white"):
    picture, rows = picture.copy(), round(height * picture.height)
    draw, start = ImageDraw.Draw(picture), 0 if top else picture.height - rows
    draw.rectangle((0, start, picture.width, start + rows - 1), fill=ground)
    draw.text((20, start + rows / 2), text, ink, ImageFont.load_default(0.8 * rows), anchor="lm")
    return picture


def write_card(folder, count, seed):
    """Write photos in changing light, every third with a flower somewhere, and give their labels by path."""
    folder.mkdir()
    random, labels = np.random.default_rng(seed), {}
    for number in range(count):
        picture, path = scene(light=random.uniform(0.6, 1.2)), folder / f"{number:03}.jpg"
        if number % 3 == 0:
            picture = visited(picture, *random.integers(0, (260, 180)).tolist(), 56)
        picture.save(path, quality=int(random.integers(80, 95)))
        labels[str(path)] = "empty" if number % 3 else "flower"
    return labels
