"""MultiplexSVC() beside SVC(C=10) on 20,000 rows of Fashion-MNIST's raw pixels.

Usage: python benchmarks/svm_fashion.py FOLDER

FOLDER holds the four .gz files of github.com/zalandoresearch/fashion-mnist.
"""

import sys
from itertools import combinations

import numpy as np
from sklearn.svm import SVC
from svm_data import fashion, table, timed

from foresift import MultiplexSVC
from foresift.svm.scorer import squared_distances

ROWS = 20_000


def through_blas(model, gamma):
    """Return a function that predicts as the SVC does, by float32 matrix products."""
    vectors = model.support_vectors_.astype(np.float32)
    owners = np.repeat(np.arange(len(model.classes_)), model.n_support_)
    first, second = np.array(list(combinations(range(len(model.classes_)), 2))).T
    coefficients = (owners[:, None] == first) * model.dual_coef_[second - 1].T
    coefficients = (coefficients + (owners[:, None] == second) * model.dual_coef_[first].T).astype(np.float32)
    ballots = np.eye(len(model.classes_))

    def predict(rows):
        blocks = np.array_split(rows.astype(np.float32), len(rows) // 1000)
        scores = [np.exp(-gamma * squared_distances(block, vectors)) @ coefficients for block in blocks]
        wins = np.vstack(scores) + model.intercept_ > 0
        return model.classes_[(wins @ ballots[first] + ~wins @ ballots[second]).argmax(axis=1)]

    return predict


def main(folder):
    X, y = (part[:ROWS] for part in fashion(folder, "train"))
    test, truth = fashion(folder, "t10k")
    MultiplexSVC(solver="landmark").fit(X[:100], y[:100])  # Compiles the inner loops, once per installation.
    ours, our_fit = timed(MultiplexSVC().fit, X, y)
    our_labels, our_time = timed(ours.predict, test)
    peer, peer_fit = timed(SVC(C=10).fit, X, y)
    rows = [
        ["`MultiplexSVC()`", f"{np.mean(our_labels == truth):.2%}", f"{our_fit:.1f} s", f"{our_time:.2f} s"]
    ]
    blas = through_blas(peer, float(1 / (X.shape[1] * X.var())))
    for name, predict in (("`SVC(C=10)`", peer.predict), ("The same through BLAS", blas)):
        labels, seconds = timed(predict, test)
        fit = f"{peer_fit:.1f} s ({peer_fit / our_fit:.1f}x)"
        rows.append(
            [name, f"{np.mean(labels == truth):.2%}", fit, f"{seconds:.2f} s ({seconds / our_time:.1f}x)"]
        )
    table(["Model", "Accuracy", "Fit", f"Predict {len(test):,} rows"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
