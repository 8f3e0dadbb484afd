"""Matching the model's regions to the labelled ones, by COCO's rules."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from backend.regions import Region
from model_adapters.geometry.masks import mask_iou

_SCALE = 1000  # IoU does not depend on an image's size or shape, so every image is taken to be this square.
_EVERY_AREA = [0, 1e10]


@dataclass(frozen=True)
class Guess:
    region: Region
    """Without its mask."""
    hits: NDArray[np.bool_]
    """Whether it matches a labelled region, at each box IoU from 0.5 to 0.95."""
    ignored: NDArray[np.bool_]
    """Whether it falls on a crowd instead."""
    truth: int | None
    """Its match at IoU 0.5, as an index into the image's truths."""
    mask_iou: float | None


@dataclass(frozen=True)
class Scored:
    """One sample's outcome, small enough to keep for all."""

    truths: list[Region]
    guesses: list[Guess]


def match(truths: Sequence[Region], found: Sequence[Region]) -> Scored:
    truths = sorted(truths, key=lambda region: region.crowd)
    guesses = []
    if found:
        groups = {key: number for number, key in enumerate({(one.image, one.label) for one in (*truths, *found)})}
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = COCOeval(_as_coco(truths, groups), _as_coco(found, groups), "bbox")
            evaluation.params.areaRng, evaluation.params.maxDets = [_EVERY_AREA], [len(found)]
            evaluation.evaluate()
        for group in filter(None, evaluation.evalImgs):
            for number, matches, ignored in zip(group["dtIds"], group["dtMatches"].T, group["dtIgnore"].T, strict=True):
                region, hits = found[number - 1], (matches > 0) & ~ignored.astype(bool)
                truth = int(matches[0]) - 1 if hits[0] else None
                overlap = None if truth is None else _mask_iou(region, truths[truth])
                guesses.append(Guess(replace(region, mask=None), hits, ignored.astype(bool), truth, overlap))
    return Scored([replace(region, mask=None) for region in truths if not region.crowd], guesses)


def _as_coco(regions: Sequence[Region], groups: dict[tuple[tuple[str, int], str], int]) -> COCO:
    annotations = []
    for number, region in enumerate(regions, 1):
        left, top, right, bottom = (edge * _SCALE for edge in region.box.xyxy)
        box = {"bbox": [left, top, right - left, bottom - top], "area": (right - left) * (bottom - top)}
        annotations.append(
            {
                "id": number,
                "image_id": 1,
                "category_id": groups[region.image, region.label],
                "iscrowd": int(region.crowd),
                "score": region.score,
                **box,
            }
        )
    coco = COCO()
    coco.dataset = {
        "images": [{"id": 1}],
        "categories": [{"id": number} for number in groups.values()],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


def _mask_iou(first: Region, second: Region) -> float | None:
    if first.mask and second.mask and first.mask.size_wh == second.mask.size_wh:
        return mask_iou(first.mask.to_array(), second.mask.to_array())
    return None
