"""Photos a second and their cost: whole `foresift run` processes beside the int8 baselines, and beside decoding alone.

python benchmarks/throughput.py DATA [--keep FOLDER [--prepare]] [--plot docs/cost-speed.png] [--only cache|classic]

DATA holds sports/ (train/, test/), trap/ (early.csv, later.csv) and shop/ (train.csv, test.csv). Models are trained
and their costs measured first, with the view cache; `--keep` keeps those for the next time, and `--prepare` stops
there. The timed runs have the cache off, so a sports photo that is linked twice costs as much the second time.
A baseline does the same work for every photo, so it is timed on a handful and on `--sample`, and that line is
extended to as many photos as foresift gets. Costs are those of cost.py, on the photos of known concepts.

`--only cache` times a run on the sports with no cache, with an empty one and with a full one. `--only classic` times
the classic views beside decoding.
"""

from __future__ import annotations

import argparse
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import flat_baseline
import numpy as np
from cost import Baseline
from harness import Measured, foresift_process, measure, print_table

import foresift
from foresift.cores import usable_cores
from foresift.sources.labelled import read_labelled
from foresift.views.cache import cache_folder
from foresift.views.catalogue import built_in_views

BASELINE = Path(flat_baseline.__file__)
SPORTS = Path(__file__).with_name("projects") / "sports.yaml"
SETS = {"sports": ("train", "test"), "trap": ("early.csv", "later.csv"), "shop": ("train.csv", "test.csv")}
FLAT, STRONG = flat_baseline.NETWORKS
WORDS = "words alone"
NO_CACHE = {"FORESIFT_CACHE_MB": "0", "FORESIFT_DEVICE": "cpu"}
_CHUNK = 4
"""The photos that a baseline's process takes at a time."""


@dataclass(frozen=True)
class Point:
    name: str
    cost: float
    speed: float
    """Photos a second."""
    megabytes: float


