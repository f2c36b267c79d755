"""Check and arrange what a user hands to `MultiplexSVC`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from foresift.errors import UsageError, suggest
from foresift.svm import graphs
from foresift.svm.graphs import GRAPHS, Laplacian
from foresift.svm.kernels import KINDS, centred

_PROBE_ROWS = 500  # Rows of a precomputed kernel whose eigenvalues are checked.
_COUNTS = ("n_neighbors", "degree", "n_landmarks", "max_iter")
_OPTIONAL = ("graph_strength", "gamma", "n_landmarks")
_CHOICES = {
    "loss": ("squared_hinge", "hinge"),
    "standardize": ("auto", True, False),
    "view_shares": ("auto", "equal"),
    "solver": ("auto", "exact", "landmark"),
}


def check_parameters(given: Mapping[str, Any]) -> None:
    """Refuse a number out of range, or an unknown choice, among the estimator's parameters."""

    def require(name: str, valid: bool, wanted: str) -> None:
        if not valid and not (name in _OPTIONAL and given[name] is None):
            raise UsageError(f"The {name!r} parameter of MultiplexSVC must be {wanted}, not {given[name]!r}.")

    numbers = {name: float(value) if isinstance(value, Real) else np.nan for name, value in given.items()}
    for name in _COUNTS:
        require(name, isinstance(given[name], Integral) and numbers[name] >= 1, "a whole number from 1 up")
    for name in ("C", "gamma", "tol"):
        require(name, 0 < numbers[name] < np.inf, "a number above 0")
    require("graph_strength", 0 <= numbers["graph_strength"] < np.inf, "a number from 0 up")
    require("p", numbers["p"] >= 1, "a number from 1 up to infinity")
    for name, choices in _CHOICES.items():
        require(name, np.isscalar(given[name]) and given[name] in choices, f"one of {choices}")
    for name in ("views", "kernel", "graphs"):
        require(name, np.iterable(given[name]) or (name == "views" and given[name] is None), "a list")


def row_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """Return (rows,) weights from None, one number, or a number for each row."""
    if sample_weight is None or isinstance(sample_weight, Real):
        sample_weight = np.full(rows, 1 if sample_weight is None else sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise UsageError(
            f"sample_weight has shape {weights.shape}, but X has {rows} rows. Give one for each."
        )
    return weights


def view_columns(views: Sequence[int] | None, columns: int) -> list[slice]:
    """Turn column counts into each view's columns."""
    counts = [columns] if views is None else list(views)
    if not all(isinstance(count, Integral) and count > 0 for count in counts):
        raise UsageError(f"views={views!r} must list each view's number of columns, such as [76, 216, 64].")
    if sum(counts) != columns:
        raise UsageError(
            f"views={views!r} adds up to {sum(counts)} columns, but X has {columns}. "
            "Give one count for each view, in the order of the columns."
        )
    return [slice(int(start), int(stop)) for start, stop in pairwise(np.cumsum([0, *counts]))]


def kernel_kinds(kernel: str | Sequence[str], views: int) -> list[str]:
    """Return the name of each view's kernel."""
    kinds = [kernel] * views if isinstance(kernel, str) else list(kernel)
    if len(kinds) != views:
        raise UsageError(
            f"kernel={kernel!r} names {len(kinds)} kernels for {views} views. Give one, or one each."
        )
    for kind in kinds:
        if kind not in KINDS:
            raise UsageError(f"kernel={kind!r} is not one of {', '.join(KINDS)}.{suggest(str(kind), KINDS)}")
    return kinds


def check_not_negative(kind: str, raw: np.ndarray, view: int) -> None:
    """Refuse negative values under the chi-squared kernel."""
    if kind == "chi2" and raw.min() < 0:
        raise UsageError(
            f"Negative values in data: view {view} holds {raw.min():g}, "
            "and the chi2 kernel is for histograms. Use kernel='rbf' for this view."
        )


def check_precomputed(raw: np.ndarray, view: int) -> None:
    """Refuse a precomputed view that is no kernel matrix, judging its values on evenly spaced rows."""
    if raw.shape[0] != raw.shape[1]:
        raise UsageError(
            f"View {view} is precomputed, so it must be a square matrix, but it has {raw.shape[1]} "
            f"columns for {len(raw)} training rows. "
            "Give one column for each labelled row, then each unlabelled row."
        )
    step = -(-len(raw) // _PROBE_ROWS)
    probe = raw[::step, ::step].astype(np.float64)
    rounding = 1e-5 * np.abs(probe).max()
    if np.abs(probe - probe.T).max() > rounding:
        raise UsageError(f"View {view} is precomputed but not symmetric. Order its columns as its rows.")
    least = np.linalg.eigvalsh(centred(probe))[0]
    if least < -rounding * np.sqrt(len(probe)):
        raise UsageError(
            f"View {view} is precomputed but has the eigenvalue {least:.3g}, so it is no kernel. "
            "If it holds distances, pass exp(-distances / their mean)."
        )


def own_graphs(adjacency: Any, rows: int) -> dict[str, Laplacian]:
    """Turn one adjacency matrix, a list of them or a dict of named ones into Laplacians."""
    if adjacency is None:
        return {}
    if isinstance(adjacency, list | tuple) and all(np.ndim(matrix) == 2 for matrix in adjacency):
        adjacency = {f"adjacency_{number}": matrix for number, matrix in enumerate(adjacency)}
    elif not isinstance(adjacency, Mapping):
        adjacency = {"adjacency": adjacency}
    laplacians = {}
    for name, given in adjacency.items():
        if name in GRAPHS:
            raise UsageError(f"adjacency {name!r} has the name of a built-in graph. Give it another.")
        if np.shape(given) != (rows, rows):
            raise UsageError(
                f"adjacency {name!r} has shape {np.shape(given)}, not ({rows}, {rows}). "
                "Give one row and column for each labelled row, then each unlabelled row."
            )
        matrix = sparse.csr_array(given, dtype=np.float64)
        wrong = matrix.data[~(np.isfinite(matrix.data) & (matrix.data >= 0))]
        if len(wrong):
            raise UsageError(
                f"adjacency {name!r} holds {wrong[0]:g}. Edge weights must be finite and at least 0."
            )
        laplacians[name] = graphs.from_adjacency(matrix)
    return laplacians


def graph_names(chosen: str | Sequence[str], own: Sequence[str]) -> tuple[str, ...]:
    """Return the bases that the user listed, followed by the user's own graphs."""
    names = [chosen] if isinstance(chosen, str) else list(chosen)
    valid = (*GRAPHS, *own)
    for name in names:
        if name not in valid:
            raise UsageError(
                f"graphs names {name!r}, which is not one of {', '.join(valid)}.{suggest(str(name), valid)}"
            )
    return tuple(dict.fromkeys([*names, *own])) or (graphs.PLAIN,)


def merge_duplicates(
    rows: np.ndarray, classes: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index and summed weight of each distinct (row, class) that has any weight.

    They come in an order set by their values. A repeated row and a weighted one thus give the same model, and
    no row is its own neighbour or sits on both sides of a fold.
    """
    whole_rows = np.ascontiguousarray(rows).view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
    order = np.argsort(whole_rows, kind="stable")
    order = order[np.argsort(classes[order], kind="stable")]
    order = order[weights[order] > 0]
    fresh = [classes[a] != classes[b] or whole_rows[a] != whole_rows[b] for a, b in pairwise(order)]
    starts = np.flatnonzero([True, *fresh])
    return order[starts], np.add.reduceat(weights[order], starts)
