import pytest
from stream import rig


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The path of a model that tells red, green and blue photos apart."""
    return rig.train_colours(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return rig.write_photos(tmp_path_factory.mktemp("photos"), 60)


@pytest.fixture(scope="session")
def long_input(tmp_path_factory):
    """Photos, a video of still scenes, a bad file and more photos."""
    folder = tmp_path_factory.mktemp("long")
    rig.write_photos(folder / "a", 100)
    rig.write_video(folder / "b.mp4", rig.scenes(["red", "green", "blue"] * 12, 8), rate=2)
    (folder / "c.jpg").write_bytes(b"")
    rig.write_photos(folder / "d", 200)
    return folder
