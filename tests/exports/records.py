"""Verdicts and photos for the tests of the exports. `verdict` has the keys of version 0.2, and `placed` today's."""

import json
from pathlib import Path

import pandas as pd
from PIL import Image
from stream import rig

ODD = '=1+1; "é" <b>&'
FOX = {"animal": 0.99, "animal/predator": 0.95, "animal/predator/fox": 0.6}


def verdict(id, *labels, **changes):
    usual = {
        "id": str(id),
        "labels": list(labels),
        "concept": None,
        "stage": 1,
        "unfamiliar": False,
        "error": None,
    }
    usual |= {
        "status": "labelled" if labels else "unsure",
        "scores": dict.fromkeys(labels, 0.6) | {"deer": 0.25},
    }
    if labels[:1] == ("fox",):
        usual |= {"concept": "animal/predator/fox", "levels": FOX}
    return usual | changes


def blank(id, **changes):
    return verdict(id, status="ignored", scores={"empty": 0.9}, levels={"empty": 0.9}, **changes)


def placed(path, group, taken, *labels, **changes):
    return verdict(path, *labels, path=path, group=group, taken=taken, **changes)


def written(*records, name="v.jsonl"):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def photo(name, taken=None, camera="Trap", colour="red", day="05:01", **options):
    exif = Image.Exif()
    exif[0x0110] = camera
    if taken:
        exif.get_ifd(0x8769)[0x9003] = f"2024:{day} {taken}"
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rig.draw(colour, 0)).save(name, exif=exif, **options)
    return name


def table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)
