"""What the detectors that transformers runs have in common."""

from collections.abc import Callable
from typing import Any

from PIL.Image import Image
from torch import Tensor, nn

from model_adapters.interfaces import Box, Detection, Pause
from model_adapters.runtime.devices import Placement
from model_adapters.runtime.pauses import add_pauses


class TransformersDetector:
    """Weights stay in fp32 and half precision is autocast, because box coordinates need more than eight bits."""

    tune: Callable[[nn.Module], None]

    def __init__(self, name: str, model: Any, processor: Any, placement: Placement, pause: Pause | None = None) -> None:
        self.name, self.placement, self.processor = name, placement, processor
        self.model = model.eval().requires_grad_(False).to(placement.device)
        if placement.kind == "cpu":
            self.tune(model)
        add_pauses(model, pause)

    def pixels(self, image: Image) -> Tensor:
        """On the CPU."""
        return self.processor.image_processor(image, return_tensors="pt").pixel_values


def best_phrases(boxes_cxcywh: Tensor, logits: Tensor, threshold: float, first_phrase: int = 0) -> list[Detection]:
    """Give each of N boxes its best phrase by the logits [N, phrases], and keep those that reach the threshold."""
    scores, phrases = logits.float().sigmoid().max(1)
    return [
        Detection(Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2), first_phrase + phrase, score)
        for (x, y, width, height), phrase, score in zip(
            boxes_cxcywh.float().tolist(), phrases.tolist(), scores.tolist(), strict=True
        )
        if score >= threshold
    ]
