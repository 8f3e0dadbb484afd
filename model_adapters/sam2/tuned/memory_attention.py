"""SAM 2's attention from a frame to its memories of earlier frames."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.sam2_video import modeling_sam2_video as stock

from model_adapters.runtime.attention import attend_in_chunks, attend_to_parts
from model_adapters.runtime.pauses import PausePoint
from model_adapters.runtime.replace import replace


class MemoryAttention(stock.Sam2VideoRoPEAttention):
    """Averages the 64-channel memories and projects the means, where the stock module averages 256 channels."""

    pause: PausePoint

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        num_k_exclude_rope: int = 0,
        **_: Any,
    ) -> tuple[Tensor, None]:
        turns = torch.complex(*(part[0, :, ::2] for part in position_embeddings))
        queries = _rotated(self.q_proj(query[0, 0]), turns)
        # One part for each frame, and a last one for the object pointers, which have no position to rotate by.
        parts = (
            (self.k_proj(keys) if len(keys) == num_k_exclude_rope else _rotated(self.k_proj(keys), turns), values)
            for keys, values in zip(key[0, 0].split(len(turns)), value[0, 0].split(len(turns)), strict=True)
        )
        if self.rope_k_repeat:
            means = attend_to_parts(queries, parts, self.pause)
        else:
            means = attend_in_chunks(queries, *next(parts), self.pause)
        return self.o_proj(self.v_proj(means))[None, None], None


def _rotated(tokens: Tensor, turns: Tensor) -> Tensor:
    """The rotary embedding, as one complex product."""
    pairs = torch.view_as_complex(tokens.float().view(*turns.shape, 2))
    return torch.view_as_real(pairs.mul_(turns)).flatten(1).to(tokens.dtype)


def tune_memory_attention(model: nn.Module) -> None:
    if model.config.memory_attention_num_attention_heads == 1:  # type: ignore[union-attr]
        for attention in replace(model, stock.Sam2VideoRoPEAttention, MemoryAttention):
            attention.pause = PausePoint()
