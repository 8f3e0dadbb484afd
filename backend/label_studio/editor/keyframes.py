"""Video tracks as the editor stores them, and how to tell the annotator's keyframes from the tracker's."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import Annotated, Any

import msgspec
import numpy as np

from backend.errors import InputError
from backend.label_studio.config.parsing import Source
from backend.label_studio.config.task_data import fill
from backend.label_studio.editor.prompts import Geometry
from backend.label_studio.protocol import Entry, Result
from model_adapters.geometry.boxes import ious
from model_adapters.interfaces import Box

THINNING_IOU = 0.95
"""The editor's interpolation between our keyframes overlaps every tracked box at least this much."""
DETECTED = "detector"
"""The origin of a pre-annotated track's keyframes."""
_DEFAULT_RATE = 24.0


class Stamp(msgspec.Struct, frozen=True):
    """A note that we put on each keyframe that the tracker writes, and that the editor keeps.

    It describes the box, so we can tell when the annotator has moved that and made the keyframe their own.
    """

    frame: int
    enabled: bool
    box: str
    origin: str
    """The fingerprint of the annotator's keyframe that it was tracked from."""


class Followed(msgspec.Struct, frozen=True):
    """A note that we put on an annotator's keyframe, which says how far it has been tracked.

    Without it, the next trigger would track that stretch again, and bring back keyframes that were deleted.
    """

    box: str
    ends: tuple[int, ...]
    """The frame up to which it has been tracked, and 1 once it has been tracked back to there."""


class Keyframe(msgspec.Struct, frozen=True):
    frame: Annotated[int, msgspec.Meta(ge=1)]
    x: float
    y: float
    width: float
    height: float
    rotation: float = 0
    enabled: bool = True
    tracked: Stamp | msgspec.UnsetType = msgspec.UNSET
    followed: Followed | msgspec.UnsetType = msgspec.UNSET

    @classmethod
    def from_tracker(cls, frame: int, box: Box, enabled: bool, origin: str) -> "Keyframe":
        percent = [round(100 * value, 3) for value in (box.left, box.top, box.right - box.left, box.bottom - box.top)]
        plain = cls(frame, percent[0], percent[1], percent[2], percent[3], 0, enabled)
        return msgspec.structs.replace(plain, tracked=Stamp(frame, enabled, plain.fingerprint, origin))

    @property
    def fingerprint(self) -> str:
        numbers = " ".join(
            f"{value:.3f}" for value in (self.frame, self.x, self.y, self.width, self.height, self.rotation)
        )
        return blake2b(numbers.encode(), digest_size=4).hexdigest()

    @property
    def origin(self) -> str | None:
        """None if the annotator made or changed this keyframe."""
        stamp = self.tracked
        return stamp.origin if stamp and (stamp.box, stamp.enabled) == (self.fingerprint, self.enabled) else None

    @property
    def was_answered(self) -> bool:
        """Whether a reply has held this keyframe where it is now."""
        return bool(self.followed and self.followed.box == self.fingerprint)

    @property
    def followed_to(self) -> tuple[int, ...]:
        return self.followed.ends if self.followed and self.was_answered else ()

    def box(self, size_wh: tuple[int, int]) -> Box:
        return Geometry(self.x, self.y, self.width, self.height, self.rotation).upright_box(size_wh)


class Track(msgspec.Struct, frozen=True):
    id: str
    from_name: str
    to_name: str
    labels: list[str]
    sequence: list[Keyframe]
    meta: dict[str, Any] | None = None
    attributes: tuple[Entry, ...] = ()
    """The results of `perRegion` controls. A reply replaces the whole region, so they are sent back."""

    def prompts(self) -> Iterator[Keyframe]:
        """The annotator's keyframes, in order.

        One made where the tracker had hidden the box inherits `enabled: false`, which must not end the track.
        """
        hidden_by_us = False
        for _, keyframe in sorted({keyframe.frame: keyframe for keyframe in self.sequence}.items()):
            if (stamp := keyframe.tracked) and stamp.frame == keyframe.frame:
                hidden_by_us = not (stamp.enabled or keyframe.enabled)
            elif keyframe.enabled or keyframe.was_answered:
                hidden_by_us = False
            if keyframe.origin is None:
                yield msgspec.structs.replace(keyframe, enabled=keyframe.enabled or hidden_by_us, tracked=msgspec.UNSET)

    def results(self, frames_count: int, duration_s: float) -> list[Result]:
        value = {"framesCount": frames_count, "duration": duration_s, "sequence": self.sequence, "labels": self.labels}
        box = Entry(value, self.id, self.from_name, self.to_name, "videorectangle", meta=self.meta)
        return list(msgspec.to_builtins([box, *self.attributes]))


