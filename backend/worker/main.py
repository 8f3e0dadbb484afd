"""A worker process: its lane's fixed table of job functions, served by the pool."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import msgspec
from PIL import Image

from backend.jobs.requests import Click, Discover, Follow, Preannotate, Warm
from backend.media.download import Downloader
from backend.pool.messages import Lane
from backend.pool.presence import ModelInfo
from backend.settings import Settings
from backend.wiring import label_studio_access, media_downloader
from backend.worker.embeddings import Embeddings
from backend.worker.handlers.click import Clicks
from backend.worker.handlers.detect import Preannotator
from backend.worker.handlers.video import Tracking
from backend.worker.models import Models
from backend.worker.runtime.job import Assignment
from backend.worker.runtime.job_runner import JobFunction
from backend.worker.runtime.process import Host
from model_adapters.interfaces import Point


def run_worker(settings: Settings, redis_url: str, lane: Lane, slot: str) -> NoReturn:
    host = Host(redis_url, slot, lane, settings.hang_timeout)
    downloader = media_downloader(settings, label_studio_access(settings))
    host.serve(partial(_LANES[lane], settings, host, Models(settings, host), downloader))


def _interactive(settings: Settings, host: Host, models: Models, downloader: Downloader) -> dict[str, JobFunction]:
    segmenter = models.segmenter
    # The first call of each kernel is slow, and no annotator should be the one to make it.
    segmenter.decode(segmenter.embed(Image.new("RGB", (64, 64))), (Point(0.5, 0.5),))
    clicks = Clicks(segmenter, Embeddings(segmenter, downloader, settings.cache_mb << 20, host.count), host.count)
    return {"click": _typed(clicks.click, Click), "warm": _typed(clicks.warm, Warm)}


def _batch(_: Settings, host: Host, models: Models, downloader: Downloader) -> dict[str, JobFunction]:
    preannotator = Preannotator(models.detector, models.segmenter, downloader)
    host.presence.version = preannotator.version
    host.presence.default_threshold = models.detector.default_threshold
    return {"preannotate": _typed(preannotator.preannotate, Preannotate)}


def _video(settings: Settings, host: Host, models: Models, downloader: Downloader) -> dict[str, JobFunction]:
    # A worker that holds no model yet still shows which device it will ask for.
    host.presence.models = [ModelInfo("tracker", settings.segmenter, str(settings.placement), "")]
    tracking = Tracking(settings, models, downloader, host.count)
    return {"follow": _typed(tracking.follow, Follow), "discover": _typed(tracking.discover, Discover)}


def _typed(function: Callable[[Any, Assignment], Any], spec: type) -> JobFunction:
    return lambda payload, job: function(msgspec.convert(payload, spec), job)


_LANES = {Lane.INTERACTIVE: _interactive, Lane.BATCH: _batch, Lane.VIDEO: _video}
