"""The page of `serve`, in a real browser."""

import os
import shutil
from contextlib import ExitStack

import pytest
from stream import rig

FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
DROP = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name, {type: "image/jpeg"}));
  document.getElementById("drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


def test_photos_a_video_a_refusal_and_a_stopped_server(serving, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    name, requests, faults = "<img src=x onerror=alert(1)>.jpg", [], []
    with playwright.sync_playwright() as driver, ExitStack() as server:
        url = server.enter_context(serving(env=os.environ | {"FORESIFT_TOKEN": "sesame"}))
        browser = driver.chromium.launch(executable_path=chromium, args=FLAGS)
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(url)
        files = {name: rig.jpeg("green"), "bad.jpg": b"no"}
        page.set_input_files(
            "#files", [{"name": n, "mimeType": "image/jpeg", "buffer": b} for n, b in files.items()]
        )
        page.fill("#token", "sesame")
        page.click("#again button")
        assert "not an image" in page.inner_text("h2.error")
        assert [page.inner_text(f"article {part}") for part in ("h2", "p")] == ["green", name]
        assert (
            page.eval_on_selector("article img", "image => image.decode().then(() => image.naturalWidth)")
            == 96
        )
        page.evaluate(DROP, ["dropped.jpg", list(rig.jpeg("blue"))])
        assert page.inner_text("article:has-text('dropped.jpg') h2") == "blue"

        with (tmp_path / "huge.jpg").open("wb") as huge:
            huge.truncate(65 * 2**20)
        rig.write_video(tmp_path / "clip.mp4", rig.scenes(["red", "blue", "red"], 20))
        (tmp_path / "last.jpg").write_bytes(b"no")
        page.set_input_files("#files", [tmp_path / name for name in ("huge.jpg", "clip.mp4", "last.jpg")])
        page.wait_for_selector("article:has-text('last.jpg') .error")
        too_large, video, _ = page.locator("article h2").all_inner_texts()
        assert ("64 MiB" in too_large or "too large" in too_large) and video == "red, blue"
        events = page.eval_on_selector_all(".track button", "marks => marks.map(mark => mark.title)")
        assert events == ["red, 0:00.0 to 0:02.0", "red, 0:04.0 to 0:06.0", "blue, 0:02.0 to 0:04.0"]

        kept = {"labels": [], "status": "unsure", "concept": "animal", "levels": {"empty": 0.8}}
        told = page.evaluate("headline", kept | {"scores": {"empty": 0.8, "fox": 0.2}})
        assert told == "No label; the best guess is empty"

        server.close()
        page.evaluate(DROP, ["late.jpg", list(rig.jpeg("blue"))])
        assert "start it again. 1 file is waiting" in page.inner_text("#status.error")
        browser.close()
    assert not faults and all(request.startswith((url, f"blob:{url}")) for request in requests)
