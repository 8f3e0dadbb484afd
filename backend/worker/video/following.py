"""Following objects through a video, one frame at a time, so that the work can stop and go on."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from backend.media.video import Frame, Video
from backend.worker.video.tracklets import Tracklet, next_turn
from model_adapters.geometry import outlines
from model_adapters.geometry.masks import Mask
from model_adapters.interfaces import Box, Embedding, Logits, Tracker

_SPILLED_FRAMES = 128  # 2 GB on disk.


@dataclass
class Follower:
    """For one thread at a time."""

    tracker: Tracker
    video: Video
    rate: float
    stride: int
    spill_dir: Path
    count: Callable[[str], None]
    _latest: tuple[float, Embedding] | None = None
    _spilled: dict[float, IO[bytes]] = field(default_factory=dict)

    def follow(self, ends: dict[Tracklet, int]) -> Iterator[None]:
        """Take each tracklet to its end. Yields after every step of one object."""
        while ends := {tracklet: end for tracklet, end in ends.items() if not tracklet.covers(end)}:
            for tracklet in ends:
                if tracklet.has_lost_its_state:
                    tracklet.boxes.clear()
            turn = next_turn(ends, self.rate, self.stride)
            frames = self.video.frames if turn.direction > 0 else self.video.frames_backwards
            for frame in frames(turn.numbers, self.rate):
                keep = any(
                    tracklet.will_pass(frame.number, end) for tracklet, end in ends.items() if tracklet not in turn.ends
                )
                for tracklet, end in turn.ends.items():
                    if tracklet.next_frame(end, self.stride) == frame.number and not tracklet.has_lost_its_state:
                        self.step(tracklet, frame, keep=keep)
                        if tracklet.covers(end):
                            tracklet.state = None
                        yield

    def step(self, tracklet: Tracklet, frame: Frame, *, keep: bool = False) -> None:
        """With `keep`, the frame's embedding is set aside on disk for a later turn."""
        box: Box | None
        state = tracklet.state  # Another job may take it away to make room, while this step waits for the model.
        if not tracklet.boxes:
            tracklet.state, box = self.tracker.start(self._embedding(frame, keep), tracklet.box), tracklet.box
        elif tracklet.seen_at_s == frame.time_s:
            box = tracklet.boxes[tracklet.reached]
        else:
            logits = self.tracker.step(self._embedding(frame, keep), state)
            box = _box_of(logits, self.video.size_wh) if logits else None
        tracklet.boxes[frame.number], tracklet.seen_at_s = box, frame.time_s
        if box:
            tracklet.last_in_view = frame.number

    def _embedding(self, frame: Frame, keep: bool) -> Embedding:
        if self._latest and self._latest[0] == frame.time_s:
            return self._latest[1]
        self._latest = None
        if file := self._spilled.pop(frame.time_s, None):
            with file:
                file.seek(0)
                embedding = self.tracker.restore(file)
        else:
            embedding = self.tracker.embed(frame.image())
            self.count("embeddings")
        if keep and len(self._spilled) < _SPILLED_FRAMES:
            self._spilled[frame.time_s] = file = tempfile.TemporaryFile(dir=self.spill_dir)  # noqa: SIM115
            self.tracker.save(embedding, file)
        self._latest = frame.time_s, embedding
        return embedding


def _box_of(logits: Logits, size_wh: tuple[int, int]) -> Box | None:
    mask = Mask.from_logits(logits.grid, size_wh)
    return Box(*(outlines.rectangle(mask)[::2].astype(float) / size_wh).ravel().tolist()) if mask.area else None
