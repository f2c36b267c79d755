import csv

import numpy as np
import pytest
from samples import CONCEPTS, LEAVES, draw_rows, make_pictures, read_items, read_labels, write_table

import foresift
from foresift.evaluation.comparison import compare
from foresift.model.classifying import ActivePolicy
from foresift.model.decision import decide
from foresift.tree import route

COSTS = {"default": {"miss": 2}, "cat": {"miss": 20}, "vehicle": {"false_alarm": 6}, "stone": "ignore"}
MISS = {"cat": 20, "dog": 2, "fox": 2, "car": 2, "bus": 2, "stone": 0}
FALSE_ALARM = {"cat": 1, "dog": 1, "fox": 1, "car": 6, "bus": 6, "stone": 0}


def charges_by_stage(result):
    """What each item would cost if it left at each stage (items, stages)."""
    model, scored = result.model, result.scored
    decided = (
        decide(model.trained, model.costs, model.policy, each) for each in scored.beliefs(model.policy)
    )
    return np.column_stack([model.costs.charge(each.labels, scored.items.truth) for each in decided])


def counted_cost(model, table):
    pairs = zip(model.classify(table), read_labels(table), strict=True)
    return np.mean(
        [sum(FALSE_ALARM[g] for g in v.labels if g != t) + MISS[t] * (t not in v.labels) for v, t in pairs]
    )


def test_new_costs_lower_the_cost_that_eval_counts(row_model, test_table):
    tuned = row_model.tune({"costs": COSTS})
    assert tuned.evaluate(test_table).cost == pytest.approx(counted_cost(tuned, test_table))
    assert counted_cost(tuned, test_table) < 0.8 * counted_cost(row_model, test_table)
    for verdict in tuned.classify(test_table):
        assert "stone" not in verdict.labels
        assert len(verdict.scores) >= 5
        assert set(verdict.labels) <= set(verdict.scores)
        assert list(verdict.scores.values()) == sorted(verdict.scores.values(), reverse=True)


def test_a_project_replaces_all_but_the_promises_and_keywords_change_it(row_model):
    tuned = row_model.tune({"costs": COSTS, "targets": {"dog": {"recall": 0.8}}})
    assert tuned.tune({"budget": 0.5}).project.to_dict() == {
        "budget": 0.5,
        "costs": {"stone": {"ignore": True}},
        "targets": {"dog": {"recall": 0.8}},
    }
    swapped = tuned.tune({"targets": {"animal/dog": "None", "cat": {"recall": 0.8}}})
    assert list(swapped.project.targets) == ["cat"]
    assert tuned.tune({"targets": {}, "costs": {"stone": {"miss": 1}}}).costs.wanted.all()
    assert tuned.tune(targets=None, costs=None).digest == row_model.digest
    few = row_model.tune(costs={"default": "ignore", "bus": {"miss": 3}})
    assert few.tune({}).digest == few.digest
    assert tuned.tune(strategy="myopic").costs.miss.max() == 20
    with pytest.raises(foresift.UsageError, match="no concept 'animal/cat'"):
        row_model.tune({"concepts": ["dog", "fox"]})


def test_tuning_can_bring_a_taxonomy_to_a_flat_model(train_table):
    tuned = foresift.train(train_table).tune({"concepts": CONCEPTS, "costs": COSTS})
    assert dict(zip(tuned.tree.leaves, tuned.costs.false_alarm, strict=True)) == FALSE_ALARM


@pytest.mark.parametrize("scoring", ["joint", "local"])
@pytest.mark.parametrize("strategy", ["auto", "myopic", "foresighted", "exact"])
def test_replay_gives_the_labels_of_classify(staged_model, test_table, scoring, strategy):
    model = staged_model.tune(costs=COSTS, scoring=scoring, strategy=strategy, budget=0.6)
    result = model.evaluate(test_table, thorough=True)
    assert (route(model.tree, result.evidence.scores, model.policy.thresholds) == result.labels).all()


def test_strategies_stand_side_by_side(row_model, test_table):
    result = row_model.tune(costs=COSTS, scoring="local").evaluate(test_table)
    costs = {rival.strategy: rival.cost.value for rival in compare(result).rivals}
    assert costs["auto"] == pytest.approx(result.cost)
    assert costs["auto"] <= costs["thresholds at zero"]
    assert costs["exact"] < 0.9 * costs["thresholds at zero"]


@pytest.mark.parametrize("budget", [0.2, 0.3])
def test_a_budget_is_kept_and_beats_chance(staged_model, test_table, budget):
    result = staged_model.tune(budget=budget).evaluate(test_table, thorough=True)
    summary, charges = result.to_dict(), charges_by_stage(result)
    assert 0.8 * budget < summary["price"] < 1.1 * budget
    assert result.cost < 0.92 * charges.mean(axis=0) @ summary["stage_shares"]


def test_without_a_budget_only_what_is_free_is_skipped(staged_model, test_table):
    result = staged_model.evaluate(test_table, thorough=True)
    assert result.to_dict()["price"] < 0.7
    full = charges_by_stage(result)[:, -1]
    assert result.cost < full.mean() + full.std() / np.sqrt(len(full)) / 2
    few = staged_model.tune(costs={"default": "ignore", "bus": {"miss": 1}})
    assert few.forecast["price"] < 0.9 * staged_model.forecast["price"]
    with pytest.raises(foresift.UsageError, match=r"at least 0\.1"):
        staged_model.tune(budget=0.05)


