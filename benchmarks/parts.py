"""Labels on parts of files, each beside its baseline: bird calls, calls in long recordings, and boxes.

python benchmarks/parts.py birds FOLDER    train.csv and test.csv: path, start, end, label (NIPS4B 2013)
python benchmarks/parts.py calls FOLDER    esc10.csv: path, label, fold (ESC-10)
python benchmarks/parts.py boxes FOLDER    boxes.csv: path, label, x, y, width, height (COCO 2017)
"""

import argparse
import csv
import json
import math
import resource
import tempfile
import wave
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from flat_baseline import fit_head, probabilities
from harness import foresift_process, print_table
from scipy.signal import spectrogram
from sklearn.ensemble import ExtraTreesRegressor

import foresift
from foresift.sources.item import Item, Part
from foresift.sources.kinds import PICTURES, Reading
from foresift.sources.media.sound import decode_sound
from foresift.views.cache import ViewCache
from foresift.views.catalogue import built_in_views
from foresift.views.features import Features

RATE = 32_000
CALLS = ("dog_bark", "rooster", "baby_cry", "person_sneeze")
BACKGROUNDS = ("rain", "sea_waves", "fire_crackling")


def read_rows(table: Path) -> list[dict]:
    with table.open(newline="", encoding="utf-8") as file:
        return [row | {"path": str(table.parent / row["path"])} for row in csv.DictReader(file)]


def write_rows(table: Path, rows: list[dict]) -> Path:
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return table


def write_wave(path: Path, samples: np.ndarray, repeats: int = 1) -> str:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        for _ in range(repeats):
            file.writeframes((samples / np.abs(samples).max() * 32_000).astype("<i2").tobytes())
    return str(path)


def band_statistics(samples: np.ndarray) -> np.ndarray:
    """The mean, spread, peak and flux of 40 mel bands in each second (seconds, 160)."""
    rows, edges = [], np.geomspace(700, 700 + RATE / 2, 42) - 700
    for second in range(math.ceil(len(samples) / RATE - 0.05)):
        part = np.resize(samples[second * RATE : (second + 1) * RATE], RATE)
        hertz, _, power = spectrogram(part, RATE, "hann", 512, 256)
        filters = np.array([np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(40)])
        bands = np.log(filters @ power + 1e-14)
        rows.append(np.r_[bands.mean(1), bands.std(1), bands.max(1), np.abs(np.diff(bands)).mean(1)])
    return np.array(rows)


def seconds_of(spans) -> set[tuple[str, int, str]]:
    """Each (path, second, label) that some (path, start, end, label) touches."""
    return {
        (path, second, label)
        for path, start, end, label in spans
        for second in range(int(start), math.ceil(end - 0.01))
    }


def spans_of(rows: list[dict]) -> list[tuple[str, float, float, str]]:
    return [(row["path"], float(row["start"]), float(row["end"]), row["label"]) for row in rows if row["end"]]


def extra_trees(rows: list[dict], paths: list[str]) -> list[set[tuple[str, int, str]]]:
    """The baseline's labels on the seconds of `paths`, at each of several thresholds."""

    def measure(files):
        blocks = {path: band_statistics(decode_sound(path, RATE).samples) for path in files}
        return [(path, n) for path in blocks for n in range(len(blocks[path]))], np.vstack([*blocks.values()])

    truth = seconds_of(spans_of(rows))
    labels = sorted({label for _, _, label in truth})
    keys, features = measure(dict.fromkeys(row["path"] for row in rows))
    marks = np.array([[(*key, label) in truth for label in labels] for key in keys])
    trees = ExtraTreesRegressor(100, max_features="sqrt", random_state=0).fit(features, marks)
    keys, features = measure(paths)
    scores = trees.predict(features)
    return [
        {(*keys[row], labels[column]) for row, column in np.argwhere(scores > threshold)}
        for threshold in np.arange(0.05, 0.55, 0.05)
    ]


def f1(found: set, truth: set) -> float:
    return 2 * len(found & truth) / (len(found) + len(truth))


