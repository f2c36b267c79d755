"""Whether a model can run with an actor per node. This is checked before Ray starts."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from foresift.errors import UsageError, name_some, suggest
from foresift.model.model import CoreModel
from foresift.tuning.solver import NEGOTIATED

_USE_REPLICAS = "The default placement, replicas, runs any model."


def negotiated_strategy(model: CoreModel) -> str | None:
    """The model's strategy, if node agents can negotiate it. With capacities, `auto` stands for `exact`."""
    project = model.project
    strategy = "exact" if project.capacities else project.strategy
    return strategy if strategy in NEGOTIATED else None


def check_model(model: CoreModel, path: str = "MODEL") -> None:
    """Refuse a model whose decisions the nodes cannot reach by themselves, with the command that mends it."""
    project, policy = model.project, model.policy
    if model.trained.several:
        raise UsageError(
            "--placement nodes cannot run a model with several labels an item: each node tells its two sides "
            f"apart, and such an item may belong to both. {_USE_REPLICAS}"
        )
    if untaught := model.stages[-1].calibration.untaught:
        raise UsageError(
            f"--placement nodes needs a trained classifier at each node, and "
            f"{name_some(model.tree.leaves[leaf] for leaf in untaught)} had no examples, only words. "
            f"Train with examples of each leaf, and `scoring: local`. {_USE_REPLICAS}"
        )
    rationed = len(model.stages) > 1 and (model.budget or 1) < 1
    staged = rationed or (policy.local and not project.targets and np.any(policy.cutoffs > -np.inf))
    checks = (
        (not policy.local, "joint scoring", "--scoring local"),
        (not negotiated_strategy(model), f"the strategy {project.strategy}", "--strategy exact"),
        (staged, "a budget that stops items at early stages", "--budget 1"),
        (project.targets, "targets, which move thresholds after the negotiation", "-c project.yaml"),
    )
    if faults := [(fault, mend) for wrong, fault, mend in checks if wrong]:
        command = shlex.join(["foresift", "tune", path, "-o", f"{os.path.splitext(path)[0]}-nodes.sift"])
        advice = "Write `targets: {}` in its project file, and retune" if project.targets else "Retune"
        options = [mend for _, mend in faults]
        if project.targets:  # The project file replaces the model's settings, so all must be said again.
            options = [
                "-c project.yaml --scoring local --budget 1 --strategy",
                negotiated_strategy(model) or "exact",
            ]
        raise UsageError(
            "--placement nodes needs local scoring, one stage, no targets, and the strategy myopic, "
            f"foresighted or exact. This model has {' and '.join(fault for fault, _ in faults)}. "
            f"{advice} it with:\n"
            f"  {command} {' '.join(options)}"
        )


def read_pins(model: CoreModel, texts: Sequence[str]) -> dict[str, str]:
    """Turn the values of --pin into a resource for each node named."""
    pins: dict[str, str] = {}
    for text in texts:
        node, _, resource = text.rpartition("=")
        if not node or not resource:
            raise UsageError(f"--pin is {text!r}. Give NODE=RESOURCE, such as root=edge.")
        if node not in model.tree.nodes:
            raise UsageError(f"--pin {text!r}: there is no node {node!r}.{suggest(node, model.tree.nodes)}")
        if pins.setdefault(node, resource) != resource:
            raise UsageError(f"--pin: {node!r} is pinned to both {pins[node]!r} and {resource!r}. Give one.")
    return pins


def check_resources(pins: Mapping[str, str], offered: Mapping[str, float]) -> None:
    """Refuse a pin that no machine of the cluster can take."""
    custom = sorted(set(offered) - {"CPU", "GPU", "memory", "object_store_memory"})
    for node, resource in pins.items():
        if resource not in custom:
            raise UsageError(
                f"--pin {node}={resource}: no machine of the cluster has that custom resource. "
                f"It has {', '.join(custom[:20])}. Add one with `ray start --resources`."
            )
