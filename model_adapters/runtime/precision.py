"""Half precision, and the fp32 islands that guard bf16."""

import fnmatch
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import nn

from model_adapters.errors import ModelError
from model_adapters.runtime.devices import Placement


def guard_is_on(placement: Placement, forced: bool | None) -> bool:
    if placement.precision != "bf16":
        return False
    return placement.kind == "mps" if forced is None else forced


def cast_with_islands(model: nn.Module, dtype: torch.dtype, islands: Collection[str] = ()) -> None:
    """Cast an fp32 model, except for the submodules that match these names: they compute in fp32 and return `dtype`."""
    names = [name for name, _ in model.named_modules()]
    chosen = [model.get_submodule(name) for pattern in islands for name in fnmatch.filter(names, pattern) or [pattern]]
    kept = {module for island in chosen for module in island.modules()}
    for module in set(model.modules()) - kept:
        for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
            if tensor.is_floating_point():
                tensor.data = tensor.data.to(dtype)
    for island in chosen:
        island.register_forward_pre_hook(lambda _, *inputs: _cast(inputs, torch.float32), with_kwargs=True)
        island.register_forward_hook(lambda _, __, output: _cast(output, dtype))


@contextmanager
def inference(placement: Placement, *, autocast: bool = False) -> Iterator[None]:
    """The torch modes for one adapter call. All are set, since the call may run inside another's pause."""
    half = autocast and placement.precision != "fp32"
    casting: AbstractContextManager[object] = nullcontext()
    if half or torch.is_autocast_enabled(placement.kind):
        casting = torch.autocast(placement.kind, placement.dtype(torch) if half else None, enabled=half)
    try:
        with torch.inference_mode(), casting:
            yield
    except RuntimeError as error:
        if "out of memory" not in str(error):  # MPS has no exception type for this.
            raise
        raise ModelError(
            f"{placement.device} ran out of memory. Lower --cache-mb, use a smaller model, or run fewer workers on it."
        ) from None


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.to(dtype)
    if isinstance(value, tuple | list):
        return type(value)(_cast(item, dtype) for item in value)
    if isinstance(value, dict):
        return {key: _cast(item, dtype) for key, item in value.items()}
    return value
