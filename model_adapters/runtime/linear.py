"""Matrix products on whichever of torch's two CPU libraries is faster on this processor."""

import time
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from model_adapters.runtime.replace import replace

_MIN_ROWS = 128  # Below this, oneDNN's repacking of the weights costs more than it saves.


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, through oneDNN where that is faster."""
    if inputs.numel() >= _MIN_ROWS * inputs.shape[-1] and onednn_is_faster(inputs.dtype):
        return as_convolution(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


def as_convolution(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch sends `linear` to its BLAS, but a channels-last 1x1 convolution to oneDNN."""
    outputs = functional.conv2d(_row_of_pixels(inputs), weight[:, :, None, None], bias, _stride())
    return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)


def summed_products(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right` for tall matrices, which is what oneDNN computes as a convolution's weight gradient."""
    if not onednn_is_faster(right.dtype):
        return left.T @ right
    shape = (left.shape[1], right.shape[1], 1, 1)
    return conv2d_weight(_row_of_pixels(right), shape, _row_of_pixels(left.to(right.dtype)), _stride()).flatten(1)


def _stride() -> tuple[int, int]:
    """On one thread, torch uses oneDNN only for a convolution with a stride.

    Our input is a single row, so a stride between rows does not change the result.
    """
    return (2, 1) if torch.get_num_threads() == 1 else (1, 1)


def _row_of_pixels(tokens: Tensor) -> Tensor:
    return tokens.reshape(1, 1, -1, tokens.shape[-1]).permute(0, 3, 1, 2)


@cache
def onednn_is_faster(dtype: torch.dtype) -> bool:
    """Measure once: oneDNN is twice as fast as MKL on AMD, and may gain nothing elsewhere."""
    inputs, weight = torch.ones(512, 384, dtype=dtype), torch.ones(384, 384, dtype=dtype)
    best_s = {as_convolution: float("inf"), functional.linear: float("inf")}
    for _ in range(40):  # The minimum of many short runs is proof against a busy machine.
        for product in best_s:
            start = time.perf_counter()
            product(inputs, weight)
            best_s[product] = min(best_s[product], time.perf_counter() - start)
    return best_s[as_convolution] < 0.9 * best_s[functional.linear]


class TunedLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def tune_linear(model: nn.Module) -> None:
    replace(model, nn.Linear, TunedLinear)