def test_a_dear_view_is_needed_only_by_items_that_go_on(staged_model, test_table):
    model = staged_model
    with open(test_table) as file:
        rough = [{key: value for key, value in row.items() if "rough" in key} for row in csv.DictReader(file)]
    for whole, part in zip(model.classify(test_table), model.classify(rough), strict=True):
        assert part.scores == whole.scores if whole.stage == 1 else "fine.0" in part.error


@pytest.mark.parametrize("size", [1, 7, 64])
def test_batch_mates_change_no_bit(staged_model, test_table, size):
    items = list(read_items(str(test_table), "row"))[:200]
    together = staged_model.classify_batch(items)
    apart = [
        v for start in range(0, 200, size) for v in staged_model.classify_batch(items[start : start + size])
    ]
    assert [v.trace.probabilities.tobytes() for v in apart] == [
        v.trace.probabilities.tobytes() for v in together
    ]
    assert apart == together


def test_shares_move_the_thresholds(row_model, tmp_path):
    labels = ["dog"] * 1800 + [leaf for leaf in LEAVES if leaf != "dog"] * 40
    stream = write_table(tmp_path / "s.csv", {"label": labels, **draw_rows(labels, 3)})
    told = row_model.tune(shares={"dog": 0.9})
    assert told.evaluate(stream).cost < 0.7 * row_model.evaluate(stream).cost
    assert told.forecast["cost"] == pytest.approx(told.evaluate(stream).cost, rel=0.4)


def test_targets_hold_through_the_stages(staged_model, test_table):
    targets = {"fox": {"precision": 0.8, "confidence": 0.99}, "vehicle": {"recall": 0.95, "confidence": 0.99}}
    reached = staged_model.tune(targets=targets, budget=0.7).evaluate(test_table).to_dict()["targets"]
    assert [row["reached"] >= row["least"] for row in reached] == [True, True]
    with pytest.raises(foresift.UsageError, match="more"):
        staged_model.tune(targets={"dog": {"recall": 0.999}})


def test_a_target_lets_items_leave_early(staged_model, test_table):
    result = staged_model.tune(targets={"animal": {"recall": 0.9}}).evaluate(test_table).to_dict()
    assert result["price"] < 0.8 and result["targets"][0]["reached"] > 0.9


def test_a_target_cannot_overload_a_node(row_model):
    limited = row_model.tune(capacities={"vehicle": 0.2})
    with pytest.raises(foresift.UsageError, match="Raise its capacity"):
        limited.tune(targets={"car": {"recall": 0.9}, "bus": {"recall": 0.9}})


def test_roll_up_names_a_likely_inner_concept(row_model, test_table):
    model = row_model.tune(costs={"default": {"false_alarm": 9}})
    pairs = zip(model.classify(test_table), read_labels(test_table), strict=True)
    right = [label in CONCEPTS[v.concept] for v, label in pairs if v.concept and not v.labels]
    assert len(right) > 100
    assert np.mean(right) > 0.8
    assert model.evaluate(test_table).to_dict()["roll_up"] == {
        "items": len(right),
        "accuracy": np.mean(right),
    }


def test_one_label(row_model, test_table):
    model = row_model.tune(costs={"default": {"miss": 9}})
    pairs = list(
        zip(model.classify(test_table), model.tune(one_label=True).classify(test_table), strict=True)
    )
    assert max(len(many.labels) for many, _ in pairs) > 1
    assert all(one.labels == many.labels[:1] for many, one in pairs)


@pytest.mark.parametrize("budget", [None, 0.2])
def test_off_topic_items_are_withheld_and_real_ones_are_not(staged_model, test_table, budget):
    model, noise = staged_model.tune(budget=budget), np.random.default_rng(0).normal(size=(200, 12)) * 6
    verdicts = [verdict for verdict in model.classify(noise) if verdict.unfamiliar]
    assert len(verdicts) > 190
    assert not any(verdict.labels or verdict.concept for verdict in verdicts)
    assert model.evaluate(test_table).to_dict()["unfamiliar"] < 0.02 * 1800
    assert not any(verdict.unfamiliar for verdict in model.tune(unfamiliar=False).classify(noise))


def test_dear_misses_are_withheld_less(row_model):
    limits = dict(zip(row_model.tree.leaves, row_model.tune(costs=COSTS).policy.limits[0], strict=True))
    assert limits["cat"] > limits["car"]


def test_explanations_retrace_the_labels(row_model, test_table):
    model = row_model.tune(costs=COSTS)
    for verdict in model.classify(test_table, explain=True):
        if not verdict.unfamiliar:
            steps = verdict.explanation
            assert [step["gate"] for step in steps[:2]] == ["root.yes", "root.no"]
            assert all(
                s["passed"] == (s["threshold"] is not None and s["score"] > s["threshold"]) for s in steps
            )
            ends = [
                model.tree.feeds[model.tree.gates.index(step["gate"])] for step in steps if step["passed"]
            ]
            assert {model.tree.leaves[~end] for end in ends if end < 0} == set(verdict.labels)


def test_an_audit_changes_no_verdict(staged_model, test_table):
    items = list(read_items(str(test_table), "row"))
    audited = staged_model.classify_batch(items, ActivePolicy(staged_model.policy, audit=0.1))
    assert audited == staged_model.classify_batch(items)
    assert np.mean([len(verdict.trace.scores) == 2 for verdict in audited]) == pytest.approx(0.1, abs=0.02)


def test_tuning_warns_of_views_only_when_they_change(tmp_path, caplog):
    model = foresift.train(make_pictures(tmp_path, each=3), views="light")
    model.tune(costs={"red": {"miss": 2}})
    assert "tuning keeps" not in caplog.text
    model.tune(views="classic")
    assert "tuning keeps all trained views" in caplog.text
