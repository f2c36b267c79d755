"""Models at another place than the one that they were trained at, beside the strong baseline in int8.

python benchmarks/transfer.py DATA [--views VIEWS]

DATA holds shop/, trap/, sports/, forest/ and video/.
"""

from __future__ import annotations

import argparse
import tempfile
from itertools import islice
from pathlib import Path

import av
import numpy as np
from cost import Baseline, mean_price
from harness import print_table
from PIL import Image, ImageEnhance
from sheets import photos_of, write_sheet

import foresift

SPLITS = {"shop": ("train.csv", "test.csv"), "trap": ("early.csv", "later.csv"), "sports": ("train", "test")}
AT_THE_TRAP = ("fox", "wild_boar")
"""The forest's species that the trap has too."""
LEFT_OF_THE_ROAD = (0, 120, 256, 376)


def cost_rows(name: str, model: foresift.Model, train: Path, test: Path) -> list[tuple[str, ...]]:
    baseline, rows = Baseline("Strong baseline", train, test), []
    for budget in (None, "55ms", "35ms") if name == "sports" else (None,):
        result = (model.tune(budget=budget) if budget else model).evaluate(test)
        known, new = baseline.known(result), model.forecast["new_scenes"]
        costs = (f"{each[known].mean():.3f}" for each in (baseline.item_costs(result), result.item_costs))
        forecast = "null" if new["cost"] is None else f"{new['cost_low']:.3f} to {new['cost_high']:.3f}"
        withheld = f"{np.mean(result.statuses[known] == 'unfamiliar'):.1%}"
        rows.append((name, budget or "none", *costs, f"{mean_price(result):.0f}", withheld, forecast))
    return rows


def stranger_row(name: str, model: foresift.Model, photos: list) -> tuple[str, ...]:
    verdicts = list(model.classify(photos))
    shares = (np.mean([each.status == status for each in verdicts]) for status in ("labelled", "unfamiliar"))
    price = np.mean([each.trace.price for each in verdicts]) * model.trained.full_price
    return name, str(len(verdicts)), *(f"{share:.1%}" for share in shares), f"{price:.0f}"


def nothing() -> list[np.ndarray]:
    rng = np.random.default_rng(1)
    noise = [rng.integers(0, 256, (*rng.integers(100, 700, 2), 3), dtype=np.uint8) for _ in range(5)]
    return noise + [
        np.full((240, 320, 3), colour, np.uint8) for colour in (0, 255, *rng.integers(0, 256, (5, 3)))
    ]


def event_rows(clip: Path, views: str | None, folder: Path) -> list[tuple[str, ...]]:
    """Train on 21 stills from the clip's first 33 seconds, labelled by their difference from the median frame."""
    with av.open(str(clip)) as video:
        frames = [each.to_image().crop(LEFT_OF_THE_ROAD) for each in islice(video.decode(video=0), 0, 540, 5)]
    photos = []
    for number in (*range(0, 33, 3), *range(39, 64, 3), 64):
        frames[number].save(path := folder / f"{number}.jpg", quality=90)
        photos.append((str(path), "empty" if number < 35 else "person"))
    model, rows = (
        foresift.train(write_sheet(folder / "stills.csv", photos), views=views, costs={"empty": "ignore"}),
        [],
    )
    for light in (1.0, 0.85):
        later: list[Image.Image] = [ImageEnhance.Brightness(each).enhance(light) for each in frames[84:]]
        events = ", ".join(f"{each.label} {each.start:g} to {each.end:g} s" for each in model.events(later))
        rows.append(
            (f"{light:.0%}", events or "none", str(sum(each.unfamiliar for each in model.classify(later))))
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--views")
    options = parser.parse_args()
    data, models, rows = options.data, {}, []
    for name, (train, test) in SPLITS.items():
        project = None if name == "shop" else Path(__file__).with_name("projects") / f"{name}.yaml"
        models[name] = foresift.train(data / name / train, project, views=options.views)
        rows += cost_rows(name, models[name], data / name / train, data / name / test)
    print_table(
        ("Known concepts", "Budget", "Strong", "foresift", "Price, ms", "Withheld", "For new sites"), rows
    )

    shop = [path for path, _ in photos_of(data / "shop" / "test.csv")]
    forest = [path for path, label in photos_of(data / "forest" / "labels.csv") if label in AT_THE_TRAP]
    rows = [
        stranger_row("Sports on the shop", models["sports"], shop),
        stranger_row("The same at 70ms", models["sports"].tune(budget="70ms"), shop),
        stranger_row("Trap on the forest's foxes and boars", models["trap"], forest),
        *(
            stranger_row(f"{name.title()} on noise and blanks", model, nothing())
            for name, model in models.items()
        ),
    ]
    print_table(("Model and photos", "Photos", "Labelled", "Unfamiliar", "Price, ms"), rows)
    with tempfile.TemporaryDirectory() as folder:
        rows = event_rows(data / "video" / "pedestrians_80s.avi", options.views, Path(folder))
    print_table(("Light on the pedestrians", "Events", "Unfamiliar of 24 frames"), rows)


if __name__ == "__main__":
    main()
