"""The method's formulas in plain dense NumPy, and small data. Nothing here calls foresift."""

import numpy as np
from scipy.spatial.distance import cdist

from foresift.svm.tasks import Tasks


def blobs(per_class, classes=3, columns=7, spread=1.0, seed=0):
    """Return shuffled Gaussian classes. Their centres do not depend on the seed."""
    centres = np.random.default_rng(99).normal(size=(classes, columns))
    random = np.random.default_rng(seed)
    y = random.permutation(np.repeat(np.arange(classes), per_class))
    return centres[y] + spread * random.normal(size=(len(y), columns)), y


def distances(nodes, new):
    """Return squared distances among nodes and from nodes to new rows, over the nodes' mean."""
    among = cdist(nodes, nodes, "sqeuclidean")
    return among / among.mean(), cdist(nodes, new, "sqeuclidean") / among.mean()


def normalised(among, across):
    """Centre a kernel and its (nodes, new) columns, and scale them to a trace of N."""
    centring = np.eye(len(among)) - 1 / len(among)
    gram = centring @ among @ centring
    columns = centring @ (across - among.mean(axis=1, keepdims=True))
    return gram * len(gram) / np.trace(gram), columns * len(gram) / np.trace(gram)


def rbf(nodes, new):
    return normalised(*(np.exp(-part) for part in distances(nodes, new)))


def normalised_laplacian(weights):
    degrees = weights.sum(axis=1)
    return np.eye(len(weights)) - weights / np.sqrt(np.outer(degrees, degrees))


def knn_laplacian(views):
    fused = np.mean([distances(view, view)[0] for view in views], axis=0)
    edges = np.zeros(fused.shape, bool)
    np.put_along_axis(edges, np.argsort(fused, axis=1)[:, 1:6], True, axis=1)
    weights = edges * np.exp(-fused / fused[edges].mean())
    return normalised_laplacian(np.maximum(weights, weights.T))


def class_laplacian(y, nodes):
    weights = np.zeros((nodes, nodes))
    weights[: len(y), : len(y)] = (y[:, None] == y) / np.bincount(y)[y]
    return np.diag(weights.sum(axis=1)) - weights


def full_laplacian(views):
    weights = np.exp(-np.mean([distances(view, view)[0] for view in views], axis=0))
    return np.diag(weights.sum(axis=1)) - weights


def base(gram, columns, laplacian, strength, labelled):
    """Return a base kernel on all nodes, its (nodes, new) columns, its scale s and its scaled Laplacian."""
    identity = np.eye(len(gram))
    laplacian = 0 * gram if laplacian is None else laplacian / np.mean(np.diag(laplacian @ gram))
    laplacian = strength * laplacian
    kernel = gram @ np.linalg.inv(identity + laplacian @ gram)
    block = kernel[:labelled, :labelled]
    scale = block.diagonal().mean() - block.mean()
    return kernel / scale, np.linalg.solve(identity + gram @ laplacian, columns) / scale, scale, laplacian


def one_against_rest(y):
    signs = np.where(y[:, None] == np.unique(y), 1, -1).astype(np.int8)
    return signs[:, 1:] if signs.shape[1] == 2 else signs


def tree_tasks(y):
    """Return the tasks of a chain of nodes followed by the leaves."""
    leaves = y.max() + 1
    nodes = [np.where(y == leaf, 1, -1) * (y >= leaf) for leaf in range(leaves - 1)]
    targets = np.column_stack([*nodes, *(np.where(y == leaf, 1, -1) for leaf in range(leaves))])
    folds = np.empty(len(y), int)
    folds[np.argsort(y, kind="stable")] = np.arange(len(y)) % 5
    return Tasks(targets.astype(np.int8), y, np.ones(len(y)), folds[None])
