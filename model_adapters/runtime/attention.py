"""Forms of attention that the tuned modules share. Tensors have no batch axis."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from model_adapters.runtime.linear import linear, onednn_is_faster, summed_products

_CHUNK = 512  # Against a frame's 4,096 tokens, that is 8 MB of scores, which stay in cache.


def attend_in_chunks(queries: Tensor, keys: Tensor, values: Tensor, pause: Callable[[], None]) -> Tensor:
    """One head of attention over a frame's keys, a few queries at a time: [Q, D], [K, D] and [K, D] to [Q, D]."""
    keys, values_by_channel = keys.contiguous(), values.T.contiguous()
    fused = not onednn_is_faster(torch.float32)
    outputs = []
    for chunk in (queries * queries.shape[1] ** -0.5).split(_CHUNK):
        pause()
        if fused:
            mixed = functional.scaled_dot_product_attention(
                chunk[None, None], keys[None, None], values[None, None], scale=1.0
            )
            outputs.append(mixed[0, 0])
        else:
            scores = linear(chunk, keys)
            outputs.append(linear(torch.softmax(scores, -1, out=scores), values_by_channel))
    return torch.cat(outputs)


def attend_to_parts(queries: Tensor, parts: Iterable[tuple[Tensor, Tensor]], pause: Callable[[], None]) -> Tensor:
    """The same over any number of (keys, values), a few keys at a time, so that no tensor grows with that number."""
    queries = queries * queries.shape[1] ** -0.5
    mean, log_total = torch.zeros(()), torch.tensor(-torch.inf)
    for part in parts:
        for keys, values in zip(*(tensor.split(_CHUNK) for tensor in part), strict=True):
            pause()
            scores = linear(queries, keys)
            top = scores.amax(-1, keepdim=True).float()
            weights = torch.softmax(scores, -1, out=scores)
            # The largest weight is 1 / sum(exp(scores - top)), which saves the passes of a `logsumexp`.
            log_sum = top - weights.amax(-1, keepdim=True).float().log()
            mean = mean.lerp(linear(weights, values.T.contiguous()).float(), (log_sum - log_total).sigmoid())
            log_total = log_total.logaddexp(log_sum)
    return mean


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
