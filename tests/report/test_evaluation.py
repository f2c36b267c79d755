"""What `eval`, `train` and `info` say, against plain counting of the verdicts."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from report import fabric
from report.fabric import Page, read_csv, write_csv
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from typer.testing import CliRunner

import foresift
from foresift.app.main import app
from foresift.app.summaries import print_forecast
from foresift.app.tables import print_table

NAMES = ["animal/fox", "animal/hare", "animal/owl", "empty"]
KEEP = {"costs": {"empty": "ignore"}, "targets": {"animal": {"recall": 0.9}}}


def call(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def rewrite(path, rows):
    return write_csv(path, [list(rows[0]), *(row.values() for row in rows)])


@pytest.fixture(scope="module")
def trap(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trap")
    model = foresift.train(fabric.blobs(folder / "train.csv", NAMES, 80, seed=0, spread=2), KEEP)
    model.save(folder / "m.sift")
    return model, folder / "m.sift", fabric.blobs(folder / "test.csv", NAMES, 100, seed=1, spread=2.4)


def test_what_is_dropped_and_what_a_target_keeps(trap, tmp_path):
    model, file, test = trap
    verdicts, animal = list(model.classify(test)), np.arange(400) < 300
    dropped = np.array([each.status == "ignored" for each in verdicts])
    kept = np.array([each.unfamiliar or (each.concept or "").startswith("animal") for each in verdicts])
    assert any(each.concept == "animal" for each in verdicts) and dropped.any()
    result = json.loads(call("eval", file, test, "--json", "--report", tmp_path / "r.html"))
    assert result["dropped"] == pytest.approx(
        {"ignored": dropped[~animal].mean(), "wanted": dropped[animal].mean()}
    )
    assert result["targets"][0]["reached"] == pytest.approx(kept[animal].mean())
    assert f"Dropped {dropped[~animal].mean():.1%} of the items that you ignore" in call("eval", file, test)
    page = Page(tmp_path / "r.html")
    spare = np.mean([not each.labels for each in verdicts] & ~animal & ~dropped)
    assert f"{spare:.1%} kept, though you ignore them" in page.text
    assert f"It dropped {dropped[~animal].mean():.1%}" in page.text and len(page.find("drops", "svg")) == 1
    assert f"that you ignore ({dropped[~animal].sum()} of 100)" in page.text
    assert f"animal {kept[animal].sum()} of 300" in page.sections["tree"]
    unlabelled = np.array([not each.labels for each in verdicts])
    assert page.sections["confusions"].endswith(
        f"{(unlabelled & ~animal & ~dropped).sum()} {dropped[~animal].sum()}"
    )
    looks = [cell.get("class") for cell in page.find("confusions", "td")]
    assert looks[-2:] == ["idle", "hit"]


def test_a_concept_that_the_model_lacks_is_a_miss(trap, tmp_path):
    model, file, _ = trap
    test = fabric.blobs(tmp_path / "test.csv", ["animal/fox", "", "", "", "animal/cattle"], 20, seed=2)
    labels = [each.labels for each in model.classify(test)]
    cost = sum(
        len(set(own) ^ {true}) for own, true in zip(labels, ["fox"] * 20 + ["cattle"] * 20, strict=True)
    )
    result = json.loads(call("eval", file, test, "--json", "--report", tmp_path / "r.html"))
    assert (result["items"], result["unknown"], result["cost"]) == (
        40,
        {"cattle": 20},
        pytest.approx(cost / 40),
    )
    assert "lacks these concepts: cattle (20)" in call("eval", file, test)
    assert "cannot give them: cattle (20)" in Page(tmp_path / "r.html").text


def test_a_group_is_one_piece_of_evidence_and_has_its_own_row(trap, tmp_path):
    model, file, test = trap
    plain, rows = model.evaluate(test), read_csv(test)
    sites = np.where(plain.item_costs > 0, "[red]bad", [f"site {number % 4}" for number in range(400)])
    grouped = rewrite(
        tmp_path / "sites.csv", [row | {"Where": site} for row, site in zip(rows, sites, strict=True)]
    )
    result = json.loads(
        call("eval", file, grouped, "--column", "group=Where", "--json", "--report", tmp_path / "r.html")
    )
    assert result["pieces_of_evidence"] == 5 and result["cost_high"] > 2 * plain.to_dict()["cost_high"]
    assert next(iter(result["groups"])) == "[red]bad"
    for name, own in result["groups"].items():
        assert (own["items"], own["cost"]) == pytest.approx(
            ((sites == name).sum(), plain.item_costs[sites == name].mean())
        )
    assert "\n[red]bad " in call("eval", file, grouped, "--column", "group=Where")
    assert "[red]bad" in Page(tmp_path / "r.html").sections["groups"]


def test_near_copies_add_no_evidence(trap, tmp_path):
    model, _, test = trap
    rows, random = read_csv(test)[::4], np.random.default_rng(0)
    copies = [
        {
            name: cell if name == "label" else float(cell) + random.normal(0, 0.01)
            for name, cell in row.items()
        }
        for row in rows * 5
    ]
    once, five_times = (
        model.evaluate(rewrite(tmp_path / "t.csv", each)).to_dict() for each in (rows, copies)
    )
    assert five_times["items"] == 500 and five_times["pieces_of_evidence"] <= 100
    assert five_times["cost_high"] == pytest.approx(once["cost_high"], rel=0.1)


def test_forecasts_have_intervals_even_from_nine_examples(trap, tmp_path, capsys):
    tiny = foresift.train(fabric.blobs(tmp_path / "nine.csv", NAMES[:3], 3, seed=0, spread=0.01))
    print_forecast(tiny)
    highs = re.findall(
        r"Expected cost 0.000 per item \(95% interval 0.000 to ([\d.]+)\)", capsys.readouterr().out
    )
    assert len(highs) == 1 and min(map(float, highs)) > 0.3
    expected, words = json.loads(call("info", trap[1], "--json"))["expected"], call("info", trap[1])
    assert expected["cost_low"] < expected["cost"] < expected["cost_high"]
    assert "{cost:.3f} per item (95% interval {cost_low:.3f} to {cost_high:.3f})".format(**expected) in words
    assert expected["new_scenes"]["cost"] is None and "is not measured" in words
    assert f"Expected to drop {expected['dropped']['ignored']:.1%}" in words
    assert f"recall at least 90.0%: expected {expected['targets'][0]['reached']:.1%}" in words


def test_a_budget_is_spent_as_run_spends_it(tmp_path):
    train = fabric.blobs(tmp_path / "train.csv", NAMES, 80, seed=0, spread=1.2)
    model = foresift.train(train, {"prices": {"shape": 1, "colour": 9}, "budget": 0.3})
    model.save(file := tmp_path / "m.sift")
    harder = fabric.blobs(tmp_path / "test.csv", NAMES, 150, seed=1, spread=2)
    call("run", file, harder, "-o", tmp_path / "run.jsonl", "--workers", 1)
    ran = [json.loads(line) for line in (tmp_path / "run.jsonl").read_text().splitlines()]
    evaluation = model.evaluate(harder, thorough=True, workers=3)
    assert [each.to_dict() for each in evaluation.verdicts] == ran
    unsteered = evaluation.scored.prices(model.policy).mean()
    assert evaluation.to_dict()["price"] == pytest.approx(0.3, rel=0.1) != unsteered


def test_an_annotated_recording_is_judged_window_by_window(tmp_path):
    def annotated(name, recordings, seed):
        random, rows = np.random.default_rng(seed), [["path", "start", "end", "label"]]
        for number in range(recordings):
            samples = random.normal(0, 0.03, 8 * 22_050)
            for start, label, pitch in ((1, "low", 300), (5, "high", 2000)):
                samples[start * 22_050 :][:22_050] = fabric.tone(pitch, random)
                rows.append([f"{name}{number}.wav", start, start + 1, label])
            fabric.save_sound(tmp_path / f"{name}{number}.wav", samples)
        return write_csv(tmp_path / f"{name}.csv", rows)

    model = foresift.train(annotated("train", 4, seed=0))
    evaluation = model.evaluate(annotated("test", 2, seed=1), thorough=True)
    ran = list(model.classify([tmp_path / "test0.wav", tmp_path / "test1.wav"]))
    labels = {(each.id.rpartition("/")[2], each.part): each.labels for each in ran}
    files = (Path(each.item.content).name for each in evaluation.data.examples)
    assert [labels[file, each.part] for file, each in zip(files, evaluation.verdicts, strict=True)] == [
        each.labels for each in evaluation.verdicts
    ]
    assert (len(ran), evaluation.items) == (
        30,
        22,
    )  # Four windows of each recording hold just half of a call.
    truth = {each.time: own for each, (own,) in zip(evaluation.verdicts, evaluation.data.truth, strict=True)}
    assert (truth[1], truth[3], truth[5]) == (("low",), ("background",), ("high",))
    result = foresift.write_report(evaluation, tmp_path / "r.html").result
    assert result["pieces_of_evidence"] <= 2 and not result["groups"] and result["accuracy"] > 0.8


def test_several_labels_on_an_item(tmp_path):
    random, names, sets = np.random.default_rng(0), np.array(["sea", "sky", "tree"]), {}
    for part in ("train", "test"):
        truth = (truth := random.random((400, 3)) < 0.45)[truth.any(axis=1)]
        sets[part] = points, _ = np.tile(truth, 2) + random.normal(0, 0.5, (len(truth), 6)), truth
        rows = (["; ".join(names[own]), *point] for own, point in zip(truth, points, strict=True))
        write_csv(tmp_path / f"{part}.csv", [["label", *"abcdef"], *rows])
    model = foresift.train(tmp_path / "train.csv")
    given = np.array([np.isin(names, each.labels) for each in model.classify(tmp_path / "test.csv")])
    findings = foresift.write_report(
        model.evaluate(tmp_path / "test.csv", thorough=True), tmp_path / "r.html"
    )
    assert findings.cost.value == pytest.approx((given != truth).sum(axis=1).mean())
    assert findings.result["f1"] == pytest.approx(f1_score(truth, given, average="micro"))
    assert findings.outcomes.right == pytest.approx((given == truth).all(axis=1).mean())
    assert sum(vars(findings.outcomes).values()) == pytest.approx(1) and findings.outcomes.incomplete > 0
    search = LogisticRegressionCV(scoring="neg_log_loss", l1_ratios=(0,), use_legacy_attributes=False)
    flat = OneVsRestClassifier(search).fit(*sets["train"]).predict(points)
    (baseline,) = findings.comparison.rivals
    assert baseline.cost.value == pytest.approx((flat != truth).sum(axis=1).mean(), rel=0.1)
    assert findings.model["items"] == len(sets["train"][1])
    foresift.write_review_sheet(model, tmp_path / "test.csv", tmp_path / "sheet.csv")
    assert any("; " in row["suggestion"] for row in read_csv(tmp_path / "sheet.csv"))
    assert "only some of their labels" in Page(tmp_path / "r.html").text


def test_a_model_from_words_alone_is_described_judged_and_reviewed(tmp_path):
    photos = fabric.pictures(tmp_path / "photos", 1, seed=3)
    foresift.train(concepts=list(fabric.COLOURS), views=["siglip2"]).save(file := tmp_path / "m.sift")
    expected = json.loads(call("info", file, "--json"))["expected"]
    assert expected["cost"] is None and expected["new_scenes"]["cost"] is None
    assert "Nothing has measured this model" in call("info", file)
    words = call("eval", file, photos, "--strategies", "--report", tmp_path / "r.html")
    assert "on 3 items" in words and "No strategy can be compared" in words and "forecast" not in words
    page = Page(tmp_path / "r.html")
    assert "it had no forecast" in page.text and not re.search(r"\b(nan|inf|None)\b", page.text)
    fabric.save_picture(photos / "grey" / "0.png", np.full((48, 48, 3), 128, np.uint8))
    evaluation = foresift.load(file).evaluate(photos)
    assert (evaluation.to_dict()["unnamed"], evaluation.to_dict()["unknown"]) == ({"grey": 1}, {})
    (grey,) = (row for row, each in enumerate(evaluation.verdicts) if "grey" in each.id)
    assert evaluation.item_costs[grey] == len(evaluation.verdicts[grey].labels)
    assert "4 of 4 items" in call("review", file, photos, "-o", tmp_path / "sheet.csv")


def test_piped_tables_keep_names_whole_and_as_text(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    names = ["[bold]a[/bold] :fox_face:", "long name " * 30 + "end", "\x1b[2Jb\nc"]
    print_table(("Leaf", "Items"), [(name, "7") for name in names])
    lines = capsys.readouterr().out.splitlines()[2:]
    assert [line.removesuffix("7").rstrip() for line in lines] == [*names[:2], r"\x1b[2Jb\nc"]
