"""The tracker itself, on real weights."""

from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

from model_adapters.geometry.masks import Mask, mask_iou
from model_adapters.interfaces import Box
from model_adapters.runtime.devices import Placement
from tests.support import reference
from tests.support.pictures import photo
from tests.support.processes import SAM

CUP_PX = np.array([290, 38, 700, 780])
CUP = Box(*(CUP_PX / 1024).tolist())


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """Of the model's own size, since `sam2` resizes with another filter."""
    paths = [tmp_path_factory.mktemp("frames") / "0.jpg"]
    paths += [paths[0].with_stem(str(index)) for index in range(1, 4)]
    for index, path in enumerate(paths):
        photo("coffee").rotate(4 * index, translate=(12 * index, 0)).resize((1024, 1024)).save(path, quality=95)
    return paths


@pytest.fixture(scope="module")
def expected(checkpoint, frames):
    predictor = reference.video_predictor(checkpoint)
    state = predictor.init_state(str(frames[0].parent))
    predictor.add_new_points_or_box(state, 0, 1, box=CUP_PX)
    return [logits[0, 0].numpy() > 0 for *_, logits in predictor.propagate_in_video(state)]


@pytest.fixture(scope="module")
def tracking(loader, frames):
    """The tracker in a precision, and the frames as it has embedded them."""

    @cache
    def in_precision(precision):
        tracker = loader.tracker(SAM, Placement("cpu", precision))
        return tracker, [tracker.embed(Image.open(path)) for path in frames]

    return in_precision


@pytest.mark.parametrize(("precision", "agreement"), [("fp32", 0.99), ("bf16", 0.98)])
def test_masks_agree_with_the_sam2_video_predictor(tracking, expected, precision, agreement):
    tracker, (first, *rest) = tracking(precision)
    followed = tracker.start(first, CUP)

    assert tracker.placement.precision == precision
    for frame, mask in zip(rest, expected[1:], strict=True):
        tracked = Mask.from_logits(tracker.step(frame, followed).grid, (1024, 1024))
        assert mask_iou(tracked.to_array(), mask) > agreement


class LargestTensor(TorchDispatchMode):
    nbytes = 0

    def __torch_dispatch__(self, operator, _types, arguments=(), options=None):
        output = operator(*arguments, **(options or {}))
        if isinstance(output, torch.Tensor):
            self.nbytes = max(self.nbytes, output.untyped_storage().nbytes())
        return output


def test_an_old_track_keeps_and_needs_no_more_than_a_young_one(tracking):
    """Large tensors whose size changes from frame to frame fragment the heap."""
    tracker, (frame, *_) = tracking("fp32")
    track = tracker.start(frame, CUP)

    with LargestTensor() as young:
        tracker.step(frame, track)
    track.memories.extend([track.first_memory] * 100)
    track.pointers.extend([track.first_pointer] * 100)
    with LargestTensor() as old:
        tracker.step(frame, track)

    assert old.nbytes == young.nbytes > 0
    assert len(track.memories) == 6
    assert len(track.pointers) == 15
