"""From a detector's candidates to one box per object."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from model_adapters.geometry.boxes import Floats, areas, hull, ious, overlaps, stack
from model_adapters.interfaces import Box, Detection

MAX_OBJECTS = 1000
_SAME_LABEL_IOU = 0.6
_ANY_LABEL_IOU = 0.85
_MEMBER_INSIDE = 0.85
_MEMBER_SCORE = 0.8
_GROUP_FILLED = 0.8
_PART_SCORE = 0.5


def one_box_per_object(candidates: Sequence[Detection], label_of_phrase: Sequence[int]) -> list[Detection]:
    """Clip the boxes, and drop duplicates, boxes around whole groups, and parts of objects. The best come first."""
    ranked = sorted(candidates, key=lambda candidate: -candidate.score)
    boxes = stack(candidate.box for candidate in ranked).clip(0, 1)
    labels = np.array([label_of_phrase[candidate.phrase] for candidate in ranked])
    scores = np.array([candidate.score for candidate in ranked])

    kept: list[int] = []
    for index in np.flatnonzero(areas(boxes) > 0).tolist():
        limits = np.where(labels[kept] == labels[index], _SAME_LABEL_IOU, _ANY_LABEL_IOU)
        if len(kept) < MAX_OBJECTS and not (ious(boxes[kept], boxes[index]) > limits).any():
            kept.append(index)

    def is_group(index: int) -> bool:
        alike = (labels[kept] == labels[index]) & (scores[kept] >= _MEMBER_SCORE * scores[index])
        return _is_filled_by(boxes[index], boxes[kept][alike & (np.array(kept) != index)])

    def is_part(index: int) -> bool:
        surer = (labels[singles] == labels[index]) & (_PART_SCORE * scores[singles] > scores[index])
        return bool((overlaps(boxes[singles][surer], boxes[index]) >= _MEMBER_INSIDE * areas(boxes[index])).any())

    singles = [index for index in kept if not is_group(index)]
    return [replace(ranked[index], box=Box(*boxes[index].tolist())) for index in singles if not is_part(index)]


def _is_filled_by(box: Floats, others: Floats) -> bool:
    """Whether the box is drawn around a group: two or more of the others lie inside it and reach its edges.

    Small people in front of a large one lie inside its box too, but do not fill it.
    """
    members = others[overlaps(others, box) >= _MEMBER_INSIDE * areas(others)]
    return len(members) >= 2 and bool(ious(hull(members), box) >= _GROUP_FILLED)
