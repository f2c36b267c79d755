"""Photos a second and their cost: whole `foresift run` processes beside both baselines, and beside decoding alone.

python benchmarks/throughput.py TRAIN TEST PROJECT.yaml [--count 880 --sample 200] [--plot docs/cost-speed.png]

TEST is a labelled folder that is new to the model: its own training photos leave at earlier stages than others do.
The photos are linked as often as it takes to make `--count`. The view cache is off, so a repeat costs as much as
the first time. A baseline does the same work for every photo, so `--sample` times it on fewer, and on a handful
for its start-up, and extends that line to `--count`. Costs are those of cost.py, on all of TEST.

`--only cache` times a run with no cache, with an empty one and with a full one. `--only classic` times the classic
views beside decoding.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import flat_baseline
import numpy as np
from cost import Baseline
from harness import Measured, foresift_process, measure, print_table

import foresift
from foresift.cores import usable_cores
from foresift.views.cache import cache_folder

BASELINE = Path(flat_baseline.__file__)
NO_CACHE = {"FORESIFT_CACHE_MB": "0"}
_CHUNK = 4
"""The photos that a baseline's process takes at a time."""


@dataclass(frozen=True)
class Point:
    name: str
    cost: float
    speed: float
    """Photos a second."""
    megabytes: float


def repeat(photos: Path, folder: Path, count: int) -> Path:
    paths = flat_baseline.photos_in(photos)
    folder.mkdir()
    for number, index in enumerate(np.resize(np.random.default_rng(0).permutation(len(paths)), count)):
        os.symlink(paths[index].resolve(), folder / f"{number:06}{paths[index].suffix}")
    return folder


def time_run(model: foresift.Model, folder: Path, env: dict[str, str] = NO_CACHE) -> Measured:
    model.save(path := folder.with_name("model.sift"))
    return foresift_process("run", path, folder, "-o", folder.with_name("out.jsonl"), "--overwrite", env=env)


def time_baseline(graph: Path, head: Path, options: argparse.Namespace) -> Measured:
    def on(count: int) -> Measured:
        with tempfile.TemporaryDirectory() as scratch:
            folder = repeat(options.test, Path(scratch, "photos"), count)
            return measure(BASELINE, graph, head, folder, Path(scratch, "out.jsonl"))

    few = _CHUNK * usable_cores()
    if not options.sample or not few < options.sample < options.count:
        return on(options.count)
    start, sample = on(few), on(options.sample)
    each = (sample.seconds - start.seconds) / (options.sample - few)
    return Measured(sample.seconds + each * (options.count - options.sample), sample.megabytes)


def neural(options: argparse.Namespace, scratch: Path) -> None:
    folder = repeat(options.test, scratch / "neural", options.count)
    model, curve, peers = foresift.train(options.train, options.project), [], []
    for budget in options.budgets:
        tuned = model if budget == "none" else model.tune(budget=budget)
        result, run = tuned.evaluate(options.test), time_run(tuned, folder)
        curve.append(Point(budget, result.cost, options.count / run.seconds, run.megabytes))
    for name, (view, _) in flat_baseline.NETWORKS.items():
        for int8 in (False, True):
            baseline = Baseline(name, options.train, options.test, int8)
            np.savez(scratch / "head.npz", **baseline.head)
            graph = flat_baseline.write_graph(scratch / "graph.onnx", view, int8)
            run = time_baseline(graph, scratch / "head.npz", options)
            cost = float(baseline.item_costs(result).mean())
            peers.append(Point(name + " in int8" * int8, cost, options.count / run.seconds, run.megabytes))
    flat, strong = peers[::2]
    rows = [
        (
            point.name if point in peers else f"foresift, budget {point.name}",
            f"{point.cost:.3f}",
            f"{point.speed:.1f}",
            *(f"{point.cost / peer.cost:.2f}, {point.speed / peer.speed:.2f}" for peer in (flat, strong)),
            f"{point.megabytes:.0f}",
        )
        for point in (*peers, *curve)
    ]
    ratios = "Cost, speed to flat", "Cost, speed to strong"
    print_table(("Program", "Cost", "Photos a second", *ratios, "Largest process, MB"), rows)
    if options.plot:
        plot(curve, peers, options.plot)


def plot(curve: list[Point], peers: list[Point], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    figure = Figure(figsize=(7.2, 4.2), layout="constrained")
    axes = figure.subplots()
    curve = sorted(curve, key=lambda point: point.speed)
    axes.plot(
        [point.speed for point in curve], [point.cost for point in curve], "o-", label="foresift, by budget"
    )
    for point in curve:
        text = "default" if point.name == "none" else point.name
        axes.annotate(text, (point.speed, point.cost), (6, -12), textcoords="offset points", color="C0")
    for (exact, int8), network, colour in zip(
        (peers[:2], peers[2:]), ("DINOv2", "SigLIP 2"), ("C1", "C3"), strict=True
    ):
        axes.plot(exact.speed, exact.cost, "s", color=colour, label=f"{network} and logistic regression")
        axes.plot(int8.speed, int8.cost, "s", color=colour, markerfacecolor="none", label="The same in int8")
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
    axes.legend(framealpha=1, loc="upper left")
    figure.savefig(path, dpi=120)


def cache(options: argparse.Namespace, scratch: Path) -> None:
    count = min(options.count, len(flat_baseline.photos_in(options.test)))  # A repeat would not be new.
    folder = repeat(options.test, scratch / "distinct", count)
    model = foresift.train(options.train, options.project)
    (scratch / "cache").mkdir()
    (scratch / "cache" / "networks").symlink_to(cache_folder().resolve() / "networks")
    private = {"FORESIFT_CACHE": str(scratch / "cache")}
    runs = {"Off": NO_CACHE, "Empty": private, "Full": private}
    seconds = {name: time_run(model, folder, env).seconds for name, env in runs.items()}
    rows = [(name, f"{own:.1f}", f"{own / seconds['Off']:.3f}") for name, own in seconds.items()]
    print_table(("Cache", f"Seconds for {count:,} photos", "Ratio of times"), rows)


def classic(options: argparse.Namespace, scratch: Path) -> None:
    model, rows = foresift.train(options.train, views="classic"), []
    size = model.reading.size
    for count in (options.count, 10 * options.count):
        folder = repeat(options.test, scratch / f"classic-{count}", count)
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
    parts = {part.__name__: part for part in (neural, cache, classic)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("project", nargs="?")
    parser.add_argument("--budgets", nargs="+", default=["none", "70ms", "40ms", "25ms", "15ms"])
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--sample", type=int, help="the photos on which each baseline is timed")
    parser.add_argument("--plot", type=Path, help="where to draw cost against throughput")
    parser.add_argument("--only", choices=list(parts), default="neural")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[options.only](options, Path(scratch))


if __name__ == "__main__":
    main()
