"""What would go wrong on MPS or CUDA, caught on torch's meta device."""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

from model_adapters.grounding_dino.detector import GroundingDino
from model_adapters.hub import locate
from model_adapters.interfaces import Box, Point
from model_adapters.owlvit.detector import OwlVit
from model_adapters.sam2.checkpoint_segmenter import CheckpointSegmenter
from model_adapters.sam2.hub_segmenter import ISLANDS
from model_adapters.sam2.tracker import Sam2Tracker, read_sam2_video
from tests.support.pictures import photo
from tests.support.processes import OWLVIT, SAM

aten = torch.ops.aten


def elsewhere(dtype=torch.float32):
    return SimpleNamespace(device="meta", kind="mps", precision="fp32", dtype=lambda _: dtype)


class StrictDevice(TorchDispatchMode):
    """Refuses what MPS refuses, and answers reads from the device with ones."""

    def __torch_dispatch__(self, operator, _types, arguments=(), options=None):
        options = options or {}
        inputs = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        assert not options.get("pin_memory")
        assert "pin_memory" not in str(operator)
        if any(tensor.is_meta for tensor in inputs):
            if operator in (aten._local_scalar_dense.default, aten.item.default, aten.is_nonzero.default):
                return {torch.bool: True, torch.float32: 1.0}.get(inputs[0].dtype, 0)
            if operator.overloadpacket in (aten.to, aten._to_copy):
                if torch.device("cpu") in (*arguments[1:], options.get("device")):
                    return torch.ones(inputs[0].shape, dtype=inputs[0].dtype)
            else:
                assert all(tensor.is_meta or not tensor.dim() for tensor in inputs), f"{operator} mixes devices"
        output = operator(*arguments, **options)
        for tensor in tree_leaves(output):
            assert not (isinstance(tensor, torch.Tensor) and tensor.is_meta and tensor.dtype == torch.float64), (
                f"{operator} makes float64"
            )
        return output


def assert_untuned(model):
    assert not [module for module in model.modules() if ".tuned." in type(module).__module__]


@pytest.mark.parametrize("mistake", [lambda one: one + torch.ones(2), lambda one: one.double()])
def test_the_stand_in_device_notices_mistakes(mistake):
    with StrictDevice(), pytest.raises(AssertionError):
        mistake(torch.ones(2, device="meta"))


@pytest.mark.parametrize(("dtype", "islands"), [(torch.float32, ()), (torch.bfloat16, ISLANDS)])
def test_clicks_and_tracking_stay_on_the_device(dtype, islands):
    tracker = Sam2Tracker(SAM, read_sam2_video(locate(SAM)), elsewhere(dtype), islands)
    assert_untuned(tracker.model)
    with StrictDevice():
        frame = tracker.embed(photo("cat"))
        tracker.decode(frame, (Point(0.5, 0.5), Point(0.1, 0.1, False)), tracker.decode(frame, (Point(0.5, 0.5),)))
        assert tracker.step(frame, tracker.start(frame, Box(0.1, 0.1, 0.9, 0.9))).grid.shape == (256, 256)


def test_a_checkpoint_stays_on_the_device(checkpoint):
    segmenter = CheckpointSegmenter(checkpoint, "sam2.1_hiera_t", elsewhere())
    assert_untuned(segmenter.model)
    with StrictDevice():
        assert all(tensor.is_meta for tensor in segmenter.embed(photo("cat")).tensors)


@pytest.mark.parametrize("adapter", [OwlVit, GroundingDino])
def test_detectors_stay_on_the_device(adapter, random_dino):
    folder = locate(OWLVIT) if adapter is OwlVit else random_dino
    detector = adapter(
        "name",
        AutoModelForZeroShotObjectDetection.from_pretrained(folder),
        AutoProcessor.from_pretrained(folder),
        elsewhere(),
    )
    assert_untuned(detector.model)
    with StrictDevice():
        assert detector.detect(photo("cat"), ["cat", "dog"], 0)
