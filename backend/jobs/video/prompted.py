"""From an annotator's keyframes to legs to follow, and from the legs back to a track."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from backend.jobs.video.following import Leg
from backend.label_studio.keyframes import DETECTED, Followed, Keyframe, Track, thin
from model_adapters.interfaces import Box


@dataclass(frozen=True)
class _Stretch:
    prompt: Keyframe
    leg: Leg
    end: int
    meets_a_prompt: bool = False

    @property
    def is_settled(self) -> bool:
        """Finished by an earlier trigger."""
        return self.prompt.was_followed_to(self.end)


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
        first = self._prompts[0]
        is_a_correction = any(
            keyframe.origin == DETECTED and keyframe.frame < first.frame for keyframe in track.sequence
        )
        if 1 < first.frame <= frames_count and not is_a_correction:
            self._stretches.append(_Stretch(first, leg_for(first.frame, first.box(size_wh), -1), 1))

    @property
    def ends(self) -> dict[Leg, int]:
        """The legs to follow, and how far."""
        return {stretch.leg: stretch.end for stretch in self._stretches if not stretch.is_settled}

    def so_far(self) -> Track:
        """Earlier keyframes stay wherever tracking has not yet replaced them."""
        sequence = {keyframe.frame: keyframe for keyframe in self._track.sequence}
        for stretch in self._stretches:
            if not stretch.is_settled:
                _rewrite(sequence, stretch)
        for prompt in self._prompts:
            own = [stretch for stretch in self._stretches if stretch.prompt is prompt]
            ends = tuple(stretch.end for stretch in own if stretch.is_settled or stretch.leg.covers(stretch.end))
            sequence[prompt.frame] = msgspec.structs.replace(
                prompt, followed=Followed(prompt.fingerprint, ends) if ends else msgspec.UNSET
            )
        return msgspec.structs.replace(self._track, sequence=[sequence[frame] for frame in sorted(sequence)])


def _rewrite(sequence: dict[int, Keyframe], stretch: _Stretch) -> None:
    leg, finished = stretch.leg, stretch.leg.covers(stretch.end)
    boxes = {frame: box for frame, box in leg.boxes.items() if (stretch.end - frame) * leg.direction >= 0}
    reached = stretch.end if finished else next(reversed(boxes), leg.start)
    for frame in [frame for frame in sequence if min(leg.start, reached) <= frame <= max(leg.start, reached)]:
        del sequence[frame]
    leads_on = leg.direction < 0 or (
        stretch.meets_a_prompt if finished else any(reached < frame <= stretch.end for frame in sequence)
    )
    keyframes = thin(boxes, stretch.prompt.fingerprint, fixed=[leg.start], open_end=leads_on)
    sequence.update({keyframe.frame: keyframe for keyframe in keyframes})
