"""Scores against pycocotools' own, and proposals on made-up detections."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from backend.datasets.coco_reader import read_coco
from backend.errors import InputError
from backend.projects.evaluation.curves import curves_by_label
from backend.projects.evaluation.matching import match
from backend.projects.evaluation.samples import coco_samples
from backend.projects.evaluation.tuning import compare, propose
from backend.regions import Region
from model_adapters.interfaces import Box

HERE, THERE = Box(0.1, 0.1, 0.3, 0.3), Box(0.6, 0.6, 0.9, 0.9)


def test_ap_equals_that_of_pycocotools(tmp_path):
    random = np.random.default_rng(0)
    truths = [
        {
            "id": n + 1,
            "image_id": n % 12,
            "category_id": n // 12 % 2,
            "bbox": random.uniform(20, 150, 4).tolist(),
            "area": 1,
            "iscrowd": int(n % 13 == 0),
        }
        for n in range(90)
    ]
    guesses = [
        one
        | {
            "bbox": (one["bbox"] + random.normal(0, 9, 4).clip(-15, 15)).tolist(),
            "score": random.random(),
            "iscrowd": 0,
        }
        for one in truths[10:] * 2
    ]
    guesses = [one | {"bbox": (one["bbox"] + random.normal(0, 1, 4)).tolist()} for one in guesses]
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 400, "height": 300} for n in range(12)]
    path = tmp_path / "instances.json"
    path.write_text(
        json.dumps(
            {"images": images, "annotations": truths, "categories": [{"id": 0, "name": "0"}, {"id": 1, "name": "1"}]}
        )
    )
    reference = COCOeval(COCO(path), COCO(path).loadRes(guesses), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()

    def region(one):
        x, y, width, height = one["bbox"]
        return Region(
            str(one["category_id"]),
            Box(x / 400, y / 300, (x + width) / 400, (y + height) / 300),
            None,
            one["score"],
            ("image", 0),
        )

    scored = [
        match(sample.truth(), [region(one) for one in guesses if one["image_id"] == n])
        for n, sample in enumerate(coco_samples(read_coco(path)))
    ]

    assert np.mean([curve.average_precision() for curve in curves_by_label(scored, "01").values()]) == pytest.approx(
        reference.stats[0], abs=1e-6
    )
    assert 0.1 < reference.stats[0] < 0.9


def curves(count, **scores):
    """For each label, every sample has one right guess and one wrong one, with these two scores."""
    truths = [Region(label, HERE) for label in scores]
    found = [
        Region(label, box, None, score)
        for label, pair in scores.items()
        for box, score in zip((HERE, THERE), pair, strict=True)
    ]
    return curves_by_label([match(truths, found)] * count, list(scores))


def test_a_better_threshold_is_proposed_with_its_gain():
    proposal = propose(curves(20, a=(0.8, 0.4))["a"], 0.1, np.ones(20, bool))
    assert (proposal.threshold, proposal.gain) == pytest.approx((0.6, 1 / 3), abs=0.002)


def test_a_label_keeps_a_threshold_that_cannot_be_bettered():
    proposal = propose(curves(20, a=(0.8, 0.4))["a"], 0.5, np.ones(20, bool))
    assert proposal.threshold is None
    assert proposal.gain == 0


def test_too_few_examples_get_no_proposal():
    assert propose(curves(9, a=(0.8, 0.4))["a"], 0.1, np.ones(9, bool)).gain is None


def test_a_gain_that_rests_on_one_task_is_not_believed():
    ordinary = match([Region("a", HERE)], [Region("a", HERE, None, 0.8)])
    odd = match([Region("a", HERE)] * 20, [Region("a", HERE, None, 0.3)] * 20)
    curve = curves_by_label([*[ordinary] * 19, odd], "a")["a"]

    assert curve.counts(0.2).f1 > curve.counts(0.5).f1 + 0.2
    assert propose(curve, 0.5, np.ones(20, bool)).threshold is None


def test_a_threshold_for_each_label_beats_a_single_one_where_they_differ():
    result = compare(curves(30, a=(0.9, 0.7), b=(0.4, 0.2)), {"a": 0.1, "b": 0.1}, 30)
    assert (result.current, result.single, result.per_label) == pytest.approx((2 / 3, 0.8, 1))


def test_a_file_that_is_not_coco_is_explained(tmp_path):
    (tmp_path / "a.json").write_text('{"images": []}')
    with pytest.raises(InputError, match="missing required field `annotations`"):
        read_coco(tmp_path / "a.json")
