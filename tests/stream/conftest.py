from dataclasses import replace

import numpy as np
import pytest
from stream import rig

import foresift
from foresift.model.pooling import MOTIONS, Pooling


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


@pytest.fixture(scope="session")
def bursts(tmp_path_factory):
    """Bursts of five photos a second apart, one each minute. The middle photo of each is a night picture."""
    folder = tmp_path_factory.mktemp("bursts")
    for burst, colour in enumerate(rig.BURSTS):
        for place in range(5):
            exif = rig.taken_at(60 * burst + place)
            photo = rig.jpeg(colour, 5 * burst + place, night=place == 2, exif=exif)
            (folder / f"{burst:02}-{place}.jpg").write_bytes(photo)
    return folder


@pytest.fixture(scope="session")
def pooling(model, tmp_path_factory):
    """The path of a model that listens to a photo's neighbours, and has a budget to steer to."""
    plain, path = foresift.load(model).tune(budget=0.3), tmp_path_factory.mktemp("pooling") / "m.sift"
    trained = replace(plain.trained, pooling=Pooling(np.array([0.5, 0.5, 0.0]), np.zeros((2 + MOTIONS, 3))))
    # Drawn stripes can pass for copies of the training photos, which `evaluate` would leave out.
    replace(plain, trained=replace(trained, fingerprints=None)).save(path)
    return str(path)
