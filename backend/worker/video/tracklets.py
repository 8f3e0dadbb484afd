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
class Tracklet:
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
        """All tracklets step on the same frames, to share embeddings. Each also takes its own first and last."""
        if self.covers(end):
            return None
        if not self.boxes:
            return self.start
        if self.direction > 0:
            return min(self.reached + stride - (self.reached - 1) % stride, end)
        return max(self.reached - 1 - (self.reached - 2) % stride, end)


@dataclass(frozen=True)
class Turn:
    """Tracklets that go the same way together, with their ends, and the frames that they need."""

    direction: int
    ends: dict[Tracklet, int]
    numbers: Iterator[int]


def next_turn(ends: dict[Tracklet, int], rate: float, stride: int) -> Turn:
    """The boxes that have been followed least go next, and take along the tracklets that they catch up with.

    Objects that have long been out of view go last. Each turn costs a seek, so it doubles what has been done.
    """
    groups: dict[tuple[bool, float, int], list[Tracklet]] = defaultdict(list)
    for tracklet in ends:
        groups[tracklet.is_gone(rate), tracklet.drawn_at, tracklet.direction].append(tracklet)
    done = {group: max(len(tracklet.boxes) for tracklet in tracklets) for group, tracklets in groups.items()}
    gone, _, direction = chosen = min(groups, key=lambda group: (group[0], done[group], -group[1], -group[2]))
    rear = min(tracklet.reached * direction for tracklet in groups[chosen])
    joining = {
        tracklet: end
        for tracklet, end in ends.items()
        if (tracklet.is_gone(rate), tracklet.direction) == (gone, direction) and tracklet.reached * direction >= rear
    }
    return Turn(direction, joining, islice(_numbers(joining, direction, stride), max(done[chosen], _SHORTEST_TURN)))


def _numbers(ends: dict[Tracklet, int], direction: int, stride: int) -> Iterator[int]:
    """Worked out on stand-ins, since the decoder reads ahead."""
    ahead = {
        Tracklet(tracklet.start, tracklet.box, direction, boxes={tracklet.reached: None} if tracklet.boxes else {}): end
        for tracklet, end in ends.items()
    }
    while wanted := {
        tracklet: number for tracklet, end in ahead.items() if (number := tracklet.next_frame(end, stride))
    }:
        number = min(wanted.values(), key=lambda frame: frame * direction)
        for tracklet in (tracklet for tracklet in wanted if wanted[tracklet] == number):
            tracklet.boxes = {number: None}
        yield number
