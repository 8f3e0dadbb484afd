"""What a video worker does. Each job works until its deadline, and the next one goes on from there."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import GEN_CLOSED, getgeneratorstate
from typing import IO, Any

from cachetools import LRUCache

from backend import limits
from backend.errors import MediaError
from backend.jobs.requests import Discover, Discovered, Follow, Regions
from backend.label_studio.editor.keyframes import Keyframe
from backend.label_studio.protocol import Result
from backend.media.download import Downloader
from backend.media.location import Media, described
from backend.media.video import Video
from backend.settings import Settings
from backend.threads import in_background
from backend.worker.detection import find
from backend.worker.media_cache import MediaCache
from backend.worker.models import Models
from backend.worker.runtime.job import Job, QueuedJob
from backend.worker.shared_cache import SharedCache
from backend.worker.video.discovery import discover
from backend.worker.video.following import Follower
from backend.worker.video.on_model_thread import on_model_thread, tracker_on_model_thread
from backend.worker.video.prompted import PromptedTrack, to_answer
from backend.worker.video.tracklets import Tracklet

log = logging.getLogger(__name__)

_VIDEOS_KEPT = 8
_TRACKLETS_KEPT = 4096
_DISCOVERIES_KEPT = 4  # Projects may share a video.
_SLOWER_THAN_AN_IMAGE = 20
_SPARE_S = 5  # For the step under way when the deadline passes, and the reply.


@dataclass
class _OpenVideo:
    """A video, and the work that has been done on it so far."""

    video: Video
    tracklets: LRUCache[tuple[Any, ...], Tracklet] = field(default_factory=lambda: LRUCache(_TRACKLETS_KEPT))
    discoveries: LRUCache[Discover, Generator[None, None, list[Result]]] = field(
        default_factory=lambda: LRUCache(_DISCOVERIES_KEPT)
    )
    following: threading.Lock = field(default_factory=threading.Lock)
    discovering: threading.Lock = field(default_factory=threading.Lock)
    latest_trigger: Job | None = None


class VideoHandlers:
    def __init__(
        self, settings: Settings, models: Models, downloader: Downloader, count: Callable[[str], None]
    ) -> None:
        self._settings, self._models, self._count = settings, models, count
        downloader = replace(downloader, timeout_s=downloader.timeout_s * _SLOWER_THAN_AN_IMAGE)
        self._videos = MediaCache(
            SharedCache(LRUCache(_VIDEOS_KEPT)), downloader, limits.VIDEO_MB, self._new_file, _read_video
        )
        self._unfinished: dict[Tracklet, None] = {}
        self._making_room = threading.Lock()

    def follow(self, request: Follow, job: QueuedJob) -> Regions:
        arrived_at, stop_at = time.monotonic(), self._stop_at(job)
        opened = self._open(request.media, job)
        video, follower = opened.video, self._follower(opened, request.rate, job)
        count = request.frames_count or video.count(request.rate)

        def tracklet_for(prompt: Keyframe, direction: int) -> Tracklet:
            key = (prompt.frame, prompt.box(video.size_wh), direction)
            new = Tracklet(*key, drawn_at=0 if prompt.was_answered else arrived_at)
            return opened.tracklets.setdefault((request.rate, *key), new)

        def has_time() -> bool:
            # When a later trigger comes for this video, this one answers with what it has.
            return time.monotonic() < stop_at and opened.latest_trigger is job

        opened.latest_trigger = job
        with job.holding(opened.following):
            tracks = [PromptedTrack(track, count, tracklet_for) for track in request.tracks]
            tracks = to_answer(tracks, may_mix_labels=request.may_mix_labels)
            ends: dict[Tracklet, int] = {}
            for track in tracks:
                for tracklet, end in track.ends.items():
                    ends[tracklet] = max(end, ends.get(tracklet, end))
            self._make_room(ends)
            reached_before = [tracklet.reached for tracklet in ends]
            try:
                _advance(follower.follow(ends), request.media, job, has_time)
            except MediaError as error:
                # The boxes before a damaged frame are sent. The error goes to the first trigger that gets no further.
                if reached_before == [tracklet.reached for tracklet in ends]:
                    raise
                log.warning("A track ends early. %s", error)
            return Regions([result for track in tracks for result in track.so_far().results(count, video.duration_s)])

    def discover(self, request: Discover, job: QueuedJob) -> Discovered:
        opened = self._open(request.media, job)
        detector, follower = self._models.detector(request.detector, job), self._follower(opened, request.rate, job)
        find_in = partial(find, on_model_thread(detector.detect, job), detector.default_threshold, request.search)
        stop_at = self._stop_at(job)
        with job.holding(opened.discovering):
            if request not in opened.discoveries:
                opened.discoveries[request] = discover(follower, find_in)
            steps = opened.discoveries[request]
            try:
                end = _advance(steps, request.media, job, lambda: time.monotonic() < stop_at)
            finally:
                if getgeneratorstate(steps) == GEN_CLOSED:
                    del opened.discoveries[request]
        return Discovered(True, end.value) if end else Discovered(False)

    def _make_room(self, wanted: dict[Tracklet, int]) -> None:
        """An unfinished tracklet's state takes 7 MB. Those least recently asked for lose it, and would start again."""
        with self._making_room:
            others = [one for one in self._unfinished if one.state is not None and one not in wanted]
            for tracklet in others[: -limits.TRACKS]:
                tracklet.state = None
            self._unfinished = dict.fromkeys([*others, *wanted])

    def _stop_at(self, job: QueuedJob) -> float:
        allowed_s = min(self._settings.video_deadline, job.timeout_s - _SPARE_S)
        return time.monotonic() - job.age_s() + allowed_s

    def _follower(self, opened: _OpenVideo, rate: float, job: Job) -> Follower:
        tracker, settings = tracker_on_model_thread(self._models.tracker(job), job), self._settings
        return Follower(tracker, opened.video, rate, settings.video_stride, settings.cache_dir, self._count)

    def _open(self, media: Media, job: Job) -> _OpenVideo:
        # A long download may take several triggers, so it is a job of its own that goes on when this one ends.
        download = Job(job.resources, job.urgency)
        return job.wait(in_background(lambda: self._videos.get(media, download))).value

    def _new_file(self) -> IO[bytes]:
        self._settings.cache_dir.mkdir(parents=True, exist_ok=True)
        # The file has no name, so it is gone when the video leaves the cache, or the worker crashes.
        return tempfile.TemporaryFile(dir=self._settings.cache_dir)


def _read_video(media: Media, file: IO[bytes], job: Job) -> _OpenVideo:
    with job.working_on(media.key):
        return _OpenVideo(job.decode(lambda: Video(file, described(media.url))))


def _advance(steps: Iterator[None], media: Media, job: Job, has_time: Callable[[], bool]) -> StopIteration | None:
    """Give how the steps ended, or None if time ran out. There is always one step, so every job makes progress."""
    while True:
        with job.working_on(media.key):
            try:
                next(steps)
            except StopIteration as end:
                return end
        if not has_time():
            return None
        job.check()
