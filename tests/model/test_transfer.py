"""Pictures in another light, pictures of nothing, and the order of the built-in views."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance

import foresift
from foresift.model.decision import Policy
from foresift.project.schema import read_project
from foresift.sources.kinds import PICTURES
from foresift.training.fitting.pricing import price_views
from foresift.training.planning.cascade import Cascade, follow
from foresift.views.catalogue import choose_views


def yard(visitor, rng):
    """A fixed camera's frame, with next to no noise, so that any change of light is far beyond what training shows."""
    scene = Image.fromarray(np.random.default_rng(0).integers(70, 190, (9, 12, 3), dtype=np.uint8))
    pixels = np.array(scene.resize((128, 96), Image.Resampling.BICUBIC), float)
    if visitor == "parcel":
        top, left = rng.integers(15, 35, 2)
        pixels[top : top + 45, left : left + 60] = (
            20 + 210 * (np.indices((45, 60)).sum(axis=0) // 6 % 2)[..., None]
        )
    return Image.fromarray((pixels + rng.normal(size=pixels.shape)).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("views", ["classic", "classic,mobilenet"])
def test_less_light_changes_no_label_but_noise_and_blank_frames_get_none(views, tmp_path):
    rng, names = np.random.default_rng(0), ["ground", "parcel"]
    for name in names:
        (tmp_path / name).mkdir()
        for number in range(25):
            yard(name, rng).save(tmp_path / name / f"{name}_{number}.png")
    model = foresift.train(tmp_path, views=views)
    darker = [ImageEnhance.Brightness(yard(name, rng)).enhance(0.85) for name in names * 5]
    assert [verdict.labels for verdict in model.classify(darker)] == [[name] for name in names * 5]
    nothing = [np.full((90, 120, 3), level, np.uint8) for level in (0, 90, 255)]
    nothing.append(rng.integers(0, 256, (200, 300, 3), dtype=np.uint8))
    assert all(verdict.unfamiliar for verdict in model.classify(nothing))
    assert "mobilenet" not in views or model.stages[-1].views == ("mobilenet",)


@pytest.mark.parametrize(
    ("varied", "budget", "floor", "first"),
    [(True, 0.5, 0.1, 0), (False, 0.1, 0.1, 0), (False, 0.5, 0, 0), (False, 0.5, 0.1, 1)],
)
def test_a_fast_stage_of_one_place_is_skipped_where_that_loses_little(varied, budget, floor, first):
    """On these held-out items the first stage is better than the second, as MobileNet can be at home."""
    risk, weights, never = (
        np.random.default_rng(0).random((200, 2)),
        np.full(200, 1 / 200),
        np.full(3, np.inf),
    )
    loss = floor + np.c_[0.2 * risk[:, 0], 0.25 * risk[:, 1], np.zeros(200)]
    prices = (np.arange(8)[:, None] >> np.arange(3) & 1) @ [0.02, 0.2, 0.78]
    policy = Policy(np.zeros(2), -never[1:], never[:, None], never, never, np.zeros(2), skips=never[1:])
    cascade = Cascade(risk, loss, loss, weights[None], weights, prices, policy, strong=1, varied=varied)
    chosen = cascade.for_budget(budget).within(budget)
    assert follow(risk, chosen)[0].min() == first and cascade.measure(chosen)[1] <= budget


def test_merged_siglip_has_a_stage_of_its_own_and_dinov2_joins_the_full_one():
    levels = price_views(choose_views(None, PICTURES), read_project(None)).levels
    assert [level[4:] for level in levels] == [
        [],
        ["mobilenet"],
        ["mobilenet", "siglip2:merged"],
        ["mobilenet", "dinov2:224", "siglip2"],
    ]
