"""What the SVM benchmarks share: their data, and Markdown tables."""

import gzip
import time
from dataclasses import replace
from pathlib import Path

import numpy as np


def fashion(folder, part):
    """Return Fashion-MNIST's "train" or "t10k" pixels, from 0 to 1, and labels."""

    def read(name, header):
        packed = Path(folder, f"{part}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 784) / 255, read("labels-idx1", 8)


def views_of(data, names=None):
    """Return the views of a table or a folder of photos, and its labels."""
    from foresift.project.schema import read_project
    from foresift.training.data.dataset import read_dataset
    from foresift.views.catalogue import choose_views, kind_of
    from foresift.views.columns import table_views

    found = read_dataset([data], read_project(None), kind_of(names))
    views = choose_views(names, found.reading.kind, table_views(found.examples))
    reading = replace(found.reading, size=max(view.size for view in views))
    found = replace(found, reading=reading).with_views(views)
    return list(found.features.values()), np.array([each.labels[0][-1] for each in found.examples])


def timed(function, *arguments, **options):
    """Return a call's result and its seconds."""
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def table(header, rows):
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