def read_tracks(entries: Sequence[Entry], source: Source) -> list[Track]:
    """The tracks on the video that have a keyframe of the annotator's to follow."""

    def track(box: Entry) -> Track:
        read = msgspec.convert(
            {"labels": [], **box.value, "id": box.id, "from_name": box.from_name, "to_name": box.to_name}, Track
        )
        attributes = tuple(entry for entry in entries if entry.id == box.id and entry.type != box.type)
        return msgspec.structs.replace(read, meta=box.meta, attributes=attributes)

    boxes = [entry for entry in entries if entry.type == "videorectangle" and entry.to_name == source.name]
    try:
        tracks = [track(box) for box in boxes]
    except msgspec.ValidationError as error:
        raise InputError(f"A video track cannot be read: {error}.") from None
    return [track for track in tracks if any(keyframe.origin is None for keyframe in track.sequence)]


def frame_rate(source: Source, data: Mapping[str, Any]) -> float:
    """The frame rate as the editor reads it from the tag, even if that is wrong for the file.

    Our frame numbers must be the same as the editor's.
    """
    try:
        rate = float(fill(source.frame_rate, data))
    except (InputError, TypeError, ValueError):
        return _DEFAULT_RATE
    if not 0 < rate < float("inf"):
        return _DEFAULT_RATE
    return 1 / rate if rate < 1 else rate


def thin(
    boxes: Mapping[int, Box | None], origin: str, *, fixed: Sequence[int] = (), open_end: bool = False
) -> list[Keyframe]:
    """The fewest keyframes, near enough, that reproduce the boxes. None is a frame on which the object is hidden.

    Frames in `fixed` already have a keyframe. With `open_end`, the last box leads on into another keyframe.
    """
    stretches: list[dict[int, Box]] = [{}]
    for frame in sorted(boxes):
        if box := boxes[frame]:
            stretches[-1][frame] = box
        elif stretches[-1]:
            stretches.append({})
    keyframes = []
    for stretch in filter(None, stretches):
        last, leads_on = max(stretch), open_end and stretch is stretches[-1]
        if last in fixed and not leads_on and len(boxes) > 1:
            # Only `enabled: false` hides a box, and that must not be written on the annotator's keyframe.
            stretch[last + 1], last = stretch[last], last + 1
        for frame in _corners(stretch):
            if frame not in fixed:
                keyframes.append(Keyframe.from_tracker(frame, stretch[frame], frame != last or leads_on, origin))
    return keyframes


def _corners(stretch: Mapping[int, Box]) -> list[int]:
    """Split at the frame that straight interpolation fits worst, until it fits everywhere."""
    frames, boxes = np.array(list(stretch)), np.array([box.xyxy for box in stretch.values()])
    kept, spans = {0, len(frames) - 1}, [(0, len(frames) - 1)]
    while spans:
        first, last = spans.pop()
        if last - first > 1:
            share = ((frames[first + 1 : last] - frames[first]) / (frames[last] - frames[first]))[:, None]
            fit = ious(boxes[first] + share * (boxes[last] - boxes[first]), boxes[first + 1 : last])
            if fit.min() < THINNING_IOU:
                kept.add(worst := first + 1 + int(fit.argmin()))
                spans += [(first, worst), (worst, last)]
    return [int(frames[index]) for index in sorted(kept)]
