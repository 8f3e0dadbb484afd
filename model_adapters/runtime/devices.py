"""The device rule. It is handed torch, so it loads without it and runs against injected hardware."""

import logging
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

log = logging.getLogger(__name__)

DEVICE_NAMES = ("cpu", "cuda", "cuda:N", "mps")
PRECISION_NAMES = ("fp32", "bf16", "fp16")
_DEVICE = re.compile("|".join(DEVICE_NAMES).replace("N", "(0|[1-9][0-9]*)"))
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


@dataclass(frozen=True)
class Placement:
    """A legal pair of device and precision."""

    device: str = "cpu"
    precision: str = "fp32"

    def __post_init__(self) -> None:
        if not _DEVICE.fullmatch(self.device):
            raise ValueError(f"{self.device!r} is not a device. Use one of: {', '.join(DEVICE_NAMES)}.")
        if self.precision not in (legal := precisions_of(self.device)):
            raise ValueError(f"{self.device} does not run in {self.precision!r}. It runs in: {', '.join(legal)}.")

    def __str__(self) -> str:
        return f"{self.device}/{self.precision}"

    @property
    def kind(self) -> str:
        return self.device.partition(":")[0]

    def dtype(self, torch: Any) -> Any:
        return getattr(torch, _DTYPES[self.precision])


def precisions_of(device: str) -> tuple[str, ...]:
    return tuple(name for name in PRECISION_NAMES if name != "fp16" or device.startswith("cuda"))


def placement_on(device: str, precision: str) -> Placement:
    """The device with this precision, or with fp32 if it cannot run in that."""
    return Placement(device, precision if precision in precisions_of(device) else "fp32")


REFERENCE = Placement("cpu", "fp32")


def resolve(torch: Any, asked: Placement, worker: str) -> Placement:
    """Give the placement that was asked for, or the CPU in fp32 if this machine lacks the device."""
    if _is_usable(torch, asked.device):
        return asked
    log.warning("Worker %s asked for %s, which this machine lacks. It runs on %s.", worker, asked, REFERENCE)
    return REFERENCE


def usable_devices(torch: Any) -> list[str]:
    names = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count())), "mps"]
    return [name for name in names if _is_usable(torch, name)]


def _is_usable(torch: Any, device: str) -> bool:
    kind, _, index = device.partition(":")
    if kind == "cuda":
        return bool(torch.cuda.is_available() and int(index or 0) < torch.cuda.device_count())
    if kind == "mps":
        return bool(torch.backends.mps.is_available()) and _mps_allocates(torch)
    return True


@cache
def _mps_allocates(torch: Any) -> bool:
    # An Intel Mac reports Metal as available and then fails on the first tensor.
    try:
        torch.zeros(1, device="mps")
    except RuntimeError:
        return False
    return True
