"""Accuracy on ESC-10's five official folds: foresift's defaults beside a random forest on MFCC statistics.

    python benchmarks/sound_esc10.py FOLDER

FOLDER holds the clips and esc10.csv, with the columns `path`, `label` and `fold`. ESC-10 is Karol J. Piczak's
(CC BY 3.0), and part of https://github.com/karolpiczak/ESC-50.
"""

import argparse
import csv
import os
import tempfile
from pathlib import Path

import numpy as np
from scipy.fft import dct
from scipy.signal import spectrogram
from sklearn.ensemble import RandomForestClassifier

import foresift
from foresift.sources.item import SAMPLE_RATE
from foresift.sources.media.sound import decode_sound


def mfcc_statistics(path: str) -> np.ndarray:
    """The mean and standard deviation of 13 MFCCs over 40 mel bands."""
    hertz, _, power = spectrogram(decode_sound(path).samples, SAMPLE_RATE, "hann", 1024, 512)
    edges = np.geomspace(700, 700 + SAMPLE_RATE / 2, 42) - 700
    filters = np.array([np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(40)])
    decibels = 10 * np.log10(filters @ power + 1e-20)
    cepstra = dct(np.maximum(decibels, decibels.max() - 80), axis=0, norm="ortho")[:13]
    return np.concatenate([cepstra.mean(axis=1), cepstra.std(axis=1)])


def write_table(path: Path, rows: list[dict[str, str]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    with (folder / "esc10.csv").open(newline="", encoding="utf-8") as file:
        rows = [row | {"path": str(folder / row["path"])} for row in csv.DictReader(file)]
    labels, folds = (np.array([row[column] for row in rows]) for column in ("label", "fold"))
    statistics = np.array([mfcc_statistics(row["path"]) for row in rows])

    print("| Test fold | foresift | Random forest on MFCC statistics |\n|---|---|---|")
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FORESIFT_CACHE"] = scratch
        for fold in np.unique(folds):
            train = write_table(Path(scratch, "train.csv"), [row for row in rows if row["fold"] != fold])
            test = write_table(Path(scratch, "test.csv"), [row for row in rows if row["fold"] == fold])
            ours = foresift.train(train).evaluate(test).accuracy
            held = folds == fold
            forest = RandomForestClassifier(500, random_state=0).fit(statistics[~held], labels[~held])
            results.append((ours, forest.score(statistics[held], labels[held])))
            print("| {} | {:.1%} | {:.1%} |".format(fold, *results[-1]), flush=True)
    print("| Mean | {:.1%} | {:.1%} |".format(*np.mean(results, axis=0)))


if __name__ == "__main__":
    main()
