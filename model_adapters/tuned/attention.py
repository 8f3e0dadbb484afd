"""Forms of attention that the tuned modules share. Tensors have no batch axis."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from model_adapters.tuned.linear import linear, onednn_is_faster, summed_products


def attend_in_chunks(queries: Tensor, keys: Tensor, values: Tensor, pause: Callable[[], None]) -> Tensor:
    """One head of attention over thousands of keys: [Q, D], [K, D] and [K, V] to [Q, V]."""
    # Against 4,096 keys a chunk's scores stay in cache. Against more, repacking the keys for each chunk costs most.
    rows = 512 if len(keys) <= 4096 else 1024
    keys, values_by_channel = keys.contiguous(), values.T.contiguous()
    fused = values.shape[1] == keys.shape[1] and not onednn_is_faster(torch.float32)
    outputs = []
    for chunk in (queries * queries.shape[1] ** -0.5).split(rows):
        pause()
        if fused:
            mixed = functional.scaled_dot_product_attention(
                chunk[None, None], keys[None, None], values[None, None], scale=1.0
            )
            outputs.append(mixed[0, 0])
        else:
            outputs.append(linear(linear(chunk, keys).softmax(-1), values_by_channel))
    return torch.cat(outputs)


def folded_scores(many: Tensor, projection: nn.Linear, few: Tensor) -> Tensor:
    """Dot products of `projection(many)` with `few`, head by head: [N, C] and [T, H, D] to [N, T, H].

    The projection is folded into the few tokens instead of being applied to the many.
    """
    count, heads, depth = few.shape
    weight = torch.einsum("thd,hdc->thc", few, projection.weight.view(heads, depth, -1))
    bias = (few * projection.bias.view(heads, depth)).sum(-1)
    return linear(many, weight.reshape(count * heads, -1), bias.flatten()).view(-1, count, heads)


def gather_from_many(attention: Tensor, many: Tensor, projection: nn.Linear) -> Tensor:
    """Weighted means of `projection(many)`, projected after the mean: [N, T, H] and [N, C] to [T, H * D]."""
    _, count, heads = attention.shape
    means = summed_products(attention.flatten(1), many).view(count, heads, -1)
    projected = torch.einsum("thc,hdc->thd", means, projection.weight.view(heads, -1, many.shape[1]))
    return projected.flatten(1) + projection.bias


def scatter_to_many(attention: Tensor, few: Tensor, projection: nn.Linear) -> Tensor:
    """`projection` of weighted means of `few`, projected before the mean: [N, T, H] and [T, H, D] to [N, C]."""
    _, heads, depth = few.shape
    weight = torch.einsum("thd,chd->cth", few, projection.weight.view(-1, heads, depth))
    return linear(attention.flatten(1), weight.flatten(1), projection.bias)
