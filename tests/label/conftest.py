import re
import shutil

import pytest

pytest.importorskip("fastapi")

from label import rig

FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
PATIENCE = 120_000


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    playwright.expect.set_options(timeout=PATIENCE)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def tab(browser):
    """A page that may raise no error, open no alert and ask no other host."""
    faults, requests = [], []
    with browser.new_context(viewport={"width": 1000, "height": 640}) as context:
        context.set_default_timeout(PATIENCE)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("request", lambda request: requests.append(request.url))
        context.on("dialog", lambda box: (box.type == "alert" and faults.append(box.message), box.accept()))
        yield context.new_page()
    assert not faults and all(re.match(r"(blob:)?http://127\.0\.0\.1:", url) for url in requests)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """No test may change this folder."""
    folder = rig.write_photos(tmp_path_factory.mktemp("label") / "photos")
    before = {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}
    yield folder
    assert {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]} == before


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def page(photos, work):
    with rig.opened(photos, work) as page:
        yield page
