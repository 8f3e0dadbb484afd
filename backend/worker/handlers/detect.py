"""What a batch worker does for a task: detect its labels, and segment the boxes where the output is a mask."""

from dataclasses import dataclass, field
from functools import lru_cache, partial

from cachetools import LRUCache

from backend.jobs.requests import Found, Preannotate, Search, model_version
from backend.label_studio.editor.results import Canvas
from backend.label_studio.protocol import Prediction, Result, as_prediction
from backend.media.download import Downloader
from backend.media.images import decode_image
from backend.media.location import Media, described
from backend.worker.detection import CachingDetector, RecentDetections, find
from backend.worker.runtime.job import Assignment
from model_adapters.geometry.clicks import segment, zoom_window
from model_adapters.geometry.masks import PixelBox
from model_adapters.interfaces import Detector, Embedding, Logits, Prompt, Segmenter

_DETECTIONS_KEPT = 16


@dataclass(frozen=True)
class Preannotator:
    detector: Detector
    segmenter: Segmenter
    downloader: Downloader
    recent: RecentDetections = field(default_factory=lambda: LRUCache(_DETECTIONS_KEPT))

    @property
    def version(self) -> str:
        return model_version(self.detector.name, self.segmenter.name)

    def preannotate(self, spec: Preannotate, job: Assignment) -> Prediction:
        results: list[Result] = []
        for search in spec.searches:
            for media, item_index in search.images:
                data = self.downloader.image_file(media)
                results += job.compute(
                    partial(self._search, data, media, item_index, search, spec.threshold_scale, job)
                )
        return as_prediction(results, self.version)

    def _search(
        self,
        data: bytes,
        media: Media,
        item_index: int | None,
        search: Search,
        threshold_scale: float | None,
        job: Assignment,
    ) -> list[Result]:
        @lru_cache(maxsize=2)
        def embedding(window: PixelBox | None) -> Embedding:
            return self.segmenter.embed(image.crop(window) if window else image)

        def logits_for(window: PixelBox | None, prompt: Prompt) -> Logits:
            job.models.pause()
            return self.segmenter.decode(embedding(window), prompt)

        def results_of(one: Found) -> list[Result]:
            if one.target.shape == "rectangle" and not one.target.rotated:
                return canvas.box_results(one.box, one.target, one.score)
            return canvas.mask_results(segment(image.size, one.box, logits_for)[0], one.target, one.score)

        with job.suspecting(media.key):
            image = decode_image(data, described(media.url))
            canvas = Canvas(image.size, item_index)
            detector = self.detector if search.tile_px else CachingDetector(self.detector, data, self.recent)
            found = find(detector, image, search.queries, search.tile_px, threshold_scale)
            # Taken crop by crop, so that each is embedded once.
            found.sort(key=lambda one: zoom_window(image.size, one.box, logits_for) or ())
            return sorted((result for one in found for result in results_of(one)), key=lambda result: -result["score"])
