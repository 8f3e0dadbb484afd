"""What every SAM 2 segmenter does around its network: pixels and prompts to tensors, and one mask back."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn import functional

from model_adapters.geometry.sam_input import shrink_for_sam
from model_adapters.interfaces import SAM_INPUT_PX, Box, Embedding, Logits, Prompt
from model_adapters.runtime.devices import Placement
from model_adapters.runtime.precision import inference

_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)
_LOGIT_LIMIT = 32.0
_BOX_CORNER_LABELS = [2, 3]


class Sam2Segmenter(ABC):
    """The decoder never runs in half precision: it is cheap, and it decides the near-ties."""

    name: str
    placement: Placement

    def embed(self, image: Image) -> Embedding:
        with inference(self.placement):
            rgb = torch.from_numpy(np.array(shrink_for_sam(image)))[None].permute(0, 3, 1, 2).float()
            # On the CPU, since MPS has lacked antialiasing.
            rgb = functional.interpolate(rgb, SAM_INPUT_PX, mode="bilinear", antialias=True).to(self.placement.device)
            mean, std = (rgb.new_tensor(values).view(3, 1, 1) * 255 for values in (_MEAN, _STD))
            pixels = rgb.sub_(mean).div_(std).to(self.placement.dtype(torch), memory_format=torch.channels_last)
            return Embedding(self.encode(pixels))

    def decode(self, embedding: Embedding, prompt: Prompt, previous: Logits | None = None) -> Logits:
        with inference(self.placement):
            points, labels = self.prompt_tensors(prompt)
            feedback = None if previous is None else torch.from_numpy(previous.grid)[None, None].to(points.device)
            masks, scores = self.predict(embedding.tensors, points, labels, feedback, multimask=labels.numel() == 1)
            best = scores.argmax(keepdim=True)
            grid = masks.index_select(0, best)[0].clamp_(-_LOGIT_LIMIT, _LOGIT_LIMIT)
            return Logits(grid.cpu().numpy(), min(max(scores.max().item(), 0.0), 1.0))

    def prompt_tensors(self, prompt: Prompt) -> tuple[Tensor, Tensor]:
        """Points [1, N, 2] in the network's pixels, and their labels [1, N]."""
        if isinstance(prompt, Box):
            points, labels = [(prompt.left, prompt.top), (prompt.right, prompt.bottom)], _BOX_CORNER_LABELS
        else:
            points, labels = [(point.x, point.y) for point in prompt], [int(point.positive) for point in prompt]
        device = self.placement.device
        return (
            torch.tensor([points], dtype=torch.float32, device=device) * SAM_INPUT_PX,
            torch.tensor([labels], dtype=torch.int32, device=device),
        )

    @abstractmethod
    def encode(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Normalised pixels [1, 3, 1024, 1024] to fp32 feature maps at 256, 128 and 64 cells a side."""

    @abstractmethod
    def predict(
        self, features: tuple[Tensor, ...], points: Tensor, labels: Tensor, feedback: Tensor | None, *, multimask: bool
    ) -> tuple[Tensor, Tensor]:
        """Mask logits [M, 256, 256] and their scores [M]."""
