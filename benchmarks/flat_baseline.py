"""The baselines: one network's embedding at 224 px, logistic regression, and the least-expected-cost rule.

The flat baseline uses DINOv2-small's class token, and the strong baseline SigLIP 2's pooled embedding. Both borrow
foresift's int8 ONNX graphs, so they have the same fused attention and shortened last layers.
As a program it labels a folder with one single-threaded process per core:

    python benchmarks/flat_baseline.py GRAPH.onnx HEAD.npz FOLDER OUT.jsonl
    python benchmarks/flat_baseline.py --decode SIZE FOLDER
"""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path
from typing import Any

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
from PIL import Image, ImageOps

NETWORKS = {"Flat baseline": ("dinov2:224", 384), "Strong baseline": ("siglip2", 768)}
"""Each baseline's view, and how many of that view's first columns are its embedding."""


def photos_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))


def decode(size: int, path: Path) -> np.ndarray | None:
    try:
        with Image.open(path) as image:
            image.draft("RGB", (size, size))
            upright = ImageOps.exif_transpose(image).convert("RGB")
        return np.asarray(upright.resize((size, size), Image.Resampling.BICUBIC))
    except (OSError, ValueError):
        return None


def _decodes(size: int, path: Path) -> bool:
    return decode(size, path) is not None


@cache
def _session(graph: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def embed(graph: Path, path: Path) -> np.ndarray | None:
    pixels = decode(224, path)
    return None if pixels is None else _session(graph).run(None, {"picture": pixels})[0][0]


def in_parallel(function: Callable[[Path], Any], paths: Sequence[Path], chunk: int = 4) -> Iterator[Any]:
    with Pool(len(os.sched_getaffinity(0)) if sys.platform == "linux" else None) as pool:
        yield from pool.imap(function, paths, chunk)


def fit_head(tokens: np.ndarray, labels: Sequence[str]) -> dict[str, np.ndarray]:
    """Fit the regression, with C chosen by cross-validated log loss, or 100 where a class has one example."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV

    centre = tokens.mean(axis=0)
    rows, best = _unit(tokens - centre), LogisticRegression(C=100, max_iter=1000)
    if (folds := min(5, *Counter(labels).values())) > 1:
        search = GridSearchCV(best, {"C": [3, 10, 30, 100, 300, 1000]}, scoring="neg_log_loss", cv=folds)
        best = search.fit(rows, labels).best_estimator_
    else:
        best.fit(rows, labels)
    weights, bias = best.coef_.T, best.intercept_
    if len(best.classes_) == 2:
        weights, bias = np.c_[0 * weights, weights], np.r_[0, bias]
    return {"centre": centre, "weights": weights, "bias": bias, "classes": best.classes_}


def probabilities(head: dict[str, np.ndarray], tokens: np.ndarray) -> np.ndarray:
    logits = _unit(tokens - head["centre"]) @ head["weights"] + head["bias"]
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def main(arguments: list[str]) -> None:
    if arguments[0] == "--decode":
        print(sum(in_parallel(partial(_decodes, int(arguments[1])), photos_in(Path(arguments[2])), 32)))
        return
    graph, head_file, folder, output = map(Path, arguments)
    head, paths = dict(np.load(head_file)), photos_in(folder)
    width = len(head["centre"])
    with output.open("w") as file:
        for path, token in zip(paths, in_parallel(partial(embed, graph), paths), strict=True):
            labels = (
                [] if token is None else head["classes"][probabilities(head, token[:width]) > 0.5].tolist()
            )
            print(json.dumps({"id": str(path), "labels": labels}), file=file)


if __name__ == "__main__":
    main(sys.argv[1:])
