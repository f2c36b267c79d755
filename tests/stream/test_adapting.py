import json
import re
import signal
from dataclasses import replace

import httpx
import numpy as np
import pytest
from samples import CONCEPTS, LEAVES, draw_rows, foresift_command, make_table, read_items, write_table
from scipy.special import softmax
from stream import rig

import foresift
from foresift.stream.adapting import Adapter
from foresift.stream.drift import estimate_shares, refit_calibration

HARD = {"rough": 1.6, "fine": 1.6}
EVEN = np.full(6, 1 / 6)
SKEWED = np.array([0.02, 0.8, 0.02, 0.02, 0.12, 0.02])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return foresift.train(
        make_table(tmp_path_factory.mktemp("hard") / "t.csv", 100, 1, HARD), {"concepts": CONCEPTS}
    )


def make_stream(path, *parts, noise=HARD):
    rng = np.random.default_rng(3)
    labels = [label for count, shares in parts for label in rng.choice(LEAVES, count, p=shares)]
    return write_table(path, draw_rows(labels, 4, noise)), labels


def follow(model, table, true_label=None):
    """Classify as the loop does. `true_label` gives the late label of an item that raised an alarm."""
    adapter, items, verdicts = (
        Adapter(model, late_labels=True),
        list(read_items(str(table), "row")),
        [],
    )
    while batch := items[len(verdicts) : adapter.next_turn]:
        verdicts += (fresh := model.classify_batch(batch, adapter.policy))
        for verdict in fresh:
            adapter.observe(verdict)
        if true_label:
            adapter.accept([(v.id, true_label[int(v.id) - 1]) for v in fresh if v.labels])
        adapter.turn()
    return verdicts


def cost(verdicts, labels, start):
    return np.mean([len(set(v.labels) ^ {label}) for v, label in zip(verdicts, labels, strict=True)][start:])


def test_em_finds_the_shares():
    rng = np.random.default_rng(0)
    points = 1.5 * np.eye(6)[rng.choice(6, 20_000, p=SKEWED)] + rng.normal(size=(20_000, 6))
    assert estimate_shares(softmax(1.5 * points, axis=1) / EVEN, EVEN) == pytest.approx(SKEWED, abs=0.015)


def test_labels_for_alarms_alone_do_not_bias_the_calibration():
    rng = np.random.default_rng(0)
    logits, bias = 3 * rng.normal(size=(20_000, 3)), np.array([-1.0, 0.5, 0.5])
    alarms = logits[softmax(logits, axis=1)[:, 0] > 0.5]

    def fit(true_logits):
        truth = (true_logits + rng.gumbel(size=alarms.shape)).argmax(axis=1)
        return refit_calibration(alarms, 0 * alarms, truth, 1.0, np.zeros(3))

    assert fit(alarms) is None
    sharpness, found = fit(0.6 * alarms + bias)
    assert [sharpness, *found] == pytest.approx([0.6, *bias], abs=0.1)


def test_a_steady_stream_changes_nothing(model, tmp_path):
    table, _ = make_stream(tmp_path / "s.csv", (4000, EVEN))
    assert follow(model, table) == [replace(verdict, version=1) for verdict in model.classify(table)]


@pytest.mark.parametrize("changes", [{}, {"scoring": "local", "strategy": "exact"}], ids=["joint", "local"])
def test_moved_shares_are_followed_there_and_back(model, tmp_path, changes):
    model = model.tune(**changes)
    table, labels = make_stream(tmp_path / "s.csv", (500, EVEN), (2500, SKEWED), (2000, EVEN))
    fixed, adapted = list(model.classify(table)), follow(model, table)
    assert cost(adapted[:3000], labels[:3000], 1500) < 0.7 * cost(fixed[:3000], labels[:3000], 1500)
    assert cost(adapted, labels, 4000) == pytest.approx(cost(fixed, labels, 4000), rel=0.01)


@pytest.mark.parametrize("changes", [{}, {"scoring": "local", "strategy": "exact"}], ids=["joint", "local"])
def test_late_labels_mend_a_concept_that_changed_its_meaning(model, tmp_path, changes):
    model = model.tune(**changes)
    table, labels = make_stream(tmp_path / "s.csv", (3000, EVEN))
    labels = ["fox" if label == "cat" else label for label in labels]
    assert cost(follow(model, table, labels), labels, 1500) < 0.9 * cost(follow(model, table), labels, 1500)


