"""From candidate boxes to one box for each object, on whole images and on tiles."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from model_adapters.geometry.suppression import one_box_per_object
from model_adapters.geometry.tiling import MAX_TILES, detect_tiled, tiles
from model_adapters.interfaces import Box, Detection


def kept(*rows, labels=(0, 1)):
    return [
        one.score
        for one in one_box_per_object([Detection(Box(*box), phrase, score) for box, phrase, score in rows], labels)
    ]


def test_boxes_are_clipped_and_those_outside_are_dropped():
    found = one_box_per_object(
        [Detection(Box(-0.2, 0.5, 0.5, 1.3), 0, 0.9), Detection(Box(1.1, 0, 1.2, 1), 0, 0.8)], [0]
    )
    assert [one.box for one in found] == [Box(0, 0.5, 0.5, 1)]
    assert one_box_per_object([], [0]) == []


def test_one_object_keeps_one_box_and_one_label():
    assert kept(((0.1, 0.1, 0.5, 0.5), 0, 0.6), ((0.1, 0.1, 0.5, 0.51), 1, 0.7), ((0.13, 0.1, 0.55, 0.5), 1, 0.65)) == [
        0.7
    ]


def test_phrases_of_one_label_suppress_each_other_sooner():
    rows = ((0.1, 0.1, 0.5, 0.5), 0, 0.7), ((0.15, 0.1, 0.55, 0.5), 1, 0.6)
    assert kept(*rows) == [0.7, 0.6]
    assert kept(*rows, labels=(0, 0)) == [0.7]


def test_a_box_around_a_group_is_dropped_even_if_it_scores_best():
    assert kept(((0, 0, 0.9, 0.5), 0, 0.6), ((0, 0, 0.4, 0.5), 0, 0.55), ((0.5, 0, 0.9, 0.5), 0, 0.5)) == [0.55, 0.5]


def test_a_large_object_behind_two_small_ones_is_not_a_group():
    assert kept(((0, 0, 0.9, 0.9), 0, 0.6), ((0.1, 0.6, 0.2, 0.9), 0, 0.55), ((0.3, 0.6, 0.4, 0.9), 0, 0.5)) == [
        0.6,
        0.55,
        0.5,
    ]


def test_a_doubtful_part_of_an_object_is_dropped_unless_it_has_another_label():
    assert kept(((0, 0, 0.9, 0.9), 0, 0.6), ((0.1, 0.1, 0.3, 0.3), 0, 0.2), ((0.5, 0.5, 0.7, 0.7), 1, 0.1)) == [
        0.6,
        0.1,
    ]


@given(st.integers(1, 20000), st.integers(1, 20000), st.integers(128, 4000))
def test_tiles_cover_the_image_and_are_not_too_many(width, height, tile_px):
    found = np.array(tiles((width, height), tile_px))
    assert len(found) <= MAX_TILES
    for low, high, length in ((0, 2, width), (1, 3, height)):
        spans = np.unique(found[:, [low, high]], axis=0)
        assert spans[0, 0] == 0
        assert spans[-1, 1] == length
        assert (spans[1:, 0] < spans[:-1, 1]).all()


class NearSighted:
    """Sees white blocks, but none in a picture wider than 500 px."""

    def detect(self, image, phrases, threshold):
        blocks = cv2.connectedComponentsWithStats(np.array(image))[2][1:, :4] if image.width <= 500 else []
        return [Detection(Box(*(np.array([x, y, x + w, y + h]) / (image.size * 2))), 0, 0.9) for x, y, w, h in blocks]


def test_objects_on_seams_come_out_once_and_whole():
    blocks = [(20, 20, 50, 50), (330, 100, 360, 130), (385, 200, 415, 230), (200, 300, 600, 350), (960, 560, 1000, 600)]
    image = Image.new("L", (1000, 600))
    for block in blocks:
        image.paste(255, block)

    found = one_box_per_object(detect_tiled(NearSighted().detect, image, ["block"], 0, 400), [0])

    assert np.array(
        sorted((np.array(one.box.xyxy) * (1000, 600, 1000, 600)).round().tolist() for one in found)
    ) == pytest.approx(np.array(sorted(blocks)))
