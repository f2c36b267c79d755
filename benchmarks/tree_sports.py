"""What the tree benchmarks share: classifiers trained on the sports photos, and Markdown tables."""

import logging
from pathlib import Path

from ruamel.yaml import YAML

import foresift
from foresift.training.planning.plan import evidence_behind


def read(project):
    return YAML(typ="safe").load(Path(project))


def train(data, project, scoring):
    """Train on DATA/train with the classic views."""
    logging.getLogger("foresift").setLevel(logging.ERROR)
    return foresift.train(
        Path(data, "train"), project={**read(project), "scoring": scoring}, views=["classic"]
    )


def held_out(model):
    return evidence_behind(model, model.priors, model.policy)


def scores(model, data):
    """The out-of-fold evidence, and that of DATA/test."""
    return held_out(model), model.evaluate(Path(data, "test")).evidence


def table(title, header, rows):
    def cell(value):
        return "" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)

    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)
