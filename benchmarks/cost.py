"""The cost of mistakes: foresift beside the flat baseline, on any pair of labelled folders.

python benchmarks/cost.py TRAIN TEST [PROJECT.yaml[@BUDGET] ...] [--tokens FILE.npz]
"""

from __future__ import annotations

import argparse
import tempfile
from functools import partial
from pathlib import Path

import flat_baseline
import numpy as np
from harness import print_table

import foresift
from foresift.evaluation.evaluation import Evaluation


def baseline_tokens(folders: dict[str, Path], kept: Path | None) -> dict[str, np.ndarray]:
    """The baseline's embeddings, and the label of each, for the photos that it can read."""
    if kept and kept.exists():
        return dict(np.load(kept))
    arrays = {}
    with tempfile.TemporaryDirectory() as scratch:
        embed = partial(flat_baseline.embed, flat_baseline.write_graph(Path(scratch, "graph.onnx")))
        for part, folder in folders.items():
            paths = [path for path in flat_baseline.photos_in(folder) if path.parent != folder]
            read = [
                pair
                for pair in zip(paths, flat_baseline.in_parallel(embed, paths), strict=True)
                if pair[1] is not None
            ]
            arrays[part] = np.array([token for _, token in read])
            arrays[f"{part}_labels"] = np.array(
                [path.parent.relative_to(folder).as_posix() for path, _ in read]
            )
    if kept:
        np.savez(kept, **arrays)
    return arrays


def cost_at_random(result: Evaluation) -> float:
    """The cost if each stage took as many items as it does, but chosen at random."""
    return float(result.scored.charges(result.model.policy).mean(axis=0) @ result.to_dict()["stage_shares"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("projects", nargs="*", default=[""])
    parser.add_argument(
        "--tokens", type=Path, help="keeps the baseline's embeddings from one run to the next"
    )
    options = parser.parse_args()

    tokens = baseline_tokens({"train": options.train, "test": options.test}, options.tokens)
    head = flat_baseline.fit_head(tokens["train"], tokens["train_labels"])
    flat = flat_baseline.probabilities(head, tokens["test"])
    true = tokens["test_labels"][:, None] == head["classes"]
    first = options.projects[0].partition("@")[0] or None
    trained, rows = foresift.train(options.train, first), []
    for entry in options.projects:
        project, _, budget = entry.partition("@")
        model = trained.tune(project or None, **({"budget": budget} if budget else {}))
        result = model.evaluate(options.test, thorough=True)
        order = [model.leaves.index(model.taxonomy.find(name)) for name in head["classes"]]
        given = flat > model.costs.break_even[order]
        theirs = (
            (given & ~true) @ model.costs.false_alarm[order] + (true & ~given) @ model.costs.miss[order]
        ).mean()
        figures = (theirs, result.cost, result.cost / theirs, model.forecast["cost"], cost_at_random(result))
        summary = result.to_dict()
        shares = (f"{summary['price']:.2f}", f"{summary['unfamiliar'] / result.items:.1%}")
        rows.append(
            (Path(project).name or "none", budget or "none", *(f"{each:.3f}" for each in figures), *shares)
        )
    headings = (
        "Project",
        "Budget",
        "Flat",
        "foresift",
        "Ratio",
        "Forecast",
        "Random stages",
        "Compute",
        "Withheld",
    )
    print_table(headings, rows)
    classic = foresift.train(options.train, first, views="classic").evaluate(options.test)
    accuracies = (
        true[np.arange(len(flat)), flat.argmax(axis=1)].mean(),
        trained.evaluate(options.test).accuracy,
    )
    print(
        "Accuracy: flat {:.1%}, foresift {:.1%}, classic views alone {:.1%}.".format(
            *accuracies, classic.accuracy
        )
    )


if __name__ == "__main__":
    main()
