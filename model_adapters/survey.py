"""Timing each usable device and precision on a fixed prompt, beside its agreement with the CPU in fp32."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from model_adapters.errors import ModelError
from model_adapters.geometry.masks import mask_iou
from model_adapters.loading import Loader
from model_adapters.runtime.devices import Placement, precisions_of, usable_devices
from model_adapters.runtime.self_check import MIN_AGREEMENT, ask_segmenter


@dataclass(frozen=True)
class Trial:
    placement: Placement
    agreement: float = 0.0
    seconds: float = float("inf")
    problem: str = ""

    @property
    def agrees(self) -> bool:
        return self.agreement >= MIN_AGREEMENT


def survey(loader: Loader, name: str, config: str) -> Iterator[Trial]:
    """The reference comes first."""
    expected = None
    for placement in (
        Placement(device, precision) for device in usable_devices(torch) for precision in precisions_of(device)
    ):
        try:
            segmenter = loader.unchecked_segmenter(name, placement, config)
            ask_segmenter(segmenter)
            start = time.perf_counter()
            answer = ask_segmenter(segmenter)
        except (ModelError, RuntimeError, TypeError) as error:
            if expected is None:
                raise
            yield Trial(placement, problem=str(error).splitlines()[0])
        else:
            expected = answer if expected is None else expected
            yield Trial(placement, mask_iou(answer, expected), time.perf_counter() - start)
