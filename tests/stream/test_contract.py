"""Every way to classify gives the same verdicts, under a budget, with sequences and with frames that are reused."""

import itertools
import os
import shutil
import time

import pytest
from samples import write_table
from stream import rig

import foresift
from foresift.app.label.server import Start, open_session
from foresift.stream.options import RunOptions
from foresift.stream.run import run

KEYS = ("path", "time", "labels", "scores", "stage", "status", "sequence")


def essence(records):
    return [[record.get(key) for key in KEYS] for record in records]


@pytest.fixture(scope="module")
def card(bursts, tmp_path_factory):
    """The bursts with a clip among them, and a sheet that labels each file."""
    folder = shutil.copytree(bursts, tmp_path_factory.mktemp("contract") / "card")
    rig.write_video(folder / "11-clip.mp4", rig.scenes(["blue", "blue"], 8), rate=2)
    paths = sorted(map(str, folder.iterdir()))
    labels = [rig.BURSTS[int(os.path.basename(path)[:2])] for path in paths]
    return folder, write_table(folder.with_suffix(".csv"), {"id": paths, "path": paths, "label": labels})


@pytest.fixture(scope="module")
def ran(pooling, card):
    output = card[0].with_suffix(".jsonl")
    run(RunOptions(pooling, (str(card[0]),), str(output), workers=2))
    return rig.lines(output)


def test_order_matters_on_this_card(pooling, card, ran):
    model = foresift.load(pooling)
    alone = model.classify_batch(list(model.reading.items(str(card[0]))))
    assert [verdict.stage for verdict in alone] != [record["stage"] for record in ran]
    assert len({record.get("sequence") for record in ran}) == 1 + len(rig.BURSTS)
    assert sum(verdict.trace.reused for verdict in model.classify(card[0])) == 14


@pytest.mark.parametrize("workers", [1, 3])
def test_classify(pooling, card, ran, workers):
    assert [each.to_dict() for each in foresift.load(pooling).classify(card[0], workers=workers)] == ran


def test_evaluate(pooling, card, ran):
    verdicts = foresift.load(pooling).evaluate(card[1], workers=1).verdicts
    assert essence(verdict.to_dict() for verdict in verdicts) == essence(ran)


def test_review(pooling, card, ran, tmp_path):
    picks = foresift.write_review_sheet(foresift.load(pooling), card[0], tmp_path / "s.csv", count=60).picks
    records = [pick.verdict.to_dict() for pick in picks]
    assert len(records) > 20 and all(record in ran for record in records)


def test_the_labelling_page(pooling, card, ran, tmp_path, monkeypatch):
    """Decide tries the model on some frames of a clip, so only its photos before the clip can be compared."""
    model = foresift.load(pooling)
    monkeypatch.setattr("foresift.training.train.train", lambda *_, **__: model)
    with open_session(card[0], tmp_path, Start(views="color")) as session:
        session.results.start()
        while session.results.state()["step"]:
            time.sleep(0.1)
        trial = session.rehearsal.trial(session.work.project)
    assert essence(rig.lines(tmp_path / "model-verdicts.jsonl")) == essence(ran)
    photos = next(place for place, record in enumerate(ran) if "time" in record)
    tried = [[each.labels, each.scores, each.stage] for each in trial.verdicts[:photos]]
    assert photos > 20 and tried == [[each["labels"], each["scores"], each["stage"]] for each in ran[:photos]]


def test_a_slow_generator_gets_each_verdict_before_it_is_asked_for_more(pooling):
    made = []

    def camera():
        for seed in itertools.count():
            made.append(seed)
            yield rig.draw("red", seed)
            time.sleep(0.5)

    verdicts = foresift.load(pooling).classify(camera())
    assert [len(made) for _ in itertools.islice(verdicts, 3)] == [1, 2, 3]
