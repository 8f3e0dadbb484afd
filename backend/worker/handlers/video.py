"""A video worker's jobs. Each works until its deadline, and the next goes on from there."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from inspect import GEN_CLOSED, getgeneratorstate
from typing import Any

from cachetools import LRUCache

from backend import limits
from backend.errors import MediaError
from backend.jobs.requests import Discover, Follow, model_version
from backend.label_studio.editor.keyframes import Keyframe
from backend.label_studio.protocol import Prediction, Result, as_prediction
from backend.media.download import Downloader
from backend.media.location import Media, described
from backend.media.video import Video
from backend.settings import Settings
from backend.worker.media_cache import Fetched, fetch_if_changed
from backend.worker.models import Models
from backend.worker.runtime.job import Assignment
from backend.worker.runtime.model_thread import Ticket
from backend.worker.shared_cache import SharedWork
from backend.worker.video.discovery import discover
from backend.worker.video.following import Follower
from backend.worker.video.prompted import PromptedTrack, to_answer
from backend.worker.video.tracklets import Tracklet

log = logging.getLogger(__name__)

_VIDEOS_KEPT = 8
_TRACKLETS_KEPT = 4096
_DISCOVERIES_KEPT = 4  # Projects may share a video.
_SLOWER_THAN_AN_IMAGE = 20
_SPARE_S = 5  # For the step under way when the deadline passes, and the reply.


@dataclass
class _Clip:
    video: Video
    fetched: Fetched
    tracklets: LRUCache[tuple[Any, ...], Tracklet] = field(default_factory=lambda: LRUCache(_TRACKLETS_KEPT))
    discoveries: LRUCache[Discover, Generator[None, None, list[Result]]] = field(
        default_factory=lambda: LRUCache(_DISCOVERIES_KEPT)
    )
    following: threading.Lock = field(default_factory=threading.Lock)
    latest_job: str = ""


class Tracking:
    def __init__(
        self, settings: Settings, models: Models, downloader: Downloader, count: Callable[[str], None]
    ) -> None:
        self._settings, self._models, self._count = settings, models, count
        self._downloader = replace(downloader, timeout_s=downloader.timeout_s * _SLOWER_THAN_AN_IMAGE)
        self._clips = SharedWork(_VIDEOS_KEPT, lambda _: 1)
        self._unfinished: dict[Tracklet, None] = {}

    def follow(self, spec: Follow, job: Assignment) -> list[Result]:
        arrived_at, stop_at = time.monotonic(), self._stop_at(job)
        clip = self._clip(spec.media, job)
        follower, count = self._follower(clip, spec.rate, job), spec.frames_count or clip.video.count(spec.rate)

        def tracklet_for(prompt: Keyframe, direction: int) -> Tracklet:
            key = (prompt.frame, prompt.box(clip.video.size_wh), direction)
            return clip.tracklets.setdefault(
                (spec.rate, *key), Tracklet(*key, 0 if prompt.was_answered else arrived_at)
            )

        with _taking_a_turn(clip, job):
            tracks = [PromptedTrack(track, count, tracklet_for) for track in spec.tracks]
            tracks = to_answer(tracks, may_mix_labels=spec.may_mix_labels)
            ends: dict[Tracklet, int] = {}
            for tracklet, end in (item for track in tracks for item in track.ends.items()):
                ends[tracklet] = max(end, ends.get(tracklet, end))
            job.compute(lambda: self._make_room(ends))
            steps, before = follower.follow(ends), [tracklet.reached for tracklet in ends]
            try:
                self._advance(steps, spec.media, job, lambda: time.monotonic() < stop_at and clip.latest_job == job.id)
            except MediaError as error:
                # The boxes before a damaged frame are sent. The trigger that gets no further has the error.
                if before == [tracklet.reached for tracklet in ends]:
                    raise
                log.warning("A track ends early. %s", error)
            return [result for track in tracks for result in track.so_far().results(count, clip.video.duration_s)]

    def discover(self, spec: Discover, job: Assignment) -> Prediction | None:
        """Gives None until the whole video is done."""
        stop_at = self._stop_at(job)
        clip = self._clip(spec.media, job)
        detector, follower = self._loaded(lambda: self._models.detector, job), self._follower(clip, spec.rate, job)
        steps = clip.discoveries.setdefault(spec, discover(follower, detector, spec.queries, spec.tile_px))
        try:
            end = self._advance(steps, spec.media, job, lambda: time.monotonic() < stop_at)
        finally:
            if getgeneratorstate(steps) == GEN_CLOSED:
                del clip.discoveries[spec]
        return as_prediction(end.value, model_version(detector.name, self._settings.segmenter)) if end else None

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

        # Waited for to the end: a step left running would change the tracklets under the next job.
        while (end := job.models.submit(step, Ticket(job.urgency)).result()) is None and has_time():
            job.check()
        return end

    def _make_room(self, tracklets: dict[Tracklet, int]) -> None:
        """An unfinished tracklet's state takes 7 MB. The least recently asked for lose theirs, and would start again."""
        self._unfinished = {
            tracklet: None for tracklet in self._unfinished if tracklet.state is not None and tracklet not in tracklets
        }
        for tracklet in list(self._unfinished)[: -limits.TRACKS]:
            tracklet.state = None
        self._unfinished |= dict.fromkeys(tracklets)

    def _stop_at(self, job: Assignment) -> float:
        return min(time.monotonic() + self._settings.video_deadline, job.deadline - _SPARE_S)

    def _follower(self, clip: _Clip, rate: float, job: Assignment) -> Follower:
        tracker = self._loaded(lambda: self._models.tracker, job)
        return Follower(tracker, clip.video, rate, self._settings.video_stride, self._settings.cache_dir, self._count)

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
    """Every job but the video's latest ends after one more step, and answers with what there is."""
    clip.latest_job = job.id
    while not clip.following.acquire(timeout=0.25):
        job.check()
    try:
        yield
    finally:
        clip.following.release()
