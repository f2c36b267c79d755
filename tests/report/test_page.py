"""The report, for every kind of model."""

import base64
import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from report import fabric
from report.fabric import Page, foresift_command

import foresift
from foresift.report.page import write_report

NAMES = ["<script>", "a$b$", "ニホンザル", '"><img src=x onerror=alert(1)>', "{{ 7 * 7 }} &amp", "قطة"]
SECTIONS = [
    "forecast",
    "concepts",
    "confusions",
    "mistakes",
    "labels",
    "tree",
    "curves",
    "strategies",
    "compute",
    "views",
]
FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A model of two stages with awkward names, and a test table."""
    folder = tmp_path_factory.mktemp("odd")
    names = [f"{'group<b>' if place < 3 else '$x^2$'}/{name}" for place, name in enumerate(NAMES)]
    train = fabric.blobs(folder / "train.csv", names, 40, seed=0, spread=1.6)
    model = foresift.train(train, {"prices": {"shape": 1, "colour": 9}})
    return model, fabric.blobs(folder / "test.csv", names, 25, seed=1, spread=1.6)


def report(model, data, folder):
    findings = write_report(model.evaluate(data, thorough=True), folder / "report.html")
    page = Page(folder / "report.html")
    assert all(page.sections[name] for name in SECTIONS)
    assert not re.search(r"\b(nan|inf|None)\b(?! is)", page.text)
    return findings, page


def thumbnails(page, section):
    sources = (image["src"].partition(",")[2] for image in page.find(section, "img"))
    return [Image.open(io.BytesIO(base64.b64decode(source))) for source in sources]


def test_a_browser_fetches_nothing_and_shows_names_as_text(odd, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    report(*odd, tmp_path)
    address, requests, complaints = (tmp_path / "report.html").as_uri(), [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page(viewport={"width": 360, "height": 800})
        page.set_default_timeout(120_000)
        page.on("request", lambda request: requests.append(request.url))
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.goto(address)
        shown = {section: page.inner_text(f"#{section}") for section in SECTIONS}
        assert page.locator("script, img").count() == 0
        assert page.locator("#curves svg").count() == len(NAMES) + 4
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        browser.close()
    assert requests == [address] and not complaints
    for section in ("concepts", "confusions", "tree", "curves"):
        assert all(name in shown[section] for name in NAMES), section
    assert "group<b>" in shown["tree"] and "$x^2$" in shown["curves"]


def test_the_same_input_gives_the_same_page_with_no_address_in_it(odd, tmp_path):
    model, data = odd
    for workers in (1, 3):
        write_report(model.evaluate(data, thorough=True), tmp_path / f"{workers}.html", workers=workers)
    text = (tmp_path / "1.html").read_text(encoding="utf-8")
    assert text == (tmp_path / "3.html").read_text(encoding="utf-8")
    assert "://" not in text and str(data.parent) not in text and "default-src 'none'" in text
    ids = re.findall(r' id="([^"]+)"', text)
    assert len(ids) == len(set(ids))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"scoring": "local"}, "thresholds at zero"),
        ({"costs": {"default": "ignore", "a$b$": {"miss": 5}}}, "of those that you want"),
        ({"shares": {"a$b$": 0.7}}, "weighted to the shares"),
        (
            {"targets": {"group<b>": {"recall": 0.7}}},
            "Your target for group<b> is a recall of at least 70.0%",
        ),
        ({"budget": 0.3, "one_label": True}, "budget 0.3"),
    ],
)
def test_each_kind_of_project(odd, tmp_path, changes, words):
    model = odd[0].tune(**changes)
    findings, page = report(model, odd[1], tmp_path)
    result = model.evaluate(odd[1]).to_dict()
    assert words in page.text
    assert f"cost {(result['at_shares'] or result)['cost']:.3f} per row" in page.text
    assert sum(vars(findings.outcomes).values()) == pytest.approx(1)
    assert sum(leaf.cost.value for leaf in findings.leaves.values()) == pytest.approx(findings.cost.value)


def test_leaves_without_examples_in_training_or_in_the_test(tmp_path):
    train = fabric.blobs(tmp_path / "train.csv", ["a", "b", "c"], 20, seed=0)
    model = foresift.train(train, {"concepts": ["a", "b", "c", "unseen", "nowhere"]})
    test = fabric.blobs(tmp_path / "test.csv", ["a", "b", "", "unseen"], 10, seed=1)
    findings, page = report(model, test, tmp_path)
    scores = findings.leaves
    assert scores["unseen"].recall.value == 0 and scores["c"].recall is None
    assert page.sections["concepts"].count("no examples in training") == 2
    assert "the 20 rows here that all can score" in page.sections["strategies"]
    assert not any(mistake.truth == ["unseen"] for mistake in findings.doubted)


@pytest.mark.parametrize(("names", "each"), [(["yes", "no"], 15), (["yes"], 1)])
def test_two_leaves_and_no_mistake(tmp_path, names, each):
    model = foresift.train(fabric.blobs(tmp_path / "train.csv", ["yes", "no"], 20, seed=0, spread=0.2))
    findings, page = report(model, fabric.blobs(tmp_path / "test.csv", names, each, 1, 0.1), tmp_path)
    assert "100.0% of rows" in page.text and "Nothing was confused" in page.text
    assert findings.cost.value == 0 < findings.cost.high


def test_score_columns(tmp_path):
    random = np.random.default_rng(0)
    for name in ("train", "test"):
        truth = random.integers(3, size=300)
        odds = np.exp(random.normal(size=(300, 3)) + 2 * np.eye(3)[truth])
        rows = [["abc"[leaf], *row / row.sum()] for leaf, row in zip(truth, odds, strict=True)]
        fabric.write_csv(tmp_path / f"{name}.csv", [["label", "score:a", "score:b", "score:c"], *rows])
    findings, page = report(foresift.train(tmp_path / "train.csv"), tmp_path / "test.csv", tmp_path)
    assert "your own classifier" in page.sections["views"]
    assert findings.comparison.rivals[-1].cost.value == pytest.approx(findings.cost.value, abs=0.06)


def test_a_wrong_label_is_shown_with_its_own_picture_or_frame(picture_model, tmp_path):
    test, random = fabric.pictures(tmp_path / "test", 4, seed=2), np.random.default_rng(3)
    stray = fabric.pixels(fabric.COLOURS["green"], random)
    fabric.save_picture(test / "red" / "stray.png", stray)
    frames = [fabric.pixels(fabric.COLOURS[name], random) for name in ("blue", "blue", "red", "blue")]
    fabric.save_video(test / "blue" / "clip.mkv", frames)
    (test / "red" / "broken.jpg").write_bytes(b"no picture")
    findings, page = report(foresift.load(picture_model / "m.sift"), test, tmp_path)
    assert "17 labelled pictures" in page.text and findings.result["pieces_of_evidence"] <= 14
    assert "could not be read: 1" in page.text
    assert "red/stray.png" in page.sections["labels"] and "blue/clip.mkv at 1.0 s" in page.sections["labels"]
    shown = {image.tobytes() for image in thumbnails(page, "labels")}
    assert shown == {stray.tobytes(), frames[2].tobytes()}


def test_a_box_is_judged_and_shown_as_its_crop(picture_model, tmp_path):
    random = np.random.default_rng(7)
    left, right = (fabric.pixels(fabric.COLOURS[name], random) for name in ("red", "blue"))
    fabric.save_picture(tmp_path / "pair.png", np.hstack([left, right]))
    rows = [
        ["path", "label", "x", "y", "width", "height"],
        *(["pair.png", "red", x, 0, 48, 48] for x in (0, 48)),
    ]
    findings, page = report(
        foresift.load(picture_model / "m.sift"), fabric.write_csv(tmp_path / "b.csv", rows), tmp_path
    )
    assert (findings.result["accuracy"], findings.result["pieces_of_evidence"]) == (0.5, 1)
    assert [image.tobytes() for image in thumbnails(page, "mistakes")] == [right.tobytes()]


def test_a_sound_is_shown_as_its_spectrogram(sound_model, tmp_path):
    random = np.random.default_rng(5)
    for name, pitch in (("low/a", 300), ("low/b", 2000), ("high/a", 2000), ("high/b", 300)):
        fabric.save_sound(tmp_path / "test" / f"{name}.wav", fabric.tone(pitch, random))
    findings, page = report(foresift.load(sound_model / "m.sift"), tmp_path / "test", tmp_path)
    brightest = [np.asarray(each.convert("L")).mean(axis=1).argmax() for each in thumbnails(page, "mistakes")]
    rows = dict(zip((mistake.truth[0] for mistake in findings.costliest), brightest, strict=True))
    assert rows["low"] < rows["high"]  # The clip filed under low is the high tone, which lies nearer the top.


def test_many_leaves_are_folded_away(tmp_path):
    names = [f"family {number // 10}/species {number}" for number in range(70)]
    model = foresift.train(fabric.blobs(tmp_path / "train.csv", names, 5, seed=0, spread=0.8))
    _, page = report(model, fabric.blobs(tmp_path / "test.csv", names, 2, seed=1, spread=0.8), tmp_path)
    assert all(name.partition("/")[2] in page.sections["concepts"] for name in names)
    assert len(page.find("curves", "svg")) == 16 and "24 most confused" in page.text
    assert sum("open" in fork for fork in page.find("tree", "details")) < 32
    assert (tmp_path / "report.html").stat().st_size < 400_000


def test_the_command_gives_json_beside_the_report_and_replaces_only_a_report(picture_model, tmp_path):
    test = fabric.pictures(tmp_path / "test", 3, seed=2)
    model = shutil.copy(picture_model / "m.sift", tmp_path)
    (tmp_path / "mine.html").write_text("<!DOCTYPE html><p>My own page")
    for name in ("m.sift", "mine.html", "test/red/0.png"):
        before = (tmp_path / name).read_bytes()
        done = foresift_command("eval", model, "no-such-data", "--report", name, cwd=tmp_path)
        assert done.returncode == 2 and "Choose another name" in done.stderr
        assert (tmp_path / name).read_bytes() == before
    report(foresift.load(model), fabric.pictures(tmp_path / "other", 2, seed=3), tmp_path)
    done = foresift_command(
        "eval", model, test, "--json", "--strategies", "--report", "report.html", cwd=tmp_path
    )
    assert (done.returncode, done.stderr) == (0, "Wrote report.html.\n")
    rows = json.loads(done.stdout)["strategies"]
    assert rows[-1]["strategy"] == "flat baseline" and rows[-1].keys() == rows[0].keys()
    assert "tested on 9 labelled" in Page(tmp_path / "report.html").text


def test_rows_that_left_early_may_lack_the_dearer_view(odd, tmp_path):
    model, rows = odd[0].tune(budget=0.3), fabric.read_csv(odd[1])
    for row in rows[::3]:
        row["colour.5"] = "sensor fault"
    holes = fabric.write_csv(tmp_path / "holes.csv", [list(rows[0]), *(row.values() for row in rows)])
    findings, page = report(model, holes, tmp_path)
    assert findings.result["items"] > 100 and "the 100 rows here that all can score" in page.text
