"""SAM 2 in transformers' layout, from the hub or a folder."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Sam2Config, Sam2Model

from model_adapters.interfaces import Pause
from model_adapters.runtime.devices import Placement
from model_adapters.runtime.pauses import add_pauses
from model_adapters.runtime.precision import cast_with_islands
from model_adapters.sam2.segmenter import Sam2Segmenter
from model_adapters.sam2.tuned.image_model import tune_sam2

ISLANDS = ("backbone.patch_embed", "backbone.blocks.0.attn", "backbone.blocks.0.mlp", "backbone.blocks.*.layer_norm?")
"""What the bf16 guard keeps in fp32: the cheap ones among the encoder's submodules that cause most error."""


class _NoPositions(nn.Module):
    """Stands in for the neck's position encodings, which it builds at every level and SAM's decoder never reads."""

    def forward(self, _shape: torch.Size, device: torch.device, dtype: torch.dtype) -> Tensor:
        return torch.empty(0, device=device, dtype=dtype)


def read_sam2(folder: Path) -> Sam2Model:
    # The hub's checkpoints are video models, of which this reads the image half.
    stored = Sam2Config.get_config_dict(folder)[0]
    if stored.get("model_type") not in ("sam2", "sam2_video"):
        raise ValueError(f"its model_type is {stored.get('model_type')!r}.")
    config = Sam2Config.from_dict({**stored, "model_type": Sam2Config.model_type})
    return Sam2Model.from_pretrained(folder, config=config, dtype=torch.float32, use_safetensors=True)


def _narrow_in_the_neck(neck: Any, decoder: Any) -> None:
    """The neck widens its two fine levels to 84 MB, only for the decoder to narrow them. One convolution does both."""
    if {0, 1} & set(neck.fpn_top_down_levels):  # Then the levels are added to each other in between.
        return
    for level in (0, 1):
        widening, narrowing = neck.convs[-1 - level], getattr(decoder, f"conv_s{level}")
        mixing = narrowing.weight.flatten(1)
        widening.weight.data = torch.tensordot(mixing, widening.weight, 1)
        widening.bias.data = mixing @ widening.bias + narrowing.bias
        setattr(decoder, f"conv_s{level}", nn.Identity())


class HubSegmenter(Sam2Segmenter):
    def __init__(
        self, name: str, model: Any, placement: Placement, islands: tuple[str, ...] = (), pause: Pause | None = None
    ) -> None:
        self.name, self.placement = name, placement
        _narrow_in_the_neck(model.eval().requires_grad_(False).vision_encoder.neck, model.mask_decoder)
        model.vision_encoder.neck.position_encoding = _NoPositions()
        self.model = model.to(placement.device)
        cast_with_islands(model.vision_encoder, placement.dtype(torch), islands)
        if placement.kind == "cpu":
            tune_sam2(model)
        add_pauses(model.vision_encoder, pause)
        add_pauses(model.mask_decoder.transformer, pause)
        self._positions = model.get_image_wide_positional_embeddings()

    def encode(self, pixels: Tensor) -> tuple[Tensor, ...]:
        encoder, decoder = self.model.vision_encoder, self.model.mask_decoder
        (*_, coarse, middle, fine), _ = encoder.neck(encoder.backbone(pixels).intermediate_hidden_states)
        no_memory = self.model.no_memory_embedding.view(1, -1, 1, 1)
        return decoder.conv_s0(fine.float()), decoder.conv_s1(middle.float()), coarse.float() + no_memory

    def predict(
        self, features: tuple[Tensor, ...], points: Tensor, labels: Tensor, feedback: Tensor | None, *, multimask: bool
    ) -> tuple[Tensor, Tensor]:
        masks, scores, *_ = self.run_decoder(features, points, labels, feedback, multimask=multimask)
        return masks, scores

    def run_decoder(
        self, features: tuple[Tensor, ...], points: Tensor, labels: Tensor, feedback: Tensor | None, *, multimask: bool
    ) -> tuple[Tensor, ...]:
        """Masks, scores, the tokens behind the masks, and the logit that the object is in view."""
        sparse, dense = self.model.prompt_encoder(points[None], labels[None], None, feedback)
        outputs = self.model.mask_decoder(features[-1], self._positions, sparse, dense, multimask, features[:-1])
        return tuple(output[0, 0] for output in outputs)
