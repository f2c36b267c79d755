import pytest
from stream import rig


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="package")
def model(tmp_path_factory):
    return rig.train_colours(tmp_path_factory.mktemp("model"))
