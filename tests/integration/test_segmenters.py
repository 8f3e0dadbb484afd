"""Both segmenters against one contract, and against the `sam2` package, on real weights."""

import os
import pickle

import numpy as np
import pytest
import torch

from model_adapters.errors import ModelError
from model_adapters.geometry.clicks import refine, segment
from model_adapters.geometry.masks import Mask, mask_iou
from model_adapters.interfaces import Box, Point
from model_adapters.loading import Loader
from model_adapters.runtime.devices import REFERENCE, Placement, usable_devices
from model_adapters.runtime.self_check import ask_segmenter, ask_tracker
from tests.support import reference
from tests.support.pictures import disc, photo
from tests.support.processes import SAM

CONFIG = "sam2.1_hiera_t"
CLICKS = (Point(0.2, 0.7), Point(0.75, 0.6), Point(0.48, 0.35, False), Point(0.5, 0.9), Point(0.6, 0.72, False))


@pytest.fixture(scope="module", params=["hub", "checkpoint"])
def name(request, checkpoint):
    return SAM if request.param == "hub" else str(checkpoint)


@pytest.fixture(scope="module")
def segmenter(loader, name):
    return loader.segmenter(name, REFERENCE, CONFIG)


@pytest.fixture(scope="module")
def coffee(segmenter):
    return segmenter.embed(photo("coffee"))


@pytest.fixture(scope="module")
def expected(checkpoint):
    """The package's masks for each step of CLICKS, and for a box."""
    predictor, masks, logits = reference.image_predictor(checkpoint), {}, None
    predictor.set_image(photo("coffee"))
    for count in range(1, len(CLICKS) + 1):
        points = CLICKS[:count]
        masks[points], logits = reference.click(
            predictor, [(one.x * 600, one.y * 400) for one in points], [one.positive for one in points], logits
        )
    masks[Box(0.54, 0.16, 0.71, 0.82)] = (
        predictor.predict(box=np.array([324, 64, 426, 328]), multimask_output=False)[0][0] > 0
    )
    return masks


def test_masks_agree_with_the_sam2_package(segmenter, coffee, expected):
    overlaps = [
        mask_iou(Mask.from_logits(refine(segmenter, coffee, prompt, {}).grid, (600, 400)).to_array(), mask)
        for prompt, mask in expected.items()
    ]
    assert np.median(overlaps) >= 0.99
    assert min(overlaps) >= 0.97


def test_a_result_does_not_depend_on_which_steps_are_known(segmenter, coffee):
    known = {}
    for count in range(1, 4):
        refine(segmenter, coffee, CLICKS[:count], known)
    assert np.array_equal(refine(segmenter, coffee, CLICKS, known).grid, refine(segmenter, coffee, CLICKS, {}).grid)


def test_a_negative_click_that_comes_first_still_counts(segmenter, coffee):
    logits = refine(segmenter, coffee, (Point(0.48, 0.35, False), Point(0.2, 0.7)), {})
    assert logits.grid[int(0.7 * 256), int(0.2 * 256)] > 0 > logits.grid[int(0.35 * 256), int(0.48 * 256)]
    assert coffee.nbytes == 16 << 20
    assert logits.grid.dtype == np.float32
    assert 0 <= logits.score <= 1


@pytest.mark.parametrize("guard", [False, True])
def test_bf16_agrees_with_fp32_with_and_without_the_guard(name, segmenter, guard, tmp_path):
    half = Loader("test", tmp_path, guard).unchecked_segmenter(name, Placement("cpu", "bf16"), CONFIG)
    encoder = getattr(half.model, "vision_encoder", None) or half.model.image_encoder

    assert {parameter.dtype for parameter in encoder.parameters()} == {
        torch.bfloat16,
        *([torch.float32] if guard else []),
    }
    assert list(half.model.state_dict()) == list(segmenter.model.state_dict())
    assert mask_iou(ask_segmenter(half), ask_segmenter(segmenter)) > 0.98


def test_a_small_object_in_a_large_image_is_decoded_on_a_crop(loader):
    segmenter, (image, truth) = loader.segmenter(SAM, REFERENCE), disc((6000, 4000), (0.31, 0.62), 14)
    embeddings = {}

    def logits_for(window, prompt):
        if window not in embeddings:
            embeddings[window] = segmenter.embed(image.crop(window) if window else image)
        return refine(segmenter, embeddings[window], prompt, {})

    prompt = Box(0.31 - 16 / 6000, 0.62 - 16 / 4000, 0.31 + 16 / 6000, 0.62 + 16 / 4000)
    zoomed = mask_iou(segment(image.size, prompt, logits_for)[0].to_array(), truth)
    whole = mask_iou(Mask.from_logits(logits_for(None, prompt).grid, image.size).to_array(), truth)

    assert zoomed > max(0.85, whole + 0.1)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_checkpoint_is_never_unpickled(loader, tmp_path):
    torch.save({"model": Trap(str(tmp_path / "ran"))}, tmp_path / "a.pt", pickle_module=pickle)
    with pytest.raises(ModelError, match="never unpickled"):
        loader.segmenter(str(tmp_path / "a.pt"), REFERENCE, CONFIG)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("", "needs --segmenter-config, one of: .*sam2.1_hiera_l"),
        ("configs/sam2.1/sam2.1_hiera_s.yaml", "does not fit"),
    ],
)
def test_a_checkpoint_with_a_missing_or_wrong_config_is_explained(loader, checkpoint, config, cause):
    with pytest.raises(ModelError, match=cause):
        loader.segmenter(str(checkpoint), REFERENCE, config)


@pytest.mark.parametrize("size", ["small", "base-plus", "large"])
def test_the_other_hub_sizes_work_by_name(loader, size):
    segmenter, (image, truth) = loader.segmenter(f"facebook/sam2.1-hiera-{size}", REFERENCE), disc()
    assert (
        mask_iou(
            Mask.from_logits(segmenter.decode(segmenter.embed(image), (Point(0.5, 0.5),)).grid, image.size).to_array(),
            truth,
        )
        > 0.95
    )


@pytest.mark.parametrize(
    ("device", "precision"),
    [("mps", "fp32"), ("mps", "bf16"), ("cuda:0", "fp32"), ("cuda:0", "bf16"), ("cuda:0", "fp16")],
)
def test_a_real_gpu_agrees_with_the_cpu(loader, device, precision):
    if os.environ.get("REQUIRE_DEVICE") == device:
        assert device in usable_devices(torch)
    elif device not in usable_devices(torch):
        pytest.skip(f"this machine has no {device}")
    tracker, on_cpu = loader.tracker(SAM, Placement(device, precision)), loader.tracker(SAM, REFERENCE)
    assert tracker.placement == Placement(device, precision)
    assert min(mask_iou(ask(tracker), ask(on_cpu)) for ask in (ask_segmenter, ask_tracker)) > 0.98
