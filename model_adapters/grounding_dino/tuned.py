"""Grounding DINO's encoder, for one image at a time with no padding."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.grounding_dino import modeling_grounding_dino as stock

from model_adapters.runtime.attention import folded_scores, gather_from_many, scatter_to_many
from model_adapters.runtime.linear import tune_linear
from model_adapters.runtime.replace import replace

_QUERIES_PER_CHUNK = 2048


class DeformableSampling(stock.MultiScaleDeformableAttention):
    """Bilinear sampling and the weighted sum as one `embedding_bag`, in place of `grid_sample`, stack and multiply."""

    def forward(
        self,
        value: Tensor,
        _: Tensor,
        shapes: list[tuple[int, int]],
        __: Tensor,
        where: Tensor,
        weights: Tensor,
        *___: Any,
    ) -> Tensor:
        heads, depth = value.shape[2:]
        points = where.shape[-2]
        # A border of zeros around each level stands for everything outside it, so that no corner needs a bounds test.
        levels = [
            functional.pad(level.float().view(height, width, -1), (0, 0, 1, 2, 1, 2)).view(-1, depth)
            for level, (height, width) in zip(value[0].split([h * w for h, w in shapes]), shapes, strict=True)
        ]
        table = torch.cat(levels)
        starts = torch.tensor([0, *(len(level) for level in levels[:-1])]).cumsum(0)
        heights, widths = torch.tensor(shapes).repeat_interleave(points, 0).repeat(heads, 1).T
        first = (starts.repeat_interleave(points) + torch.arange(heads)[:, None]).flatten().int()
        row_step = ((widths + 3) * heads).int()

        outputs = []
        for xy, weight in zip(where[0].split(_QUERIES_PER_CHUNK), weights[0].split(_QUERIES_PER_CHUNK), strict=True):
            x = torch.minimum(xy[..., 0].flatten(1).float().mul(widths).add_(0.5).clamp_(min=0), widths + 1)
            y = torch.minimum(xy[..., 1].flatten(1).float().mul(heights).add_(0.5).clamp_(min=0), heights + 1)
            corner = y.int().mul_(row_step).add_(x.int(), alpha=heads).add_(first)
            below = weight.flatten(1) * y.frac_()
            above, rightward = weight.flatten(1) - below, x.frac_()
            above_right, below_right = above * rightward, below * rightward
            corners = (corner, corner + heads, corner + row_step, corner + (row_step + heads))
            shares = (above - above_right, above_right, below - below_right, below_right)
            bags, bag_weights = (
                torch.cat([part.view(len(xy) * heads, -1) for part in parts], 1) for parts in (corners, shares)
            )
            outputs.append(functional.embedding_bag(bags, table, per_sample_weights=bag_weights, mode="sum"))
        return torch.cat(outputs).view(1, -1, heads * depth)


class FoldedFusion(stock.GroundingDinoBiMultiHeadAttention):
    """Attention both ways between a few text tokens and some 18,000 image tokens that never projects the latter."""

    def forward(self, vision_features: Tensor, text_features: Tensor, *_: Any, **__: Any) -> Any:
        image, text = vision_features[0], text_features[0]
        by_head = (-1, self.num_heads, self.head_dim)
        scores = folded_scores(image, self.vision_proj, self.text_proj(text).view(by_head) * self.scale)
        over_text = scores.transpose(1, 2).softmax(2).transpose(1, 2)
        to_image = scatter_to_many(over_text, self.values_text_proj(text).view(by_head), self.out_vision_proj)
        to_text = self.out_text_proj(gather_from_many(scores.softmax(0), image, self.values_vision_proj))
        return (to_image[None], None), (to_text[None], None)


def tune_grounding_dino(model: nn.Module) -> None:
    tune_linear(model)
    replace(model, stock.MultiScaleDeformableAttention, DeformableSampling)
    replace(model, stock.GroundingDinoBiMultiHeadAttention, FoldedFusion)
    for layer in model.modules():
        if isinstance(layer, stock.GroundingDinoDeformableLayer) and isinstance(layer.activation_fn, nn.ReLU):
            layer.activation_fn = nn.ReLU(inplace=True)  # Its input is some 150 MB.
