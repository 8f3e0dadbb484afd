"""Points inside a long forward pass at which the caller gets control back."""

from torch import nn

from model_adapters.interfaces import Pause


class PausePoint(nn.Module):
    """Marks a pause in a loop that calls no layer."""

    def forward(self) -> None:
        pass


def add_pauses(model: nn.Module, pause: Pause | None) -> None:
    if pause is None:
        return
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv2d | PausePoint):
            module.register_forward_pre_hook(lambda *_: pause())
