"""Box arithmetic on arrays [N, 4] of left, top, right, bottom."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from model_adapters.interfaces import Box

Floats = NDArray[np.float64]


def stack(boxes: Iterable[Box]) -> Floats:
    return np.array([box.xyxy for box in boxes], float).reshape(-1, 4)


def areas(boxes: Floats) -> Floats:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(-1)


def overlaps(first: Floats, second: Floats) -> Floats:
    """Shared area, with broadcasting."""
    low, high = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return np.maximum(high - low, 0).prod(-1)


def ious(first: Floats, second: Floats) -> Floats:
    shared = overlaps(first, second)
    return shared / np.maximum(areas(first) + areas(second) - shared, 1e-12)


def hull(boxes: Floats) -> Floats:
    return np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
