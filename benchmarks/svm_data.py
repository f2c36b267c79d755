"""What the SVM benchmarks share: their data, and Markdown tables."""

import gzip
import time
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
    from foresift.sources.labelled import read_labelled
    from foresift.training.dataset import extract
    from foresift.views.catalogue import choose_views, kind_of, table_columns
    from foresift.views.runtime import fetch_networks

    labelled = read_labelled(data, kind_of(names))
    views = choose_views(names, labelled.kind, table_columns(labelled))
    fetch_networks(views)
    extracted = extract(labelled.examples, labelled.kind, views, None)
    return list(extracted.features.values()), np.array([each.label[-1] for each in extracted.examples])


def timed(function, *arguments, **options):
    """Return a call's result and its seconds."""
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def table(header, rows):
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