def link(paths: Sequence[Path], scratch: Path) -> Path:
    """Give a new folder of links to the photos, in their order."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    for number, path in enumerate(paths):
        os.symlink(path.resolve(), folder / f"{number:06}{path.suffix}")
    return folder


def sports_photos(data: Path, count: int) -> list[Path]:
    """The test photos, shuffled, and repeated to make `count`."""
    paths = flat_baseline.photos_in(data / "sports" / "test")
    return [paths[index] for index in np.resize(np.random.default_rng(0).permutation(len(paths)), count)]


def time_run(model: Path, folder: Path, env: dict[str, str] = NO_CACHE) -> Measured:
    return foresift_process("run", model, folder, "-o", folder.with_name("out.jsonl"), "--overwrite", env=env)


def saved(model: foresift.Model, path: Path) -> Path:
    model.save(path)
    return path


def models_of(name: str, train: Path, budgets: Sequence[str]) -> Iterator[tuple[str, foresift.Model]]:
    model = foresift.train(train, {"sports": SPORTS, "trap": SPORTS.with_name("trap.yaml")}.get(name))
    yield "defaults", model
    if name == "sports":
        yield from ((budget, model.tune(budget=budget)) for budget in budgets)
        yield WORDS, foresift.train(None, SPORTS)


def with_recall_target(model: foresift.Model) -> tuple[str, foresift.Model]:
    """Ignore the blanks, and promise the highest of some recalls that the data supports."""
    for recall in (0.98, 0.95, 0.9, 0.8):
        try:
            return f"recall {recall}", model.tune(
                costs={"empty": "ignore"}, targets={"animal": {"recall": recall}}
            )
        except foresift.ForesiftError as error:
            refusal = error
    raise refusal


def prepare(name: str, options: argparse.Namespace, kept: Path) -> dict[str, dict[str, float]]:
    """Save a set's models and its baselines' heads in `kept`. Give each model's cost and the baselines' beside it."""
    if (record := kept / "costs.json").exists():
        return json.loads(record.read_text())
    kept.mkdir(parents=True, exist_ok=True)
    train, test = (options.data / name / part for part in SETS[name])
    baselines = {peer: Baseline(peer, train, test) for peer in (STRONG, FLAT)[: 1 + (name == "sports")]}
    for peer, baseline in baselines.items():
        np.savez(kept / f"{peer}.npz", **baseline.head)
    costs = {}
    for setting, model in models_of(name, train, options.budgets):
        if name == "trap":
            setting, model = with_recall_target(model)
        model.save(kept / f"{setting}.sift")
        result = model.evaluate(test)
        charged = {peer: baseline.item_costs(result) for peer, baseline in baselines.items()}
        known = baselines[STRONG].known(result)
        costs[setting] = {
            key: own[known].mean() for key, own in (charged | {"own": result.item_costs}).items()
        }
    record.write_text(json.dumps(costs))
    return costs


def time_baseline(peer: str, kept: Path, sample: Sequence[Path], scratch: Path) -> Callable[[int], Measured]:
    """Time a baseline, and give what it would take for any number of photos."""
    graph, few = built_in_views()[flat_baseline.NETWORKS[peer][0]].network.fetch(), _CHUNK * usable_cores()
    _, start, whole = (  # The first run only brings the graph's file into memory.
        measure(BASELINE, graph, kept / f"{peer}.npz", link(paths, scratch), scratch / "peer.jsonl")
        for paths in (sample[:few], sample[:few], sample)
    )
    each = (whole.seconds - start.seconds) / (len(sample) - few)
    return lambda count: replace(whole, seconds=whole.seconds + each * (count - len(sample)))


def peers(options: argparse.Namespace, scratch: Path) -> None:
    keep, rows = options.keep or scratch, []
    prepared = {name: prepare(name, options, keep / name) for name in options.sets}
    for name, costs in () if options.prepare else prepared.items():
        if name == "sports":
            paths = sports_photos(options.data, options.count)
        else:
            paths = [
                Path(each.item.path) for each in read_labelled(options.data / name / SETS[name][1]).examples
            ]
        first, sample = next(iter(costs.values())), paths[:: max(1, len(paths) // options.sample)]
        lines = {peer: time_baseline(peer, keep / name, sample, scratch) for peer in first if peer != "own"}
        runs = {peer: line(len(paths)) for peer, line in lines.items()}
        others = [
            Point(peer, first[peer], len(paths) / run.seconds, run.megabytes) for peer, run in runs.items()
        ]
        rows += [(name, f"{peer.name} in int8", *figures(peer), "", "") for peer in others]
        curve = []
        for setting, own in costs.items():
            count = len(paths) // (2 if setting == WORDS else 1)  # It is the slowest.
            run = time_run(keep / name / f"{setting}.sift", link(paths[:count], scratch))
            curve.append(Point(setting, own["own"], count / run.seconds, run.megabytes))
            ratios = [
                f"{own['own'] / own[peer]:.2f}, {lines[peer](count).seconds / run.seconds:.2f}"
                if peer in own
                else ""
                for peer in (STRONG, FLAT)
            ]
            rows.append((name, f"foresift, {setting}", *figures(curve[-1]), *ratios))
        if options.plot and name == "sports":
            plot([point for point in curve if point.name != WORDS], others, options.plot)
    headings = (
        "Cost",
        "Photos a second",
        "Largest process, MB",
        "Cost, speed to strong",
        "Cost, speed to flat",
    )
    print_table(("Photos", "Program", *headings), rows)


def figures(point: Point) -> tuple[str, str, str]:
    return f"{point.cost:.3f}", f"{point.speed:.1f}", f"{point.megabytes:.0f}"


def plot(curve: list[Point], others: list[Point], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    figure = Figure(figsize=(7.2, 4.2), layout="constrained")
    axes = figure.subplots()
    curve = sorted(curve, key=lambda point: point.speed)
    axes.plot(
        [point.speed for point in curve], [point.cost for point in curve], "o-", label="foresift, by budget"
    )
    for point in curve:
        axes.annotate(point.name, (point.speed, point.cost), (6, -12), textcoords="offset points", color="C0")
    for peer, network, colour in zip(others, ("SigLIP 2", "DINOv2"), ("C3", "C1"), strict=True):
        axes.plot(
            peer.speed, peer.cost, "s", color=colour, label=f"{network} in int8, and logistic regression"
        )
    axes.set(
        xscale="log", xlabel=f"Photos a second on {usable_cores()} cores", ylabel="Cost of mistakes per photo"
    )
    axes.margins(x=0.1)
    axes.set_ylim(bottom=0)
    axes.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=StrMethodFormatter("{x:g}"),
        minor_formatter=NullFormatter(),
    )
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(framealpha=1, loc="lower left")
    figure.savefig(path, dpi=120)


def cache(options: argparse.Namespace, scratch: Path) -> None:
    count = min(
        options.count, len(flat_baseline.photos_in(options.data / "sports" / "test"))
    )  # A repeat would not be new.
    folder = link(sports_photos(options.data, count), scratch)
    model = saved(foresift.train(options.data / "sports" / "train", SPORTS), scratch / "model.sift")
    (scratch / "cache").mkdir()
    (scratch / "cache" / "networks").symlink_to(cache_folder().resolve() / "networks")
    private = {"FORESIFT_CACHE": str(scratch / "cache")}
    runs = {"Off": NO_CACHE, "Empty": private, "Full": private}
    seconds = {name: time_run(model, folder, env).seconds for name, env in runs.items()}
    rows = [(name, f"{own:.1f}", f"{own / seconds['Off']:.3f}") for name, own in seconds.items()]
    print_table(("Cache", f"Seconds for {count:,} photos", "Ratio of times"), rows)


def classic(options: argparse.Namespace, scratch: Path) -> None:
    trained, rows = foresift.train(options.data / "sports" / "train", views="classic"), []
    model, size = saved(trained, scratch / "model.sift"), trained.reading.size
    for count in (options.count, 10 * options.count):
        folder = link(sports_photos(options.data, count), scratch)
        pairs = [
            (measure(BASELINE, "--decode", size, folder).seconds, time_run(model, folder).seconds)
            for _ in range(3)
        ]
        decoding, own = np.median(pairs, axis=0)
        rows.append((f"{count:,}", f"{decoding:.2f} s", f"{own:.2f} s", f"{own / decoding:.2f}"))
    print_table(
        ("Photos", f"Decoding alone, to {size} px", "foresift, classic views", "Ratio of times"), rows
    )


def main() -> None:
    parts = {part.__name__: part for part in (peers, cache, classic)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--budgets", nargs="*", default=["60ms", "50ms", "28ms"])
    parser.add_argument("--count", type=int, default=2640, help="the sports photos of a timed run")
    parser.add_argument("--sample", type=int, default=480, help="about how many photos time a baseline")
    parser.add_argument("--keep", type=Path, help="where models and costs are kept; empty it after a change")
    parser.add_argument("--prepare", action="store_true", help="fill that folder, and time nothing")
    parser.add_argument("--plot", type=Path, help="where to draw cost against throughput")
    parser.add_argument("--only", choices=list(parts), default="peers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[options.only](options, Path(scratch))


if __name__ == "__main__":
    main()
