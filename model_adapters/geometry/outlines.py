"""Masks as polygons and rectangles that a person can edit. Coordinates are pixels."""

import cv2
import numpy as np
from numpy.typing import NDArray

from model_adapters.geometry.masks import Mask
from model_adapters.geometry.polygons import Ring, joined

_TRACE_PX = 640  # Outlines are traced at this size: above SAM's grid, and fine enough not to shrink a small mask.
_SPECK = 0.02  # Pieces and holes under this share of the mask are noise.
_TOLERANCE = 0.13  # Times the mask's area over its perimeter, so that every shape loses about the same IoU.


def polygon(mask: Mask, detail: float = 1.0) -> Ring:
    """One outline for the whole mask. Further pieces and large holes hang on it by cuts of no width."""
    rings, pixel = _trace(mask)
    area = abs(sum(cv2.contourArea(ring, oriented=True) for ring in rings))
    tolerance = max(_TOLERANCE * area / max(sum(cv2.arcLength(ring, True) for ring in rings), 1), pixel / 2) / detail
    return joined([_simplify(ring, tolerance) for ring in rings])


def rectangle(mask: Mask, *, rotated: bool = False) -> Ring:
    """Corners of the smallest rectangle around the mask without its specks, clockwise from its own top left."""
    points = np.concatenate(_trace(mask)[0])
    if not rotated:
        return _corners(points.min(0).round(), np.maximum(points.max(0).round(), points.min(0).round() + 1))
    return turned_rectangle(points)


def turned_rectangle(points: Ring) -> Ring:
    """Corners of the smallest rectangle at any angle around the points, clockwise from its own top left."""
    centre, (width, height), degrees = cv2.minAreaRect(points.astype(np.float32))
    turns = round(degrees / 90)
    half = np.array((height, width) if turns % 2 else (width, height), np.float32) / 2
    angle = np.radians(degrees - 90 * turns)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return (_corners(-half, half) @ turn + centre).astype(np.float32)


def _trace(mask: Mask) -> tuple[list[Ring], float]:
    """Outlines of the pieces and holes that matter, largest first, and the size of a step along them."""
    left, top, right, bottom = mask.bounds
    pixels = mask.to_array(mask.bounds).view(np.uint8)
    scale = _TRACE_PX / max(pixels.shape)
    size_wh = (max(round((right - left) * scale), 2), max(round((bottom - top) * scale), 2))
    traced = cv2.resize(pixels, size_wh, interpolation=cv2.INTER_NEAREST_EXACT)
    contours = sorted(
        cv2.findContours(traced, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0], key=cv2.contourArea, reverse=True
    )
    if not contours or not (largest := cv2.contourArea(contours[0])):
        return [_corners(np.array([left, top]), np.array([right, bottom]))], 1.0
    # Contours run through the centres of the outermost pixels, so this stretches them to the mask's edges.
    step = np.array([right - left, bottom - top]) / (np.array(size_wh) - 1)
    kept = (contour for contour in contours if cv2.contourArea(contour) >= _SPECK * largest)
    return [(contour[:, 0] * step + (left, top)).astype(np.float32) for contour in kept], max(1.0, 1 / scale)


def _simplify(ring: Ring, tolerance: float) -> Ring:
    """Douglas-Peucker, then each side is moved to the middle of the arc that it cuts off, which halves the error."""
    chosen = cv2.approxPolyDP(ring, tolerance, True)[:, 0].astype(np.float32)
    if len(chosen) < 3:
        return cv2.boxPoints(cv2.minAreaRect(ring)).astype(np.float32)
    starts = np.unique(np.argmax(chosen.view(np.complex64) == ring.view(np.complex64).T, axis=1))
    if len(starts) < len(chosen):  # The outline of a very thin part passes through one point twice.
        return chosen
    points = np.roll(ring, -starts[0], axis=0).astype(float)
    corners = points[starts - starts[0]]
    sides = np.roll(corners, -1, axis=0) - corners
    cut_off = (np.add.reduceat(_sweeps(points), starts - starts[0]) - _sweeps(corners)) / 2
    lengths = np.linalg.norm(sides, axis=1, keepdims=True)
    shifts = (cut_off[:, None] / lengths).clip(-tolerance, tolerance) * sides[:, ::-1] * (1, -1)
    return (corners + (shifts + np.roll(shifts, 1, axis=0)) / (lengths + np.roll(lengths, 1, axis=0))).astype(
        np.float32
    )


def _sweeps(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """The terms of the shoelace formula."""
    following = np.roll(points, -1, axis=0)
    return points[:, 0] * following[:, 1] - points[:, 1] * following[:, 0]


def _corners(low: NDArray[np.floating], high: NDArray[np.floating]) -> Ring:
    return np.array([low, (high[0], low[1]), high, (low[0], high[1])], np.float32)
