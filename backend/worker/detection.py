"""Finding a project's labels in a picture."""

from collections.abc import MutableMapping, Sequence
from hashlib import blake2b

from PIL.Image import Image

from backend.jobs.naming import NAMING_FLOOR
from backend.jobs.requests import Found
from backend.label_studio.config.targets import Query, Target
from model_adapters.geometry.suppression import one_box_per_object
from model_adapters.geometry.tiling import detect_tiled
from model_adapters.interfaces import Detection, Detector

RecentDetections = MutableMapping[tuple[bytes, tuple[str, ...], float], list[Detection]]


class CachingDetector:
    """The detector for one image file. Its pre-annotation and the naming of its clicks share one detection."""

    def __init__(self, detector: Detector, file: bytes, recent: RecentDetections) -> None:
        self.name, self.placement, self.default_threshold = (
            detector.name,
            detector.placement,
            detector.default_threshold,
        )
        self._detector, self._digest, self._recent = detector, blake2b(file).digest(), recent

    def detect(self, image: Image, phrases: Sequence[str], threshold: float) -> list[Detection]:
        floor = min(threshold, self.default_threshold * NAMING_FLOOR)
        key = (self._digest, tuple(phrases), floor)
        if (candidates := self._recent.get(key)) is None:
            candidates = self._recent[key] = self._detector.detect(image, phrases, floor)
        return [one for one in candidates if one.score >= threshold]


def find(
    detector: Detector,
    image: Image,
    queries: Sequence[Query],
    tile_px: int | None = None,
    threshold_scale: float | None = None,
) -> list[Found]:
    """One box for each object that reaches its label's threshold, the best first."""
    default = detector.default_threshold
    thresholds = [default if query.threshold is None else query.threshold for query in queries]
    if threshold_scale is not None:
        thresholds = [min(threshold, default * threshold_scale) for threshold in thresholds]
    phrases = [query.phrase for query in queries]
    if tile_px:
        candidates = detect_tiled(detector, image, phrases, min(thresholds), tile_px)
    else:
        candidates = detector.detect(image, phrases, min(thresholds))
    numbers: dict[Target, int] = {}
    labels = [numbers.setdefault(query.target, len(numbers)) for query in queries]
    kept = one_box_per_object([one for one in candidates if one.score >= thresholds[one.phrase]], labels)
    return [Found(one.box, queries[one.phrase].target, one.score) for one in kept]
