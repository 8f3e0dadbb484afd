"""Detection on overlapping tiles, for objects too small to be seen in the whole image."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from PIL.Image import Image

from model_adapters.geometry.boxes import areas, hull, overlaps, stack
from model_adapters.geometry.masks import PixelBox
from model_adapters.interfaces import Box, Detection, RunDetector

MAX_TILES = 100
_OVERLAP = 0.2
_SEAM = 0.01  # A box this near a tile's edge, as a share of the tile, may go on beyond it.


def tiles(size_wh: tuple[int, int], tile_px: int) -> list[PixelBox]:
    """Cover the image. Tiles grow beyond `tile_px` if there would be too many."""

    def spans(length: int) -> list[tuple[int, int]]:
        side = min(tile_px, length)
        count = 1 + math.ceil((length - side) / (tile_px * (1 - _OVERLAP)))
        return [(start, start + side) for start in np.linspace(0, length - side, count).round().astype(int).tolist()]

    while len(spans(size_wh[0])) * len(spans(size_wh[1])) > MAX_TILES:
        tile_px = math.ceil(tile_px * 1.1)
    return [
        (left, top, right, bottom) for (top, bottom), (left, right) in product(spans(size_wh[1]), spans(size_wh[0]))
    ]


def detect_tiled(
    detect: RunDetector, image: Image, phrases: Sequence[str], threshold: float, tile_px: int
) -> list[Detection]:
    """Candidates from the whole image and from each tile, with objects that a seam cuts put back together."""
    whole = detect(image, phrases, threshold)
    pieces: list[Detection] = []
    if max(image.size) <= tile_px:
        return whole
    for tile in tiles(image.size, tile_px):
        edges = np.array(tile) / (image.size * 2)
        origin, extent = np.tile(edges[:2], 2), np.tile(edges[2:] - edges[:2], 2)
        is_seam = (edges > 0) & (edges < 1)
        for found in detect(image.crop(tile), phrases, threshold):
            local = np.clip(found.box.xyxy, 0, 1)
            moved = replace(found, box=Box(*(origin + local * extent).tolist()))
            (pieces if (is_seam & (abs(local - (0, 0, 1, 1)) < _SEAM)).any() else whole).append(moved)
    return whole + _join(pieces, whole)


def _join(pieces: list[Detection], whole: list[Detection]) -> list[Detection]:
    """Drop the pieces of objects that were also seen whole, and merge the rest where they overlap."""
    whole_boxes, whole_phrases = stack(found.box for found in whole), np.array([found.phrase for found in whole])
    joined: list[Detection] = []
    for piece in sorted(pieces, key=lambda found: -found.score):
        box = np.array(piece.box.xyxy)
        if (overlaps(whole_boxes[whole_phrases == piece.phrase], box) > 0.7 * areas(box)).any():
            continue
        for index, other in enumerate(joined):
            pair = stack([other.box, piece.box])
            if other.phrase == piece.phrase and overlaps(pair[0], box) > 0.2 * areas(pair).min():
                joined[index] = replace(other, box=Box(*hull(pair).tolist()))
                break
        else:
            joined.append(piece)
    return joined
