import json

import numpy as np
from PIL import Image

import foresift

COLOURS = {"fox": (200, 90, 30), "deer": (120, 160, 60), "vehicle/quad": (70, 70, 170)}


def test_a_detectors_person_or_vehicle_gets_no_species(tmp_path):
    rng = np.random.default_rng(0)
    for label, colour in COLOURS.items():
        (tmp_path / "d" / label).mkdir(parents=True)
        for number in range(8):
            pixels = rng.normal(rng.normal(colour, 8), 20, (48, 48, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / "d" / label / f"{number}.png")
    boxes = [{"category": category, "conf": 0.9, "bbox": [0, 0, 1, 1]} for category in "123"]
    (tmp_path / "md.json").write_text(json.dumps({"images": [{"file": "d/fox/0.png", "detections": boxes}]}))
    model = foresift.train(tmp_path / "d", views=["classic"])
    animal, person, vehicle = model.classify(model.reading.items(str(tmp_path / "md.json")))
    assert (animal.labels, vehicle.labels) == (["fox"], ["quad"])
    assert (person.status, person.scores, person.origin.category) == ("none", {}, "person")
