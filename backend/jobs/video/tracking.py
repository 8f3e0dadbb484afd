"""A video worker's jobs. Each works until its deadline, and the next goes on from there."""

import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from cachetools import LRUCache

from backend import limits
from backend.jobs.fetched import Fetched, fetch_if_changed
from backend.jobs.models import Models
from backend.jobs.shared_work import SharedWork
from backend.jobs.specs import Discover, Follow, model_version
from backend.jobs.video.discovery import discover
from backend.jobs.video.following import Follower, Leg
from backend.jobs.video.prompted import PromptedTrack
from backend.label_studio.download import Downloader
from backend.label_studio.media import Media, described
from backend.label_studio.protocol import Prediction, Result, as_prediction
from backend.label_studio.video_frames import Video
from backend.pool.assignment import Assignment
from backend.pool.model_thread import Ticket
from backend.settings import Settings
from model_adapters.interfaces import Box

_VIDEOS_KEPT = 8
_LEGS_KEPT = 4096
_SLOWER_THAN_AN_IMAGE = 20
_SPARE_S = 5  # For the step under way when the deadline passes, and the reply.


@dataclass
class _Clip:
    video: Video
    fetched: Fetched
    legs: LRUCache[tuple[Any, ...], Leg] = field(default_factory=lambda: LRUCache(_LEGS_KEPT))
    discoveries: LRUCache[Discover, Generator[None, None, list[Result]]] = field(default_factory=lambda: LRUCache(1))
    following: threading.Lock = field(default_factory=threading.Lock)
    waiting: set[str] = field(default_factory=set)


class Tracking:
    def __init__(
        self, settings: Settings, models: Models, downloader: Downloader, count: Callable[[str], None]
    ) -> None:
        self._settings, self._models, self._count = settings, models, count
        self._downloader = replace(downloader, timeout_s=downloader.timeout_s * _SLOWER_THAN_AN_IMAGE)
        self._clips = SharedWork(_VIDEOS_KEPT, lambda _: 1)
        self._unfinished: dict[Leg, None] = {}

    def follow(self, spec: Follow, job: Assignment) -> list[Result]:
        stop_at = self._stop_at(job)
        clip = self._clip(spec.media, job)
        follower, count = self._follower(clip, spec.rate, job), spec.frames_count or clip.video.count(spec.rate)

        def leg_for(start: int, box: Box, direction: int) -> Leg:
            return clip.legs.setdefault((spec.rate, start, box, direction), Leg(start, box, direction))

        with _taking_a_turn(clip, job):
            tracks = [PromptedTrack(track, count, clip.video.size_wh, leg_for) for track in spec.tracks]
            # A finished track is not sent back beside others, since that would undo edits made during the wait.
            tracks = [track for track in tracks if track.ends] or tracks
            ends: dict[Leg, int] = {}
            for leg, end in (item for track in tracks for item in track.ends.items()):
                ends[leg] = max(end, ends.get(leg, end))
            job.compute(lambda: self._make_room(ends))
            # What the annotator has just drawn or corrected goes before what earlier triggers left unfinished.
            rounds = [{leg: end for leg, end in ends.items() if bool(leg.boxes) == begun} for begun in (False, True)]
            steps = chain.from_iterable(map(follower.follow, rounds))
            self._advance(steps, spec.media, job, lambda: time.monotonic() < stop_at and not clip.waiting)
            return [result for track in tracks for result in track.so_far().results(count, clip.video.duration_s)]

    def discover(self, spec: Discover, job: Assignment) -> Prediction | None:
        """Gives None until the whole video is done."""
        stop_at = self._stop_at(job)
        clip = self._clip(spec.media, job)
        detector, follower = self._loaded(lambda: self._models.detector, job), self._follower(clip, spec.rate, job)
        steps = clip.discoveries.pop(spec, None) or discover(follower, detector, spec.queries)
        if (end := self._advance(steps, spec.media, job, lambda: time.monotonic() < stop_at)) is None:
            clip.discoveries[spec] = steps
            return None
        return as_prediction(end.value, model_version(detector.name, self._settings.segmenter))

    def _advance(
        self, steps: Iterator[None], media: Media, job: Assignment, has_time: Callable[[], bool]
    ) -> StopIteration | None:
        """Give how the steps ended, or None if time ran out. There is always one step, so triggers make progress."""

        def step() -> StopIteration | None:
            try:
                with job.suspecting(media.key):
                    next(steps)
            except StopIteration as end:
                return end
            return None

        # Waited for to the end: a step left running would change the legs under the next job.
        while (end := job.models.submit(step, Ticket(job.urgency)).result()) is None and has_time():
            job.check()
        return end

    def _make_room(self, legs: dict[Leg, int]) -> None:
        """An unfinished leg's state takes 7 MB. The least recently asked for lose theirs, and would start again."""
        self._unfinished = {leg: None for leg in self._unfinished if leg.state is not None and leg not in legs}
        for leg in list(self._unfinished)[: -limits.TRACKS]:
            leg.state = None
        self._unfinished |= dict.fromkeys(legs)

    def _stop_at(self, job: Assignment) -> float:
        return min(time.monotonic() + self._settings.video_deadline, job.deadline - _SPARE_S)

    def _follower(self, clip: _Clip, rate: float, job: Assignment) -> Follower:
        return Follower(
            self._loaded(lambda: self._models.tracker, job), clip.video, rate, self._settings.video_stride, self._count
        )

    def _loaded(self, model: Callable[[], Any], job: Assignment) -> Any:
        return job.wait(job.models.submit(model, Ticket(job.urgency), watched=False))

    def _clip(self, media: Media, job: Assignment) -> _Clip:
        known: _Clip | None = self._clips.cached(media.key)
        if known and known.fetched.is_fresh(media):
            return known

        def fetch(_: Ticket) -> _Clip:
            self._settings.cache_dir.mkdir(parents=True, exist_ok=True)
            # The file has no name, so it is gone when the clip is, even after a crash.
            file = tempfile.TemporaryFile(dir=self._settings.cache_dir)  # noqa: SIM115
            fetched = fetch_if_changed(self._downloader, media, file, limits.VIDEO_MB, known.fetched if known else None)
            if known and fetched is known.fetched:
                return known
            with job.suspecting(media.key):
                return _Clip(Video(file, described(media.url)), fetched)

        return self._clips.make(media.key, job, fetch)


@contextmanager
def _taking_a_turn(clip: _Clip, job: Assignment) -> Iterator[None]:
    """Whoever has the turn ends it early when another job waits. The editor has dropped that reply anyway."""
    clip.waiting.add(job.id)
    try:
        while not clip.following.acquire(timeout=0.25):
            job.check()
    finally:
        clip.waiting.discard(job.id)
    try:
        yield
    finally:
        clip.following.release()
