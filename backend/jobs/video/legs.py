"""The pieces of tracking work, and which of them go next."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from model_adapters.interfaces import Box

GONE_AFTER_S = 5
_SHORTEST_TURN = 16


@dataclass(eq=False)
class Leg:
    """One object followed from one box in one direction. Its boxes depend on nothing else, so they can be kept."""

    start: int
    box: Box
    direction: int
    drawn_at: float = 0
    """The same for all boxes that one trigger brought."""
    boxes: dict[int, Box | None] = field(default_factory=dict)
    """By frame, in the order of tracking. None where the object is hidden."""
    state: Any = None
    seen_at_s: float | None = None
    last_in_view: int = 0

    @property
    def reached(self) -> int:
        return next(reversed(self.boxes), self.start - self.direction)

    @property
    def has_lost_its_state(self) -> bool:
        return bool(self.boxes) and self.state is None

    def covers(self, end: int) -> bool:
        return (end - self.reached) * self.direction <= 0

    def will_pass(self, frame: int, end: int) -> bool:
        return not self.covers(frame) and (end - frame) * self.direction >= 0

    def is_gone(self, rate: float) -> bool:
        return bool(self.boxes) and abs(self.reached - self.last_in_view) > GONE_AFTER_S * rate

    def next_frame(self, end: int, stride: int) -> int | None:
        """Every leg steps on the same frames, so that they share embeddings. Each also takes its own first and last."""
        if self.covers(end):
            return None
        if not self.boxes:
            return self.start
        if self.direction > 0:
            return min(self.reached + stride - (self.reached - 1) % stride, end)
        return max(self.reached - 1 - (self.reached - 2) % stride, end)


@dataclass(frozen=True)
class Turn:
    """Legs that go the same way together, with their ends, and the frames that they need."""

    direction: int
    ends: dict[Leg, int]
    numbers: Iterator[int]


def next_turn(ends: dict[Leg, int], rate: float, stride: int) -> Turn:
    """The boxes that have been followed least go next, and take along the legs that they catch up with.

    Objects that have long been out of view go last. A turn doubles what its legs have done, since each costs a seek.
    """
    groups: dict[tuple[bool, float, int], list[Leg]] = defaultdict(list)
    for leg in ends:
        groups[leg.is_gone(rate), leg.drawn_at, leg.direction].append(leg)
    done = {group: max(len(leg.boxes) for leg in legs) for group, legs in groups.items()}
    gone, _, direction = chosen = min(groups, key=lambda group: (group[0], done[group], -group[1], -group[2]))
    rear = min(leg.reached * direction for leg in groups[chosen])
    joining = {
        leg: end
        for leg, end in ends.items()
        if (leg.is_gone(rate), leg.direction) == (gone, direction) and leg.reached * direction >= rear
    }
    return Turn(direction, joining, islice(_numbers(joining, direction, stride), max(done[chosen], _SHORTEST_TURN)))


def _numbers(ends: dict[Leg, int], direction: int, stride: int) -> Iterator[int]:
    """Worked out on stand-ins, since the decoder reads ahead."""
    ahead = {
        Leg(leg.start, leg.box, direction, boxes={leg.reached: None} if leg.boxes else {}): end
        for leg, end in ends.items()
    }
    while wanted := {leg: number for leg, end in ahead.items() if (number := leg.next_frame(end, stride))}:
        number = min(wanted.values(), key=lambda frame: frame * direction)
        for leg in (leg for leg in wanted if wanted[leg] == number):
            leg.boxes = {number: None}
        yield number
