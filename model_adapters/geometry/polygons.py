"""Polygons in pixels: joining, clipping, and converting to and from masks without losing any part."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from model_adapters.geometry.masks import Mask

Ring = NDArray[np.floating]
"""Vertices [N, 2] of a closed outline."""

_TOLERANCE_PX = 0.3  # Pixel centres are at least 0.35 px from a traced outline, so this moves none across it.
_JOIN_CANDIDATES = 512


def traced(mask: Mask) -> Ring:
    """One outline around exactly the mask's pixels, with every piece and hole."""
    left, top, _, _ = bounds = mask.bounds
    # OpenCV traces through the centres of the outermost pixels. At twice the size, those round to pixel corners.
    doubled = mask.to_array(bounds).view(np.uint8).repeat(2, 0).repeat(2, 1)
    rings = []
    for contour in cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        corners = (contour[:, 0] + 1) // 2
        following = np.roll(corners, -1, axis=0)
        # Passing through the middle of each pixel's side turns a staircase into one straight line.
        middles = ((corners + following) / 2)[(corners != following).any(1)]
        rings.append(cv2.approxPolyDP(middles.astype(np.float32), _TOLERANCE_PX, True)[:, 0] + np.array([left, top]))
    return joined(sorted(rings, key=len, reverse=True))


def joined(rings: Sequence[Ring]) -> Ring:
    """One ring, on which the others hang by short cuts of no width."""
    if len(rings) == 1:
        return rings[0]
    points, ends = np.concatenate(rings), np.cumsum([len(ring) for ring in rings]).tolist()
    # Each further ring hangs on the nearest vertex before it. Here are the detours that leave from each vertex.
    detours: dict[int, list[int]] = defaultdict(list)
    for start, end in pairwise(ends):
        earlier_step, own_step = start // _JOIN_CANDIDATES + 1, (end - start) // _JOIN_CANDIDATES + 1
        distances = np.square(points[:start:earlier_step, None] - points[None, start:end:own_step]).sum(2)
        nearest = np.unravel_index(distances.argmin(), distances.shape)
        here, there = int(nearest[0]) * earlier_step, start + int(nearest[1]) * own_step
        detours[here] += [*range(there, end), *range(start, there + 1), here]
    order, to_visit = [], list(reversed(range(ends[0])))
    while to_visit:
        order.append(vertex := to_visit.pop())
        to_visit += reversed(detours.pop(vertex, []))
    return points[order]


def clipped(ring: Ring, size_wh: tuple[int, int]) -> Ring:
    """The part inside the image, cut off at one edge after the other (Sutherland-Hodgman). It may be empty."""
    for axis, edge, inwards in ((0, 0, 1), (1, 0, 1), (0, size_wh[0], -1), (1, size_wh[1], -1)):
        depths = (ring[:, axis] - edge) * inwards
        if (depths >= 0).all():
            continue
        kept = []
        for index in range(len(ring)):
            before, now = depths[index - 1], depths[index]
            if before * now < 0:
                kept.append(ring[index - 1] + (ring[index] - ring[index - 1]) * (before / (before - now)))
            if now >= 0:
                kept.append(ring[index])
        ring = np.reshape(kept, (-1, 2))
    return ring.clip(0, size_wh)


def filled(rings: Sequence[Ring], size_wh: tuple[int, int]) -> Mask:
    """The pixels inside any of the rings, as COCO's tools count them."""
    return Mask.from_array(coco.decode(_as_coco(rings, size_wh)).astype(bool))


def filled_area(rings: Sequence[Ring], size_wh: tuple[int, int]) -> int:
    """The area of `filled`, without making the mask."""
    return int(coco.area(_as_coco(rings, size_wh)))


def _as_coco(rings: Sequence[Ring], size_wh: tuple[int, int]) -> object:
    return coco.merge(coco.frPyObjects([ring.ravel().tolist() for ring in rings], size_wh[1], size_wh[0]))
