"""From a detector's candidates to one box per object."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from model_adapters.boxes import Floats, areas, hull, ious, overlaps, stack
from model_adapters.interfaces import Box, Detection

MAX_OBJECTS = 1000
_SAME_LABEL_IOU = 0.6
_ANY_LABEL_IOU = 0.85
_MEMBER_INSIDE = 0.85
_MEMBER_SCORE = 0.8
_GROUP_FILLED = 0.8


def one_box_per_object(candidates: Sequence[Detection], label_of_phrase: Sequence[int]) -> list[Detection]:
    """Clip the boxes, and drop duplicates and boxes around whole groups. The best come first."""
    ranked = sorted(candidates, key=lambda candidate: -candidate.score)
    boxes = stack(candidate.box for candidate in ranked).clip(0, 1)
    labels = np.array([label_of_phrase[candidate.phrase] for candidate in ranked])
    scores = np.array([candidate.score for candidate in ranked])

    kept: list[int] = []
    for index in np.flatnonzero(areas(boxes) > 0):
        limits = np.where(labels[kept] == labels[index], _SAME_LABEL_IOU, _ANY_LABEL_IOU)
        if len(kept) < MAX_OBJECTS and not (ious(boxes[kept], boxes[index]) > limits).any():
            kept.append(index)

    def is_group(index: int) -> bool:
        alike = (labels[kept] == labels[index]) & (scores[kept] >= _MEMBER_SCORE * scores[index])
        return _is_filled_by(boxes[index], boxes[kept][alike & (np.array(kept) != index)])

    return [replace(ranked[index], box=Box(*boxes[index].tolist())) for index in kept if not is_group(index)]


def _is_filled_by(box: Floats, others: Floats) -> bool:
    """Whether two or more of the others lie inside the box and reach its edges, unlike people in front of a person."""
    members = others[overlaps(others, box) >= _MEMBER_INSIDE * areas(others)]
    return len(members) >= 2 and bool(ious(hull(members), box) >= _GROUP_FILLED)
