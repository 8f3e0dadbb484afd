"""Swapping stock modules for their tuned subclasses, in one model only."""

from torch import nn


def replace(model: nn.Module, stock: type[nn.Module], tuned: type[nn.Module]) -> list[nn.Module]:
    """Turn every submodule of exactly the stock type into the tuned one, keeping its weights and hooks."""
    found = [module for module in model.modules() if type(module) is stock]
    for module in found:
        module.__class__ = tuned
    return found
