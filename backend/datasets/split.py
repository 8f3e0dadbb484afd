"""Dividing tasks into train, val and test, so that a task's part never depends on which other tasks there are."""

import re
from dataclasses import dataclass
from hashlib import blake2b
from itertools import accumulate

from backend.errors import InputError

_PARTS = ("train", "val", "test")
_CIRCLE = 1 << 64
_GOLDEN_STEP = 0x9E3779B97F4A7C15  # The circle divided by the golden ratio.


@dataclass(frozen=True)
class Split:
    shares: dict[str, float]
    """Each part's share, adding up to 1. A set that is not split has one part, with an empty name."""
    seed: int = 0

    def part_of(self, task_id: int) -> str:
        """Consecutive ids are spread evenly around a circle, so even ten tasks divide about as asked.

        A hash of each id would leave one in three such sets without a val image.
        """
        start = int.from_bytes(blake2b(str(self.seed).encode(), digest_size=8).digest())
        place = (start + task_id * _GOLDEN_STEP) % _CIRCLE / _CIRCLE
        ends = zip(self.shares, accumulate(self.shares.values()), strict=True)
        return next((part for part, end in ends if place < end), next(reversed(self.shares)))


def read_split(text: str | None, seed: int = 0) -> Split:
    """From `80/10/10`, `80/20` or `0.8/0.2`."""
    if text is None:
        return Split({"": 1})
    try:
        numbers = [float(piece.strip().removesuffix("%")) for piece in re.split("[/,:]", text)]
    except ValueError:
        numbers = []
    total = sum(numbers)
    is_whole = abs(total - 100) < 1e-6 or abs(total - 1) < 1e-8
    if len(numbers) not in (2, 3) or not is_whole or min(numbers) < 0 or numbers[0] == 0:
        raise InputError(
            f"--split {text[:40]!r} must be the shares of train, val and perhaps test, adding up to 100. Try 80/10/10."
        )
    return Split({part: number / total for part, number in zip(_PARTS, numbers, strict=False) if number}, seed)
