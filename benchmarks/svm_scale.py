"""The landmark solver on Fashion-MNIST: growth with the rows, unlabelled rows and rare classes.

Usage: python benchmarks/svm_scale.py FOLDER

FOLDER holds the four .gz files of github.com/zalandoresearch/fashion-mnist.
"""

import resource
import sys

import numpy as np
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import SVC
from svm_data import fashion, table, timed

from foresift import MultiplexSVC

SHIRT, T_SHIRT = 6, 0


def growth(X, y, test, truth):
    rows = []
    for landmarks in (500, 2500):
        model = MultiplexSVC(n_landmarks=landmarks)
        few, whole = (timed(model.fit, X[:count], y[:count])[1] for count in (len(X) // 10, len(X)))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
        times = [f"{few:.1f} s", f"{whole:.1f} s ({whole / few:.1f}x)"]
        rows.append([f"{landmarks:,}", *times, f"{model.score(test, truth):.2%}", f"{peak:.2f} GB"])
    table(["Landmarks", "Fit 6,000 rows", "Fit 60,000 rows", "Accuracy", "Peak memory, with the data"], rows)


def unlabelled(X, y, test, truth):
    rows = []
    for labels in (100, 1000):
        without = MultiplexSVC().fit(X[:labels], y[:labels]).score(test, truth)
        model, seconds = timed(MultiplexSVC().fit, X[:labels], y[:labels], X_unlabeled=X[labels:10_000])
        rows.append([f"{labels:,}", f"{without:.2%}", f"{model.score(test, truth):.2%}", f"{seconds:.1f} s"])
    table(["Labelled rows of 10,000", "Alone (exact)", "With the rest unlabelled (landmark)", "Fit"], rows)


def imbalance(X, y, test, truth):
    train = np.r_[np.flatnonzero(y == T_SHIRT), np.flatnonzero(y == SHIRT)[:60]]
    pair = np.isin(truth, (SHIRT, T_SHIRT))
    rows = []
    for name, model in (
        ("`MultiplexSVC`, landmark", MultiplexSVC()),
        ("`MultiplexSVC`, exact", MultiplexSVC(solver="exact")),
        ("`SVC(C=10)`", SVC(C=10)),
    ):
        rows.append([name])
        for class_weight in (None, "balanced"):
            labels = model.set_params(class_weight=class_weight).fit(X[train], y[train]).predict(test[pair])
            rows[-1].append(f"{balanced_accuracy_score(truth[pair], labels):.1%}")
    table(["60 shirts, 6,000 T-shirts", "Balanced accuracy", 'With `class_weight="balanced"`'], rows)


def main(folder):
    data = (*fashion(folder, "train"), *fashion(folder, "t10k"))
    for solver in ("exact", "landmark"):  # Compiles the inner loops, once per installation.
        MultiplexSVC(solver=solver).fit(data[0][:100], data[1][:100])
    for benchmark in (growth, unlabelled, imbalance):
        benchmark(*data)


if __name__ == "__main__":
    main(*sys.argv[1:])
