"""Masks, their run-length form, and their outlines."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from label_studio_sdk.converter.brush import decode_rle, mask2rle
from PIL import Image, ImageDraw

from backend.errors import InputError
from backend.label_studio.config.targets import Target
from backend.label_studio.editor import rle
from backend.label_studio.editor.prompts import Geometry
from backend.label_studio.editor.results import Canvas
from model_adapters.geometry import outlines
from model_adapters.geometry.masks import Mask, mask_iou
from tests.support.bodies import pixels

bitmaps = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40))


def drawn(draw, size_wh=(400, 300)):
    image = Image.new("1", size_wh)
    draw(ImageDraw.Draw(image))
    return np.array(image)


def results_for(array, shape, **options):
    return Canvas(array.shape[::-1]).mask_results(
        Mask.from_array(array), Target(shape, "out", "image", "a", "out", **options), 1
    )


@given(bitmaps)
def test_the_sdk_decodes_what_we_encode(array):
    rgba = decode_rle(rle.encode(Mask.from_array(array))).reshape(*array.shape, 4)
    assert np.array_equal(rgba, np.repeat(array[..., None] * 255, 4, 2))


@given(bitmaps)
def test_we_decode_what_the_sdk_encodes(array):
    assert np.array_equal(rle.decode(mask2rle(array.astype(np.uint8) * 255), array.shape[::-1]).to_array(), array)


@pytest.mark.parametrize("inside", [0, 16383, 16384, 16385, 32768, 65536])
def test_runs_at_and_past_the_longest_block_survive(inside):
    array = (np.arange(256 * 256) < inside).reshape(256, 256)
    assert np.array_equal(decode_rle(rle.encode(Mask.from_array(array)))[3::4] > 0, array.ravel())


def test_a_stream_that_is_cut_or_of_another_size_is_refused():
    encoded = rle.encode(Mask.from_array(np.eye(9, dtype=bool)))
    with pytest.raises(InputError, match="cut short"):
        rle.decode(encoded[:12], (9, 9))
    with pytest.raises(InputError, match="does not fit"):
        rle.decode(encoded, (9, 10))


@given(st.integers(0, 1000), st.integers(1, 700), st.integers(1, 700), st.floats(-3, 3))
def test_solved_edges_are_those_of_bilinear_upsampling(seed, width, height, offset):
    coarse = torch.randn(1, 1, 9, 9, generator=torch.Generator().manual_seed(seed)) + offset
    grid = torch.nn.functional.interpolate(coarse, 256, mode="bicubic")
    expected = torch.nn.functional.interpolate(grid, (height, width), mode="bilinear")[0, 0].numpy()

    differs = Mask.from_logits(grid[0, 0].numpy(), (width, height)).to_array() != (expected > 0)

    assert (abs(expected[differs]) < 1e-4).all()


def test_logits_of_a_window_land_in_that_window():
    mask = Mask.from_logits(np.ones((256, 256), np.float32), (900, 700), (100, 50, 400, 250))
    assert mask.bounds == (100, 50, 400, 250)
    assert mask.area == 300 * 200


@given(bitmaps.filter(np.any), st.sampled_from(["polygon", "vector", "rectangle"]))
def test_any_mask_gives_a_shape_inside_the_image(array, shape):
    value = results_for(array, shape)[0]["value"]
    if shape == "rectangle":
        points = [(value["x"], value["y"]), (value["x"] + value["width"], value["y"] + value["height"])]
        assert min(value["width"], value["height"]) > 0
    else:
        points = value.get("points") or [(vertex["x"], vertex["y"]) for vertex in value["vertices"]]
        assert len(points) >= 3
    assert 0 <= np.min(points) <= np.max(points) <= 100.0001


@given(bitmaps.filter(np.any), st.sampled_from(["brush", "bitmask"]))
def test_pixel_results_read_back_exactly(array, shape):
    assert np.array_equal(pixels(results_for(array, shape)), array)


def test_a_polygon_has_few_vertices_and_no_specks_or_pinholes():
    clean = drawn(lambda draw: draw.ellipse((100, 60, 300, 240), 1))
    noisy = clean.copy()
    noisy[10:13, 10:13], noisy[150:153, 200:203] = True, False

    results = results_for(noisy, "polygon")

    assert len(results[0]["value"]["points"]) <= 40
    assert mask_iou(pixels(results), clean) > 0.97
    assert pixels(results)[151, 201]
    assert not pixels(results)[11, 11]


def test_pieces_and_a_large_hole_stay_one_polygon():
    def ring_and_block(draw):
        draw.ellipse((20, 50, 220, 250), 1)
        draw.ellipse((70, 100, 170, 200), 0)
        draw.rectangle((280, 100, 380, 200), 1)

    array = drawn(ring_and_block)
    assert mask_iou(pixels(results_for(array, "polygon")), array) > 0.96


def test_more_detail_gives_more_vertices():
    mask = Mask.from_array(drawn(lambda draw: draw.ellipse((50, 20, 350, 280), 1)))
    low, normal, high = (len(outlines.polygon(mask, detail)) for detail in (0.2, 1, 5))
    assert low < normal < high


def test_a_rectangle_ignores_specks():
    array = drawn(lambda draw: draw.rectangle((100, 60, 299, 239), 1))
    array[5, 5] = True
    value = results_for(array, "rectangle")[0]["value"]
    assert [value[key] for key in ("x", "y", "width", "height", "rotation")] == pytest.approx(
        [25, 20, 50, 60, 0], abs=0.3
    )


@pytest.mark.parametrize("degrees", [0, 25, 70, 160])
def test_a_rotated_rectangle_follows_the_editors_convention(degrees):
    def filled(geometry):
        return drawn(
            lambda draw: draw.polygon([(x * 600, y * 400) for x, y in geometry.corners((600, 400))], 1), (600, 400)
        )

    array = filled(Geometry(50, 45, 25, 15, degrees))
    value = results_for(array, "rectangle", rotated=True)[0]["value"]

    assert mask_iou(filled(Geometry(*(value[key] for key in ("x", "y", "width", "height", "rotation")))), array) > 0.95
