"""Starting a worker: the models and the table of handlers that each lane has."""

from typing import NoReturn

from PIL import Image

from backend.jobs.requests import Click, Detect, Discover, Embed, FindCandidates, Follow, Prepare
from backend.media.download import Downloader
from backend.pool.messages import Lane, Urgency
from backend.pool.presence import ModelInfo
from backend.settings import Settings
from backend.wiring import label_studio_access, media_downloader
from backend.worker.embeddings import EmbeddingCache
from backend.worker.handlers.click import ClickHandlers
from backend.worker.handlers.detect import DetectHandlers
from backend.worker.handlers.video import VideoHandlers
from backend.worker.models import Models
from backend.worker.runtime.job import Job
from backend.worker.runtime.job_runner import Handlers
from backend.worker.runtime.process import WorkerProcess
from model_adapters.interfaces import Point
from model_adapters.names import ModelName, ModelPair


def run_worker(settings: Settings, redis_url: str, lane: Lane, slot: str) -> NoReturn:
    process = WorkerProcess(redis_url, slot, lane, settings.hang_timeout)
    models, downloader = Models(settings, process), media_downloader(settings, label_studio_access(settings))
    start_lane = {Lane.INTERACTIVE: _interactive, Lane.BATCH: _batch, Lane.VIDEO: _video}[lane]
    process.serve(lambda: start_lane(settings, process, models, downloader))


def _interactive(settings: Settings, process: WorkerProcess, models: Models, downloader: Downloader) -> Handlers:
    start_up = Job(process.resources, Urgency.NOW)
    segmenter = models.segmenter(start_up)
    # The first call of each kernel is slow, and no annotator should be the one to make it.
    start_up.compute(lambda: segmenter.decode(segmenter.embed(Image.new("RGB", (64, 64))), (Point(0.5, 0.5),)))
    embeddings = EmbeddingCache(segmenter, downloader, settings.cache_mb << 20, process.count)
    handlers = ClickHandlers(segmenter, embeddings, process.count)
    return {Click: handlers.click, Embed: handlers.embed}


def _batch(settings: Settings, process: WorkerProcess, models: Models, downloader: Downloader) -> Handlers:
    start_up = Job(process.resources, Urgency.NOW)
    own = ModelPair(models.own_detector_name(), ModelName.of(settings.segmenter))
    process.presence.default_threshold = models.detector(own.detector, start_up).default_threshold
    handlers = DetectHandlers(models, models.segmenter(start_up), own.segmenter, downloader, process)
    process.presence.own_models = own
    return {Detect: handlers.detect, Prepare: handlers.prepare, FindCandidates: handlers.find_candidates}


def _video(settings: Settings, process: WorkerProcess, models: Models, downloader: Downloader) -> Handlers:
    # A worker that holds no model yet still shows which device it will ask for.
    process.presence.models = [ModelInfo("tracker", settings.segmenter, str(settings.placement), "")]
    handlers = VideoHandlers(settings, models, downloader, process.count)
    return {Follow: handlers.follow, Discover: handlers.discover}
