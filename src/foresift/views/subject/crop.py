"""Look closer at the subject: cut a square around what DINOv2 attends to, and give it to SigLIP 2 as well."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from foresift.sources.item import Item, Picture
from foresift.sources.origin import pixel_box, pixel_size
from foresift.views.backbones.backbone import BackboneView, unit_length
from foresift.views.subject.patches import GRID, PatchView, attention_of, smooth
from foresift.views.view import DerivedView, Known, View

SUBJECT = "subject"
DETAIL = 448
"""A picture has pixels to gain if its shorter side has this many, twice what the networks see. It is then decoded at
that size, once for all views."""
_GROWTH = 0.25
"""The subject is the patches around the peak that lie this part of the way from the median attention to the peak."""
_PAD = 0.6
_LEAST_SIDE = 0.22
"""The square's least side, as a share of the picture's longer one. Closer crops lose the animal's outline."""
_FILLS = 0.7
"""A square with this share of the picture's area shows nothing more."""
_CROP_WEIGHT = 0.75
"""Against the whole frame. Animals do best by the crop alone, and people and vehicles need the frame, since their
crop may hold only a head or a wheel. See benchmarks/subject.py."""

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in fractions of a picture."""


def has_detail(item: Item) -> bool:
    """Whether a closer look can show more than the whole frame did. Nothing is decoded."""
    return min(pixel_size(item) or (0,)) >= DETAIL


def subject_box(attention: np.ndarray) -> Box:
    """The box around the connected patches that draw the most `attention` (GRID, GRID)."""
    heat = smooth(np.r_[attention[:-1], np.zeros((1, GRID))])  # Makers put their logos in the bottom row.
    warm = heat >= np.median(heat) + _GROWTH * (heat.max() - np.median(heat))
    region, grown = np.zeros_like(warm), np.arange(heat.size).reshape(heat.shape) == heat.argmax()
    while (grown != region).any():
        region, grown = grown, grown | (warm & (smooth(grown * 1.0) > 0))
    rows, columns = np.nonzero(region)
    edges = columns.min() - _PAD, rows.min() - _PAD, columns.max() + 1 + _PAD, rows.max() + 1 + _PAD
    left, top, right, bottom = np.clip(np.array(edges) / GRID, 0, 1).tolist()
    return left, top, right, bottom


def square_around(box: Box, aspect: float) -> Box | None:
    """The square that holds `box`, in a picture `aspect` times as wide as high. None if it fills the picture."""
    left, top, right, bottom = box
    side = max((right - left) * aspect, bottom - top, _LEAST_SIDE * max(aspect, 1))
    across, down = min(side / aspect, 1.0), min(side, 1.0)
    x = min(max((left + right - across) / 2, 0.0), 1 - across)
    y = min(max((top + bottom - down) / 2, 0.0), 1 - down)
    return None if across * down > _FILLS else (x, y, x + across, y + down)


def _square(known: Known, patches: PatchView) -> Box | None:
    if not has_detail(known.item):
        return None
    return square_around(subject_box(attention_of(known.vector(patches))), known.picture().aspect)


@dataclass(frozen=True, eq=False)
class SubjectView(DerivedView):
    """SigLIP 2's vectors of the crop and of the whole frame, blended. It is the latter where there is no crop."""

    patches: PatchView
    siglip2: BackboneView
    name = family = SUBJECT
    fingerprint = "subject/1"

    @property
    def inputs(self) -> tuple[View, ...]:
        return self.patches.dinov2, self.siglip2

    @property
    def fallback(self) -> tuple[View, ...]:
        return (self.siglip2,)

    @property
    def price(self) -> float:
        """A second run of the network, and the larger decode."""
        return self.siglip2.price + 5

    @property
    def where(self) -> View:
        """The view that gives the crop's box in fractions of the picture with its bars, or four zeros."""
        return _CropView(self.patches)

    def applies(self, item: Item) -> bool:
        return has_detail(item)

    def derive(self, known: Known) -> np.ndarray:
        whole = known.vector(self.siglip2)
        if (square := _square(known, self.patches)) is None:
            return whole
        image = known.picture().image
        left, top, right, bottom = np.rint(np.array(square) * (image.size * 2)).astype(int).tolist()
        (close,) = self.siglip2.extract([Picture(image.crop((left, top, right, bottom)))])
        return unit_length(_CROP_WEIGHT * close + (1 - _CROP_WEIGHT) * whole)


@dataclass(frozen=True, eq=False)
class _CropView(DerivedView):
    patches: PatchView
    name = family = "crop"
    fingerprint = "crop/1"

    def derive(self, known: Known) -> np.ndarray:
        if (square := _square(known, self.patches)) is None:
            return np.zeros(4)
        (left, top, right, bottom), (above, below) = square, known.picture().bars
        kept = 1 - above - below
        return np.array([left, above + top * kept, right, above + bottom * kept])


def box_in_pixels(item: Item, where: np.ndarray) -> list[float] | None:
    """Turn an item's vector of `SubjectView.where` into (x, y, width, height) in its whole upright picture."""
    if not where.any() or (size := pixel_size(item)) is None:
        return None
    corner = (pixel_box(item) or (0, 0))[:2]
    left, top, right, bottom = np.rint(where * (size * 2) + corner * 2).astype(int).tolist()
    return [left, top, right - left, bottom - top]
