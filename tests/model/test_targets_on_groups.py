"""Targets on items that are right or wrong together."""

import re

import numpy as np
import pytest
from samples import write_table
from scipy.special import expit
from scipy.stats import binom

import foresift
from benchmarks.promises import WORLDS, trials
from foresift.training.tune import support
from foresift.tuning.targets import UnreachableTarget


def visits(path, count, seed, each=10, alike=0.97, apart=2.5):
    """Groups of rows with a score that is given. The share `alike` of its noise is common to a group."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(count), each)
    noise = np.sqrt(alike) * rng.normal(size=count)[group] + np.sqrt(1 - alike) * rng.normal(size=len(group))
    fox = group % 2 == 0
    score = expit(noise + apart * (fox - 0.5))
    return write_table(path, {"label": np.where(fox, "fox", "dog"), "group": group, "score:fox": score})


@pytest.mark.parametrize(
    "world", [WORLDS[number] for number in (1, 4, 5, 6, 11)], ids=lambda world: world.name
)
def test_targets_are_missed_no_more_often_than_their_confidence_allows(world, tmp_path):
    promised, reached = trials(world, 20, tmp_path, 100_000).T
    assert promised.min() > 0.6
    assert np.sum(reached < promised) <= binom.ppf(0.95, 20, 0.1)


def test_independent_rows_need_no_more_than_the_exact_test(tmp_path):
    for seed in range(5):
        model = foresift.train(
            visits(tmp_path / f"{seed}.csv", 90, seed, each=1, apart=12), {"unfamiliar": False}
        )
        assert support(model, "fox").highest == 0.95


def test_a_few_flawless_groups_prove_less_than_as_many_single_rows(tmp_path):
    target = {"fox": {"recall": 0.95}}
    single = foresift.train(visits(tmp_path / "single.csv", 120, 0, each=1, apart=9))
    assert single.tune(targets=target).forecast["targets"][0]["reached"] == 1

    grouped = foresift.train(visits(tmp_path / "grouped.csv", 12, 0, each=10, apart=9))
    with pytest.raises(UnreachableTarget, match="has 60 labelled items") as error:
        grouped.tune(targets=target)
    promised = float(re.search(r"of ([\d.]+) can be promised", str(error.value))[1])
    assert grouped.tune(targets={"fox": {"recall": promised}}).forecast["targets"][0]["reached"] > promised


def test_groups_whose_rows_err_independently_count_nearly_in_full(tmp_path):
    model = foresift.train(visits(tmp_path / "a.csv", 200, 0, alike=0, apart=1.7), {"unfamiliar": False})
    # 1,000 independent rows prove 0.9 with 0.913, and 100 with 0.95.
    assert 0.9 < model.tune(targets={"fox": {"recall": 0.9}}).forecast["targets"][0]["reached"] < 0.93
