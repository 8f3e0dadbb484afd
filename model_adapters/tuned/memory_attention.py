"""SAM 2's attention from a frame to its memories of earlier frames."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.sam2_video import modeling_sam2_video as stock

from model_adapters.pauses import PausePoint
from model_adapters.tuned.attention import attend_in_chunks
from model_adapters.tuned.replace import replace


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
        queries, keys = self.q_proj(query[0, 0]), self.k_proj(key[0, 0])
        for tokens in (queries, keys[: len(keys) - num_k_exclude_rope]):
            # The rotary embedding is one complex product, done in place.
            torch.view_as_complex(tokens.view(-1, *turns.shape, 2)).mul_(turns)
        return self.o_proj(self.v_proj(attend_in_chunks(queries, keys, value[0, 0], self.pause)))[None, None], None


def tune_memory_attention(model: nn.Module) -> None:
    if model.config.memory_attention_num_attention_heads == 1:  # type: ignore[union-attr]
        for attention in replace(model, stock.Sam2VideoRoPEAttention, MemoryAttention):
            attention.pause = PausePoint()
