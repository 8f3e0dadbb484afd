"""From an annotator's keyframes to legs to follow, and from the legs back to a track."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from backend.jobs.video.following import Leg
from backend.label_studio.keyframes import Keyframe, Track, thin
from model_adapters.interfaces import Box


@dataclass(frozen=True)
class _Stretch:
    prompt: Keyframe
    leg: Leg
    end: int
    meets_a_prompt: bool = False


class PromptedTrack:
    """Each of the annotator's keyframes is followed forwards to the next one, and the first also backwards."""

    def __init__(
        self, track: Track, frames_count: int, size_wh: tuple[int, int], leg_for: Callable[[int, Box, int], Leg]
    ) -> None:
        self._track = track
        by_frame = {keyframe.frame: keyframe.as_prompt() for keyframe in track.sequence if keyframe.origin is None}
        self._prompts = [by_frame[frame] for frame in sorted(by_frame)]
        self._stretches = []
        for prompt, following in zip(self._prompts, [*self._prompts[1:], None], strict=True):
            end = min(following.frame - 1, frames_count) if following else frames_count
            if prompt.enabled and end > prompt.frame:
                self._stretches.append(
                    _Stretch(prompt, leg_for(prompt.frame, prompt.box(size_wh), 1), end, following is not None)
                )
        if 1 < (first := self._prompts[0]).frame <= frames_count:
            self._stretches.append(_Stretch(first, leg_for(first.frame, first.box(size_wh), -1), 1))

    @property
    def ends(self) -> dict[Leg, int]:
        return {stretch.leg: stretch.end for stretch in self._stretches}

    def so_far(self) -> Track:
        keyframes = [keyframe for stretch in self._stretches for keyframe in self._keyframes(stretch)]
        sequence = {keyframe.frame: keyframe for keyframe in (*keyframes, *self._prompts)}
        return msgspec.structs.replace(self._track, sequence=[sequence[frame] for frame in sorted(sequence)])

    def _keyframes(self, stretch: _Stretch) -> list[Keyframe]:
        leg, origin, forwards = stretch.leg, stretch.prompt.fingerprint, stretch.leg.direction > 0
        boxes = {frame: box for frame, box in leg.boxes.copy().items() if (stretch.end - frame) * leg.direction >= 0}
        reached = next(reversed(boxes), leg.start)
        # Beyond what is tracked, earlier keyframes stay, except those that lead on from a box since corrected.
        earlier = [
            keyframe
            for keyframe in self._track.sequence
            if not leg.covers(stretch.end)
            and (
                reached < keyframe.frame <= stretch.end and keyframe.origin == origin
                if forwards
                else keyframe.frame < reached
            )
        ]
        leads_on = not forwards or bool(earlier) or (stretch.meets_a_prompt and leg.covers(stretch.end))
        return thin(boxes, origin, fixed=[leg.start], open_end=leads_on) + earlier
