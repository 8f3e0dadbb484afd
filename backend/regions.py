"""One labelled object on an image, whether it comes from Label Studio or from a training set."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from model_adapters.geometry import polygons
from model_adapters.geometry.masks import Mask
from model_adapters.geometry.polygons import Ring
from model_adapters.interfaces import Box

Size = tuple[int, int]
"""Width and height in pixels."""


@dataclass(frozen=True)
class Region:
    """An upright box if it has neither a mask nor rings. Coordinates are fractions of the image, and lie inside it."""

    label: str
    box: Box
    mask: Mask | None = None
    score: float = 1.0
    image: tuple[str, int] = ("", 0)
    """The name of its `<Image>`, and its place in a `valueList`."""
    crowd: bool = False
    """Whether it covers a group of objects that were not labelled one by one: COCO's `iscrowd`."""
    rings: tuple[Ring, ...] = ()
    """The outline of each piece of a polygon, or of a rotated box."""
    is_rotated_box: bool = False

    @property
    def is_upright_box(self) -> bool:
        return self.mask is None and not self.rings

    def box_px(self, size_wh: Size) -> NDArray[np.float64]:
        """Left, top, right, bottom."""
        return np.array(self.box.xyxy) * (*size_wh, *size_wh)

    def rings_px(self, size_wh: Size) -> list[Ring]:
        """The rings, or the corners of the box if there are none."""
        left, top, right, bottom = self.box.xyxy
        corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
        # Rounding undoes the noise of fractions, which could move a vertex that lies on the edge of a pixel.
        return [(ring * size_wh).round(6) for ring in self.rings or (corners,)]

    def as_mask(self, size_wh: Size) -> Mask:
        if self.mask is None:
            return polygons.filled(self.rings_px(size_wh), size_wh)
        if self.mask.size_wh == size_wh:
            return self.mask
        columns, rows = (
            ((np.arange(new) + 0.5) * old / new).astype(int)
            for old, new in zip(self.mask.size_wh, size_wh, strict=True)
        )
        return Mask.from_array(self.mask.to_array()[np.ix_(rows, columns)])

    def as_polygon_px(self, size_wh: Size) -> Ring:
        """The whole object as one ring."""
        if self.mask:
            return polygons.traced(self.mask) * np.divide(size_wh, self.mask.size_wh)
        rings = self.rings_px(size_wh)
        if len(rings) > 1:
            area_of_pieces = sum(polygons.filled_area([ring], size_wh) for ring in rings)
            if area_of_pieces > polygons.filled_area(rings, size_wh):
                # Joined as they are, the pieces would leave a hole where they overlap.
                return polygons.traced(self.as_mask(size_wh))
        return polygons.joined(rings)

    def with_mask(self, size_wh: Size) -> "Region":
        """With a polygon filled in, for scoring and drawing."""
        return replace(self, mask=self.as_mask(size_wh)) if self.rings and not self.is_rotated_box else self


def box_region(label: str, box_xyxy: Iterable[float]) -> Region | None:
    """From fractions of the image. Like the two below, it gives None if no area is left inside the image."""
    left, top, right, bottom = (min(max(float(edge), 0.0), 1.0) for edge in box_xyxy)
    return Region(label, Box(left, top, right, bottom)) if right > left and bottom > top else None


def polygon_region(label: str, rings: Iterable[Ring]) -> Region | None:
    """From fractions of the image."""
    inside = tuple(ring for ring in (polygons.clipped(ring, (1, 1)) for ring in rings) if len(ring) >= 3)
    if not inside:
        return None
    points = np.concatenate(inside)
    region = box_region(label, (*points.min(0), *points.max(0)))
    return region and replace(region, rings=inside)


def mask_region(label: str, mask: Mask) -> Region | None:
    if not mask.area:
        return None
    return Region(label, Box(*(np.array(mask.bounds) / (*mask.size_wh, *mask.size_wh)).tolist()), mask)