def test_a_stream_sorted_by_concept_costs_no_more(model, tmp_path):
    table, labels = make_stream(tmp_path / "s.csv", *[(200, shares) for shares in np.eye(6)] * 2)
    assert cost(follow(model, table), labels, 0) <= cost(list(model.classify(table)), labels, 0)


def test_one_label_in_the_file_counts_once_for_a_video(model, tmp_path, caplog):
    caplog.set_level("INFO")
    write_table(tmp_path / "late.csv", {"id": ["clip.mp4"], "label": ["bus"]})
    frames = [
        replace(item, id="clip.mp4")
        for item in read_items(make_stream(tmp_path / "s.csv", (6000, EVEN))[0], "row")
    ]
    adapter = Adapter(model, str(tmp_path / "late.csv"))
    for start in range(0, len(frames), 250):
        for verdict in model.classify_batch(frames[start : start + 250], adapter.policy):
            adapter.observe(verdict)
        adapter.turn()
    assert "late labels" not in caplog.text and adapter.policy.version == 1


def test_a_model_with_several_labels_is_refused(train_table):
    with pytest.raises(foresift.UsageError, match="several labels"):
        Adapter(foresift.train(train_table, {"several_labels": True}))


def test_moved_inputs_call_for_retraining(model, tmp_path, caplog):
    follow(model, make_stream(tmp_path / "s.csv", (2000, SKEWED))[0])
    assert "Retraining" not in caplog.text
    follow(model, make_stream(tmp_path / "s.csv", (2000, EVEN), noise={"rough": 2.6, "fine": 2.6})[0])
    assert caplog.text.count("Retraining is due") == 1


def test_a_killed_run_resumes_to_the_same_bytes(model, tmp_path):
    model.save(tmp_path / "m.sift")
    table, labels = make_stream(tmp_path / "s.csv", *[(2000, EVEN), (2000, SKEWED)] * 3)
    late = write_table(
        tmp_path / "late.csv", {"id": range(1, 12_001), "label": np.char.replace(labels, "cat", "fox")}
    )
    call = ("run", tmp_path / "m.sift", table, "--adapt", "--feedback", late, "--resume", "-o")
    log = foresift_command(*call, tmp_path / "whole.jsonl", "--workers=1").stderr
    assert "the shares moved (dog" in log
    assert "late labels" in log
    versions = [verdict["version"] for verdict in rig.lines(tmp_path / "whole.jsonl")]
    changes = re.findall(r"version \d+, after item ([\d,]+)", log)
    assert [f"{count + 1:,}" for count in np.flatnonzero(np.diff(versions))] == [
        c for c in changes if c != "12,000"
    ]

    broken = tmp_path / "broken.jsonl"
    with rig.started(*call, broken) as process:
        rig.until(
            lambda: any(b'"memory": [[' in path.read_bytes() for path in tmp_path.glob("broken*checkpoint"))
        )
        process.kill()
        assert process.wait() == -signal.SIGKILL
    foresift_command(*call, broken)
    assert broken.read_bytes() == (tmp_path / "whole.jsonl").read_bytes()


def test_a_server_adapts_and_takes_feedback(model, tmp_path):
    model.save(tmp_path / "m.sift")
    table, labels = make_stream(tmp_path / "s.csv", (500, SKEWED))
    with rig.started("serve", tmp_path / "m.sift", "--port=0", "--workers=1", "--adapt") as process:
        address = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
        with httpx.Client(base_url=address, timeout=60, trust_env=False) as client:
            first, second = (
                client.post("/classify", files={"file": table.read_bytes()}).json() for _ in range(2)
            )
            assert first[0]["version"] == 1 < second[0]["version"]
            known = next(verdict["id"] for verdict in second if not verdict["unfamiliar"])
            late = [{"id": known, "label": labels[0]}, {"id": "never seen", "label": "cat"}]
            assert client.post("/feedback", json=late).json() == {"accepted": 1}
            refusal = client.post("/feedback", json=[{"id": known, "label": "catt"}])
        assert refusal.status_code == 422
        assert "'cat'" in json.dumps(refusal.json())
        rig.stop(process)
