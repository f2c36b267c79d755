import numpy as np
import pytest
from report import fabric

import foresift


@pytest.fixture(scope="session")
def picture_model(tmp_path_factory):
    """A folder with train/ and m.sift, a model of three colours."""
    folder = tmp_path_factory.mktemp("pictures")
    foresift.train(fabric.pictures(folder / "train", 20, seed=1), views=["color"]).save(folder / "m.sift")
    return folder


@pytest.fixture(scope="session")
def sound_model(tmp_path_factory):
    """A folder with train/ and m.sift, a model of low and high tones."""
    folder, random = tmp_path_factory.mktemp("sounds"), np.random.default_rng(0)
    for name, pitch in (("low", 300), ("high", 2000)):
        for number in range(12):
            fabric.save_sound(folder / "train" / name / f"{number}.wav", fabric.tone(pitch, random))
    foresift.train(folder / "train").save(folder / "m.sift")
    return folder
