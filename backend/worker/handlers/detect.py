"""What a batch worker does: run the detection pipeline on a task's images, and outline what it finds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from hashlib import blake2b

import msgspec
from cachetools import LRUCache, TTLCache
from PIL.Image import Image

from backend.errors import ChangedError
from backend.jobs.naming import NAMING_FLOOR, NAMING_WAIT_S
from backend.jobs.requests import Candidates, Detect, FindCandidates, Found, Prepare, Regions, Search
from backend.label_studio.editor.results import Canvas
from backend.label_studio.protocol import Result
from backend.media.download import Downloader
from backend.media.images import decode_image
from backend.media.location import Media, described
from backend.threads import in_background
from backend.worker.detection import find
from backend.worker.embeddings import embed
from backend.worker.models import Models
from backend.worker.runtime.job import Job
from backend.worker.runtime.process import WorkerProcess
from backend.worker.shared_cache import SharedCache
from model_adapters.geometry.clicks import segment, zoom_window
from model_adapters.geometry.masks import PixelBox
from model_adapters.interfaces import Detection, Detector, Embedding, Logits, Prompt, Segmenter
from model_adapters.names import ModelName

_PREPARED_KEPT, _PREPARED_FOR_S = 64, 600
_CANDIDATES_KEPT, _CANDIDATES_FOR_S = 128, 1800
_DETECTIONS_KEPT = 16
_CANDIDATES_PER_CLICK = 32


class DetectHandlers:
    def __init__(
        self,
        models: Models,
        segmenter: Segmenter,
        segmenter_name: ModelName,
        downloader: Downloader,
        process: WorkerProcess,
    ) -> None:
        self._models, self._segmenter, self._segmenter_name = models, segmenter, segmenter_name
        self._downloader, self._process = downloader, process
        self._under_way = SharedCache()
        self._prepared = SharedCache(TTLCache(_PREPARED_KEPT, _PREPARED_FOR_S))
        self._candidates = SharedCache(TTLCache(_CANDIDATES_KEPT, _CANDIDATES_FOR_S))
        self._detections = SharedCache(LRUCache(_DETECTIONS_KEPT))

    def detect(self, request: Detect, job: Job) -> Regions:
        key = _key_of(request)
        return self._prepared.pop(key) or self._under_way.get(key, job, lambda shared: self._detect(request, shared))

    def prepare(self, request: Prepare, job: Job) -> None:
        key = _key_of(request.detect)
        if not self._prepared.cached(key):
            self._prepared.put(key, self.detect(request.detect, job))

    def find_candidates(self, request: FindCandidates, job: Job) -> Candidates:
        key, click = _key_of(request.models, request.media.key, request.search), request.click

        def search(shared: Job) -> list[Found]:
            detector = self._models.detector(request.models.detector, shared)
            with self._opened(request.media, shared) as (image, digest):
                return self._find(detector, request.search, image, digest, shared)

        if click is None:
            self._candidates.get(key, job, search)
            return Candidates([])
        if (found := self._candidates.cached(key)) is None:
            # Later clicks want the result even if this one cannot wait for it, so the search is a job of its own.
            searching = in_background(lambda: self._candidates.get(key, Job(job.resources, job.urgency), search))
            try:
                found = job.wait(searching, max(NAMING_WAIT_S - self._candidates.age_s(key), 0))
            except TimeoutError:
                found = []
        around = [one for one in found if one.box.holds(click)]
        return Candidates(around[:_CANDIDATES_PER_CLICK])

    def _detect(self, request: Detect, job: Job) -> Regions:
        if request.models.segmenter != self._segmenter_name:
            raise ChangedError(
                f"The workers changed from {request.models.segmenter} to {self._segmenter_name}. Try again."
            )
        detector = self._models.detector(request.models.detector, job)
        results: list[Result] = []
        for one in request.searches:
            for media, item_index in one.images:
                with self._opened(media, job) as (image, digest):
                    found = self._find(detector, one.search, image, digest, job)
                    results += self._outline(found, image, Canvas(image.size, item_index), job)
        return Regions(results)

    @contextmanager
    def _opened(self, media: Media, job: Job) -> Iterator[tuple[Image, bytes]]:
        """The decoded image, and a digest of its file."""

        def download(shared: Job) -> bytes:
            with self._process.downloading():
                return self._downloader.image_file(media, shared)

        data = self._under_way.get(media.key, job, download)
        with job.working_on(media.key):
            yield job.decode(lambda: decode_image(data, described(media.url))), blake2b(data).digest()

    def _find(self, detector: Detector, search: Search, image: Image, digest: bytes, job: Job) -> list[Found]:
        def run_detector(view: Image, phrases: Sequence[str], threshold: float) -> list[Detection]:
            if view is not image:  # A tile.
                return job.compute(lambda: detector.detect(view, phrases, threshold))
            # With a threshold this low, one detection serves both the pre-annotation and the naming of clicks.
            floor = min(threshold, detector.default_threshold * NAMING_FLOOR)
            detections = self._detections.get(
                (detector.name, digest, tuple(phrases), floor),
                job,
                lambda shared: shared.compute(lambda: detector.detect(image, phrases, floor)),
            )
            return [one for one in detections if one.score >= threshold]

        return find(run_detector, detector.default_threshold, search, image)

    def _outline(self, found: list[Found], image: Image, canvas: Canvas, job: Job) -> list[Result]:
        """The surest first. The segmenter runs only for outputs that are not upright boxes."""

        @lru_cache(maxsize=2)
        def embedding_of(window: PixelBox | None) -> Embedding:
            return embed(self._segmenter, image, window, job)

        def logits_for(window: PixelBox | None, prompt: Prompt) -> Logits:
            embedding = embedding_of(window)
            return job.compute(lambda: self._segmenter.decode(embedding, prompt))

        results = []
        # Taken crop by crop, so that each crop is embedded once.
        for one in sorted(found, key=lambda one: zoom_window(image.size, one.box, logits_for) or ()):
            if one.target.shape == "rectangle" and not one.target.rotated:
                results += canvas.box_results(one.box, one.target, one.score)
            else:
                mask, _ = segment(image.size, one.box, logits_for)
                results += canvas.mask_results(mask, one.target, one.score)
        return sorted(results, key=lambda result: -result["score"])


def _key_of(*parts: object) -> bytes:
    """Short, because a request may hold a whole image as a data URI."""
    return blake2b(msgspec.json.encode(parts)).digest()
