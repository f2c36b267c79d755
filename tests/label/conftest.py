import pytest

pytest.importorskip("fastapi")

from label import rig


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
