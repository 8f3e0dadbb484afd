"""Following objects through a video, one frame at a time, so that the work can stop and go on."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from backend.label_studio.video_frames import Frame, Video
from model_adapters import outlines
from model_adapters.interfaces import SAM_INPUT_PX, Box, Embedding, Tracker
from model_adapters.masks import Mask

_SPILLED_FRAMES = 128  # 2 GB on disk.


@dataclass(eq=False)
class Leg:
    """One object followed from one box in one direction. Its boxes depend on nothing else, so they can be kept."""

    start: int
    box: Box
    direction: int
    boxes: dict[int, Box | None] = field(default_factory=dict)
    """By frame, in the order of tracking. None where the object is hidden."""
    state: Any = None
    seen_at_s: float | None = None

    @property
    def reached(self) -> int:
        return next(reversed(self.boxes), self.start - self.direction)

    def covers(self, end: int) -> bool:
        return (end - self.reached) * self.direction <= 0

    def next_frame(self, end: int, stride: int) -> int | None:
        """Every leg steps on the same frames, so that they share embeddings. Each also takes its own first and last."""
        if self.covers(end):
            return None
        if not self.boxes:
            return self.start
        if self.direction > 0:
            return min(self.reached + stride - (self.reached - 1) % stride, end)
        return max(self.reached - 1 - (self.reached - 2) % stride, end)


class Follower:
    """For the model thread only."""

    def __init__(self, tracker: Tracker, video: Video, rate: float, stride: int, count: Callable[[str], None]) -> None:
        self._tracker, self.video, self.rate, self.stride, self._count = tracker, video, rate, stride, count
        self._latest: tuple[float, Embedding] | None = None
        self._spilled: dict[float, IO[bytes]] = {}

    def follow(self, ends: dict[Leg, int]) -> Iterator[None]:
        """Take each leg to its end, forward legs first. Yields after every step of one object."""
        for leg, end in ends.items():
            if leg.state is None and not leg.covers(end):
                leg.boxes.clear()
        backward = {leg: end for leg, end in ends.items() if leg.direction < 0 and not leg.covers(end)}
        wanted_again = max((leg.reached for leg in backward), default=0)
        for direction, frames in ((1, self.video.frames), (-1, self.video.frames_backwards)):
            legs = {leg: end for leg, end in ends.items() if leg.direction == direction}
            for frame in frames(self._numbers(legs, direction), self.rate):
                for leg, end in legs.items():
                    if leg.next_frame(end, self.stride) == frame.number:
                        self.step(leg, frame, keep=direction > 0 and frame.number < wanted_again)
                        if leg.covers(end):
                            leg.state = None
                        yield

    def step(self, leg: Leg, frame: Frame, *, keep: bool = False) -> None:
        """With `keep`, the frame's embedding is set aside on disk for a backward leg."""
        box: Box | None
        if not leg.boxes:
            leg.state, box = self._tracker.start(self._embedding(frame, keep), leg.box), leg.box
        elif leg.seen_at_s == frame.time_s:
            box = leg.boxes[leg.reached]
        else:
            logits = self._tracker.step(self._embedding(frame, keep), leg.state)
            box = _box_of(Mask.from_logits(logits.grid, (SAM_INPUT_PX, SAM_INPUT_PX))) if logits else None
        leg.boxes[frame.number], leg.seen_at_s = box, frame.time_s

    def _numbers(self, ends: dict[Leg, int], direction: int) -> Iterator[int]:
        """The frames that the legs need, worked out on stand-ins since the decoder reads ahead."""
        ahead = {
            Leg(leg.start, leg.box, direction, {leg.reached: None} if leg.boxes else {}): end
            for leg, end in ends.items()
        }
        while wanted := {leg: number for leg, end in ahead.items() if (number := leg.next_frame(end, self.stride))}:
            number = min(wanted.values(), key=lambda frame: frame * direction)
            for leg in (leg for leg in wanted if wanted[leg] == number):
                leg.boxes = {number: None}
            yield number

    def _embedding(self, frame: Frame, keep: bool) -> Embedding:
        if self._latest and self._latest[0] == frame.time_s:
            return self._latest[1]
        self._latest = None
        if file := self._spilled.pop(frame.time_s, None):
            with file:
                file.seek(0)
                embedding = self._tracker.restore(file)
        else:
            embedding = self._tracker.embed(frame.image())
            self._count("embeddings")
        if keep and len(self._spilled) < _SPILLED_FRAMES:
            self._spilled[frame.time_s] = file = tempfile.TemporaryFile()  # noqa: SIM115
            self._tracker.save(embedding, file)
        self._latest = frame.time_s, embedding
        return embedding


def _box_of(mask: Mask) -> Box | None:
    return Box(*(outlines.rectangle(mask)[::2].ravel().astype(float) / SAM_INPUT_PX).tolist()) if mask.area else None
