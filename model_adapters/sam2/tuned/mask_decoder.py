"""SAM 2's mask decoder, for one prompt at a time. Feature maps stay channels-last throughout."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.sam2 import modeling_sam2 as stock

from model_adapters.runtime.attention import folded_scores, gather_from_many, scatter_to_many
from model_adapters.runtime.linear import linear


class FoldedAttention(stock.Sam2Attention):
    """Attention between a few prompt tokens and 4,096 image tokens that never projects the image tokens."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> tuple[Tensor, None]:
        query, key, value = query[0, 0], key[0, 0], value[0, 0]
        by_head = (-1, self.num_attention_heads, self.head_dim)
        if len(query) < len(key):
            scores = folded_scores(key, self.k_proj, self.q_proj(query).view(by_head) * self.scaling)
            output = self.o_proj(gather_from_many(scores.softmax(0), value, self.v_proj))
        else:
            scores = folded_scores(query, self.q_proj, self.k_proj(key).view(by_head) * self.scaling)
            output = scatter_to_many(scores.softmax(1), self.v_proj(value).view(by_head), self.o_proj)
        return output[None, None], None


class MaskEmbedding(stock.Sam2MaskEmbedding):
    """Normalises across whole planes, since `layer_norm` is slow on rows of 4 or 16 channels."""

    def forward(self, masks: Tensor) -> Tensor:
        planes = masks[0]
        for conv, norm in ((self.conv1, self.layer_norm1), (self.conv2, self.layer_norm2)):
            side = planes.shape[-1] // 2
            planes = torch.addmm(
                conv.bias[:, None], conv.weight.flatten(1), functional.pixel_unshuffle(planes, 2).flatten(1)
            )
            planes -= planes.mean(0)
            planes *= planes.square().mean(0).add_(norm.eps).rsqrt_()
            planes = self.activation(torch.addcmul(norm.bias[:, None], planes, norm.weight[:, None])).view(
                -1, side, side
            )
        tokens = linear(planes.permute(1, 2, 0).contiguous(), self.conv3.weight.flatten(1), self.conv3.bias)
        return tokens.permute(2, 0, 1)[None]


class MaskDecoder(stock.Sam2MaskDecoder):
    def forward(
        self,
        image_embeddings: Tensor,
        image_positional_embeddings: Tensor,
        sparse_prompt_embeddings: Tensor,
        dense_prompt_embeddings: Tensor,
        multimask_output: bool,
        high_resolution_features: list[Tensor],
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        learned = (self.obj_score_token.weight, self.iou_token.weight, self.mask_tokens.weight)
        tokens, image = self.transformer(
            torch.cat([*learned, sparse_prompt_embeddings[0, 0]])[None, None],
            image_embeddings + dense_prompt_embeddings,
            image_positional_embeddings,
            None,
        )
        mask_tokens = tokens[:, :, 2 : 2 + self.num_mask_tokens]
        filters = torch.cat([mlp(mask_tokens[0, :, index]) for index, mlp in enumerate(self.output_hypernetworks_mlps)])
        masks = self._upscale(image[0, 0], filters, *high_resolution_features)[None, None]
        scores = self.iou_prediction_head(tokens[:, :, 1])
        chosen = slice(1, None) if multimask_output else slice(0, 1)
        if not multimask_output and self.dynamic_multimask_via_stability:
            masks, scores = self._dynamic_multimask_via_stability(masks, scores)
        else:
            masks, scores = masks[:, :, chosen], scores[:, :, chosen]
        return masks, scores, mask_tokens[:, :, chosen], self.pred_obj_score_head(tokens[:, :, 0])

    def _upscale(self, image: Tensor, filters: Tensor, fine: Tensor, middle: Tensor) -> Tensor:
        """Both transposed convolutions as products. A token's 2x2 and 4x4 sub-pixels stay together until the end."""
        side = middle.shape[-1] // 2
        up = _transposed_conv(image, self.upscale_conv1).view(side, side, 2, 2, -1)
        up += middle.view(-1, side, 2, side, 2).permute(1, 3, 2, 4, 0)
        norm = self.upscale_layer_norm
        up = self.activation(functional.layer_norm(up, norm.normalized_shape, norm.weight, norm.bias, norm.eps))
        up = _transposed_conv(up, self.upscale_conv2).view(side, side, 2, 2, 2, 2, -1)
        up += fine.view(-1, side, 2, 2, side, 2, 2).permute(1, 4, 2, 5, 3, 6, 0)
        return linear(self.activation(up), filters).permute(6, 0, 2, 4, 1, 3, 5).reshape(-1, 4 * side, 4 * side)


def _transposed_conv(tokens: Tensor, conv: nn.ConvTranspose2d) -> Tensor:
    assert conv.bias is not None
    return linear(tokens, conv.weight.permute(2, 3, 1, 0).flatten(0, 2), conv.bias.repeat(4))
