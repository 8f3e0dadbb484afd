"""Pre-annotating a video: detect on sampled frames, and track each object once."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

import numpy as np
from PIL.Image import Image

from backend import limits
from backend.jobs.requests import Found
from backend.label_studio.editor.keyframes import DETECTED, Track, thin
from backend.label_studio.editor.results import new_id
from backend.label_studio.protocol import Result
from backend.worker.video.following import Follower
from backend.worker.video.tracklets import Tracklet
from model_adapters.geometry.boxes import areas, ious, overlaps, stack
from model_adapters.interfaces import Box

DETECT_EVERY_S = 1
_SAME_IOU, _SAME_INSIDE = 0.5, 0.7


@dataclass
class _Object:
    found: Found
    onward: Tracklet
    back: Tracklet


def discover(follower: Follower, find_in: Callable[[Image], list[Found]]) -> Generator[None, None, list[Result]]:
    """Yields after every step, and returns the tracks."""
    video, rate, stride = follower.video, follower.rate, follower.stride
    last = video.count(rate)
    every = max(round(DETECT_EVERY_S * rate / stride), 1) * stride
    objects: list[_Object] = []
    active: list[_Object] = []
    for frame in video.frames(sorted({*range(1, last, stride), last}), rate):
        for one in active:
            follower.step(one.onward, frame)
            yield
        for one in [one for one in active if one.onward.is_gone(rate)]:
            one.onward.state = None
            active.remove(one)
        if (frame.number - 1) % every and frame.number != last:
            continue
        in_view, entering = find_in(frame.image()), []
        yield
        for found in in_view:
            if len(active) < limits.TRACKS and not any(
                _is_same(found, one.onward.boxes[frame.number], one.found) for one in active
            ):
                one = _Object(found, Tracklet(frame.number, found.box, 1), Tracklet(frame.number, found.box, -1))
                follower.step(one.onward, frame)
                active.append(one)
                entering.append(one)
                yield
        yield from _back_to_entry(follower, [one.back for one in entering], frame.number)
        for one in entering:
            one.back.state = None
        objects += entering
    return [_result(one, last, video.duration_s) for one in _without_doubles(objects)]


def _back_to_entry(follower: Follower, tracklets: list[Tracklet], start: int) -> Iterator[None]:
    """Track backwards until each object is out of view, since it may have been there before it was detected."""
    if not tracklets or start == 1:
        return
    for frame in follower.video.frames_backwards([start, *reversed(range(1, start, follower.stride))], follower.rate):
        for tracklet in tracklets:
            follower.step(tracklet, frame)
            yield
        if not (tracklets := [tracklet for tracklet in tracklets if tracklet.boxes[frame.number]]):
            return


def _is_same(found: Found, tracked: Box | None, first_found: Found) -> bool:
    if tracked is None:
        return False
    one, other = pair = stack([found.box, tracked])
    nested = found.target == first_found.target and overlaps(one, other) > _SAME_INSIDE * areas(pair).min()
    return bool(nested or ious(one, other) > _SAME_IOU)


def _boxes(one: _Object) -> dict[int, Box | None]:
    return one.back.boxes | one.onward.boxes


def _without_doubles(objects: list[_Object]) -> list[_Object]:
    """Merge the tracks that follow the same object.

    An object gets a second track if it is detected while the first has lost it, and the first may find it again.
    """
    kept: list[_Object] = []
    for one in objects:
        own = {frame: box for frame, box in _boxes(one).items() if box}
        first = min(own)
        for other in (other for other in kept if other.onward.last_in_view >= first):
            shared = {frame: box for frame in own if (box := other.onward.boxes.get(frame))}
            if shared and np.median(ious(stack(shared.values()), stack(own[frame] for frame in shared))) > _SAME_INSIDE:
                other.onward.boxes |= {frame: box for frame, box in own.items() if frame not in shared}
                other.onward.last_in_view = max(other.onward.last_in_view, one.onward.last_in_view)
                break
        else:
            kept.append(one)
    return kept


def _result(one: _Object, frames_count: int, duration_s: float) -> Result:
    target = one.found.target
    track = Track(new_id(), target.from_name, target.to_name, [target.label or ""], thin(_boxes(one), DETECTED))
    return track.results(frames_count, duration_s)[0] | {"score": one.found.score}
