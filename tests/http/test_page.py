"""The page of `serve`, in a real browser."""

import os
import shutil

import pytest
from stream import rig

FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
DROP = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name, {type: "image/jpeg"}));
  document.getElementById("drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


def test_choosing_and_dropping_photos(serving):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    name, requests, faults = "<img src=x onerror=alert(1)>.jpg", [], []
    with (
        serving(env=os.environ | {"FORESIFT_TOKEN": "sesame"}) as url,
        playwright.sync_playwright() as driver,
    ):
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
        page.click("button")
        assert "not an image" in page.inner_text("h2.error")
        assert [page.inner_text(f"article {part}") for part in ("h2", "p")] == ["green", name]
        assert (
            page.eval_on_selector("article img", "image => image.decode().then(() => image.naturalWidth)")
            == 96
        )
        page.evaluate(DROP, ["dropped.jpg", list(rig.jpeg("blue"))])
        assert page.inner_text("article:has-text('dropped.jpg') h2") == "blue"
        browser.close()
    assert not faults and all(request.startswith((url, f"blob:{url}")) for request in requests)
