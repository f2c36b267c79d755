"""Write small labelled data, and say what foresift reads from it."""

from pathlib import Path

from PIL import Image

from foresift.project.schema import read_project
from foresift.training.data.dataset import read_dataset, read_test_set


def photos(*paths, size=(8, 6), **options):
    for path in paths:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size).save(path, "JPEG", **options)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
    return path


def to_train(*paths, **keys):
    return read_dataset(paths, read_project(keys))


def to_test(path, trained, **keys):
    return read_test_set([path], read_project(keys), trained.reading, trained.taxonomy)


def labels(data):
    return ["; ".join(map("/".join, truth)) for truth in data.truth]


def groups(data):
    return [example.group for example in data.examples]


def files(data):
    return [Path(example.item.content).as_posix() for example in data.examples]