def birds(folder: Path, scratch: Path) -> None:
    test = read_rows(folder / "test.csv")
    paths, truth = list(dict.fromkeys(row["path"] for row in test)), seconds_of(spans_of(test))
    model = foresift.train(folder / "train.csv")
    model.save(scratch / "birds.sift")

    def own(miss: float) -> float:
        verdicts = model.tune(costs={"default": {"miss": miss}}).classify(paths)
        return f1(seconds_of((v.id, v.time, v.end, label) for v in verdicts for label in v.labels), truth)

    trees = [f1(each, truth) for each in extra_trees(read_rows(folder / "train.csv"), paths)]
    rows = [("foresift", own(1), own(3)), ("Extra trees", trees[-1], trees[4])]
    headings = ["Micro F1 over seconds", "A miss costs 1 (threshold 0.5)", "A miss costs 3 (threshold 0.25)"]
    print_table(headings, [(name, *(f"{score:.3f}" for score in scores)) for name, *scores in rows])

    five_minutes = np.resize(np.concatenate([decode_sound(path, RATE).samples for path in paths]), 300 * RATE)
    rows = []
    for minutes in (5, 60):
        sound = write_wave(scratch / "long.wav", five_minutes, minutes // 5)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        run = foresift_process("run", scratch / "birds.sift", sound, "--workers", 1)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        rows.append((minutes, f"{seconds:.0f}", f"{run.megabytes:.0f}"))
    print_table(["Minutes of sound", "CPU seconds", "Peak MB"], rows)


def mixture(path: Path, clips: list[dict], count: int, seed: int) -> list[dict]:
    """Write ten minutes of backgrounds with the loudest second of `count` calls at 10 dB, and give their spans."""
    rng = np.random.default_rng(seed)
    beds = [decode_sound(row["path"], RATE).samples for row in clips if row["label"] in BACKGROUNDS]
    samples = np.concatenate([beds[n] / beds[n].std() for n in np.resize(rng.permutation(len(beds)), 121)])
    samples, rows = samples[: 600 * RATE], []
    by_label = [[row for row in clips if row["label"] == label] for label in CALLS]
    for number in range(count):
        row = by_label[number % len(CALLS)][number // len(CALLS)]
        call = decode_sound(row["path"], RATE).samples
        energy = np.cumsum(np.square(call), dtype=float)
        call = call[(energy[RATE:] - energy[:-RATE]).argmax() :][:RATE]
        start = round((number + rng.uniform(0.3, 0.6)) * 600 / count, 2)
        samples[round(start * RATE) :][:RATE] += call / call.std() * 10**0.5
        rows.append({"path": str(path), "start": start, "end": start + 1, "label": row["label"]})
    write_wave(path, samples)
    return rows


def calls(folder: Path, scratch: Path) -> None:
    """Each of the five folds in turn gives the test's calls and backgrounds, and the others the training data."""
    folds = np.array([calls_of_fold(folder, scratch, fold) for fold in "12345"])
    names = ("foresift, from spans", "foresift, from whole clips", "Extra trees, best threshold in hindsight")
    rows = [
        (name, f"{found / 32:.0%}", f"{misnamed:.1f}", f"{false:.1f}", f"{error:.2f}")
        for name, (found, misnamed, false, error) in zip(names, folds.mean(axis=0), strict=True)
    ]
    headings = [
        "Calls found",
        "Wrong names on a call",
        "Events in the background",
        "Error of a start or end, s",
    ]
    print_table(["Method", *headings], rows)


def calls_of_fold(folder: Path, scratch: Path, fold: str) -> list[tuple[int, int, int, float]]:
    clips = [row for row in read_rows(folder / "esc10.csv") if row["label"] in CALLS + BACKGROUNDS]
    train = [row for row in clips if row["fold"] != fold]
    test = mixture(scratch / "test.wav", [row for row in clips if row["fold"] == fold], 32, 1)
    annotated = mixture(scratch / "train.wav", train, 96, 0)
    whole = [
        {"path": row["path"], "label": row["label"] if row["label"] in CALLS else "background"}
        for row in train
    ]

    def score(events: list[tuple[float, float, str]]) -> tuple[int, int, int, float]:
        """The calls found, the events that give a call a wrong name, those at no call, and the mean error in time."""
        near = [[e for e in events if e[0] < row["end"] and e[1] > row["start"]] for row in test]
        hits = [[e for e in own if e[2] == row["label"]] for row, own in zip(test, near, strict=True)]
        errors = [
            (abs(own[0][0] - row["start"]), abs(own[-1][1] - row["end"]))
            for row, own in zip(test, hits, strict=True)
            if own
        ]
        at_calls, right = ({event for own in each for event in own} for each in (near, hits))
        return len(errors), len(at_calls - right), len(set(events) - at_calls), float(np.mean(errors or 0))

    rows, output = [], scratch / "events.jsonl"
    for data in (annotated, whole):
        model = foresift.train(write_rows(scratch / "train.csv", data), {"costs": {"background": "ignore"}})
        model.save(scratch / "m.sift")
        foresift_process(
            "run", scratch / "m.sift", scratch / "test.wav", "--events", "-o", output, "--overwrite"
        )
        events = map(json.loads, output.read_text().splitlines())
        rows.append(score([(each["start"], each["end"], each["label"]) for each in events]))
    results = []
    for found in extra_trees(annotated, [str(scratch / "test.wav")]):
        runs = defaultdict(list)
        for _, second, label in sorted(found):
            joined = runs[label] and runs[label][-1][1] == second
            runs[label].append((runs[label].pop()[0] if joined else second, second + 1, label))
        results.append(score([run for own in runs.values() for run in own]))
    return [*rows, max(results, key=lambda result: result[0] - result[1] - result[2])]


def boxes(folder: Path, scratch: Path, most: int = 450) -> None:
    """A third of the pictures are the test. At most `most` boxes are used, evenly among the ten classes."""
    rows = read_rows(folder / "boxes.csv")
    classes = [label for label, _ in Counter(row["label"] for row in rows).most_common(10)]
    rows = [rows[n] for n in np.random.default_rng(0).permutation(len(rows)) if rows[n]["label"] in classes]
    seen = Counter()
    ranks = [seen.update([row["label"]]) or seen[row["label"]] for row in rows]
    rows = sorted((rows[n] for n in np.argsort(ranks, kind="stable")[:most]), key=lambda row: row["path"])
    pictures = np.unique([row["path"] for row in rows], return_inverse=True)[1]
    held, labels = pictures % 3 == 0, np.array([row["label"] for row in rows])

    model = foresift.train(write_rows(scratch / "train.csv", list(np.array(rows)[~held])))
    ours = model.evaluate(write_rows(scratch / "test.csv", list(np.array(rows)[held])))

    box = ("x", "y", "width", "height")
    items = [Item("", row["path"], Part(box=tuple(float(row[key]) for key in box))) for row in rows]
    view, cache = built_in_views()["siglip2"], ViewCache()
    vectors = Features(items, Reading(PICTURES, model.reading.size), cache).take([view])[1][view.name]
    cache.close()
    head = fit_head(vectors[~held], labels[~held])
    chances, truth = probabilities(head, vectors[held]), labels[held, None] == head["classes"]
    cost, accuracy = (
        ((chances > 0.5) != truth).sum(axis=1).mean(),
        truth[chances == chances.max(axis=1)[:, None]].mean(),
    )
    print(f"{(~held).sum()} boxes to train on, {held.sum()} to test.\n")
    print_table(
        ["Method", "Cost a box", "Accuracy"],
        [
            ("foresift", f"{ours.cost:.3f}", f"{ours.accuracy:.1%}"),
            ("Strong baseline", f"{cost:.3f}", f"{accuracy:.1%}"),
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=["birds", "calls", "boxes"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = {"birds": birds, "calls": calls, "boxes": boxes}[arguments.benchmark]
        benchmark(arguments.folder.resolve(), Path(scratch))


if __name__ == "__main__":
    main()
