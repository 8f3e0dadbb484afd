"""From an annotator's keyframes to tracklets to follow, and from the tracklets back to a track."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from backend import limits
from backend.errors import InputError
from backend.label_studio.editor.keyframes import DETECTED, Followed, Keyframe, Track, thin
from backend.worker.video.tracklets import Tracklet


@dataclass(frozen=True)
class _Stretch:
    prompt: Keyframe
    tracklet: Tracklet
    end: int
    meets_a_prompt: bool = False

    @property
    def is_settled(self) -> bool:
        """Whether an earlier trigger has finished it. It stays finished when a new keyframe makes it shorter."""
        done = self.prompt.followed_to
        return self.end in done if self.tracklet.direction < 0 else self.end <= max(done, default=0)

    @property
    def done_to(self) -> int | None:
        """What to note on the prompt for later triggers."""
        if self.is_settled or self.tracklet.covers(self.end):
            return self.end
        reached = max([self.tracklet.reached, *self.prompt.followed_to])
        return reached if self.tracklet.direction > 0 and reached > self.prompt.frame else None


class PromptedTrack:
    """Each of the annotator's keyframes is followed forwards to the next one, and the first also backwards."""

    def __init__(self, track: Track, frames_count: int, tracklet_for: Callable[[Keyframe, int], Tracklet]) -> None:
        self._prompts = list(track.prompts())
        self._stretches, switched_off = [], []
        for prompt, following in zip(self._prompts, [*self._prompts[1:], None], strict=True):
            end = min(following.frame - 1, frames_count) if following else frames_count
            if not prompt.enabled:
                switched_off.append(range(prompt.frame + 1, end + 1))
            elif end > prompt.frame:
                self._stretches.append(_Stretch(prompt, tracklet_for(prompt, 1), end, following is not None))
        self._track, self.labels = track, frozenset(track.labels)
        self._kept = [one for one in track.sequence if not any(one.frame in frames for frames in switched_off)]
        first = self._prompts[0]
        is_a_correction = any(
            keyframe.origin == DETECTED and keyframe.frame < first.frame for keyframe in track.sequence
        )
        if 1 < first.frame <= frames_count and not is_a_correction:
            self._stretches.append(_Stretch(first, tracklet_for(first, -1), 1))

    @property
    def ends(self) -> dict[Tracklet, int]:
        """The tracklets to follow, and how far."""
        return {stretch.tracklet: stretch.end for stretch in self._stretches if not stretch.is_settled}

    @property
    def is_cut(self) -> bool:
        """Whether keyframes of ours follow one that the annotator has switched off."""
        return len(self._kept) < len(self._track.sequence)

    def so_far(self) -> Track:
        """The track with all that has been tracked by now. Elsewhere it keeps the keyframes that it came with."""
        sequence = {keyframe.frame: keyframe for keyframe in self._kept}
        for stretch in self._stretches:
            if not stretch.is_settled:
                _rewrite(sequence, stretch)
        for prompt in self._prompts:
            ends = tuple(end for stretch in self._stretches if stretch.prompt is prompt and (end := stretch.done_to))
            sequence[prompt.frame] = msgspec.structs.replace(prompt, followed=Followed(prompt.fingerprint, ends))
        return msgspec.structs.replace(self._track, sequence=[sequence[frame] for frame in sorted(sequence)])


def to_answer(tracks: list[PromptedTrack], *, may_mix_labels: bool) -> list[PromptedTrack]:
    """The tracks that have work left, the latest drawn first.

    Finished tracks are left out, because a reply overwrites any edits that were made while it was awaited.
    """
    wanted = [track for track in tracks if track.ends] or [track for track in tracks if track.is_cut]
    if not may_mix_labels and len({track.labels for track in wanted}) > 1:
        raise InputError(
            "The boxes to track have different labels, and the editor would give them all the selected one. "
            "Press Escape so that no label is selected, and add the text: all"
        )
    wanted.sort(key=lambda track: -max((tracklet.drawn_at for tracklet in track.ends), default=0))
    return wanted[: limits.TRACKS]


def _rewrite(sequence: dict[int, Keyframe], stretch: _Stretch) -> None:
    tracklet, finished = stretch.tracklet, stretch.tracklet.covers(stretch.end)
    boxes = {frame: box for frame, box in tracklet.boxes.items() if (stretch.end - frame) * tracklet.direction >= 0}
    reached = stretch.end if finished else next(reversed(boxes), tracklet.start)
    for frame in [frame for frame in sequence if min(tracklet.start, reached) <= frame <= max(tracklet.start, reached)]:
        del sequence[frame]
    leads_on = tracklet.direction < 0 or (
        stretch.meets_a_prompt if finished else any(reached < frame <= stretch.end for frame in sequence)
    )
    keyframes = thin(boxes, stretch.prompt.fingerprint, fixed=[tracklet.start], open_end=leads_on)
    sequence.update({keyframe.frame: keyframe for keyframe in keyframes})
