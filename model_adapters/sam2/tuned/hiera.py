"""SAM 2's image encoder."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.models.sam2 import modeling_sam2 as stock

from model_adapters.runtime.attention import attend_in_chunks
from model_adapters.runtime.pauses import PausePoint
from model_adapters.runtime.replace import replace

_VALUES_PER_STRIP = 1 << 19
_PRODUCTS_PER_PAUSE = 600_000_000
_MANY_KEYS = 1024


class Attention(stock.Sam2MultiScaleAttention):
    """Leaves out a softmax whose result the stock module throws away, and chunks global attention."""

    pause: PausePoint

    def forward(self, hidden_states: Tensor, **_: Any) -> Tensor:
        windows, height, width, _channels = hidden_states.shape
        queries, keys, values = self.qkv(hidden_states).chunk(3, -1)
        if self.query_stride:
            queries = stock.do_pool(queries, self.query_stride)
        shape = queries.shape
        heads = [
            tensor.reshape(windows, -1, self.num_attention_heads, shape[-1] // self.num_attention_heads).transpose(1, 2)
            for tensor in (queries, keys, values)
        ]
        if windows == 1 and height * width >= _MANY_KEYS:
            per_head = zip(*(tensor[0] for tensor in heads), strict=True)
            mixed = torch.cat([attend_in_chunks(q, k, v, self.pause) for q, k, v in per_head], -1)
        else:
            mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2)
        return self.proj(mixed.reshape(shape))


class Block(stock.Sam2MultiScaleBlock):
    """Runs a windowed block on a few rows of windows at a time, so that its intermediates stay in cache."""

    def forward(self, hidden_states: Tensor, **_: Any) -> Tensor:
        run = super().forward
        if not self.window_size:
            return run(hidden_states)
        window_row = self.window_size * hidden_states.shape[2] * self.dim_out
        rows = self.window_size * max(_VALUES_PER_STRIP // window_row, 1)
        return torch.cat([run(strip) for strip in hidden_states.split(rows, 1)], 1)


class FeedForward(stock.Sam2FeedForward):
    """Takes a few rows at a time. A whole frame would keep a click waiting for the next pause for 30 ms."""

    def forward(self, hidden_states: Tensor) -> Tensor:
        run = super().forward
        products_per_row = hidden_states.shape[2] * self.proj_in.weight.numel()
        strips = hidden_states.split(max(_PRODUCTS_PER_PAUSE // products_per_row, 1), 1)
        return torch.cat([run(strip) for strip in strips], 1) if len(strips) > 1 else run(hidden_states)


class Backbone(stock.Sam2HieraDetModel):
    """Keeps the position embedding, which depends only on the input's size."""

    positions: Tensor | None = None

    def _get_pos_embed(self, hw: tuple[int, int]) -> Tensor:
        if self.positions is None or self.positions.shape[1:3] != hw:
            self.positions = super()._get_pos_embed(hw).contiguous()
        return self.positions


def tune_hiera(model: torch.nn.Module) -> None:
    for attention in replace(model, stock.Sam2MultiScaleAttention, Attention):
        attention.pause = PausePoint()
    for block in replace(model, stock.Sam2MultiScaleBlock, Block):
        replace(block, stock.Sam2FeedForward, FeedForward)
    replace(model, stock.Sam2HieraDetModel, Backbone)
