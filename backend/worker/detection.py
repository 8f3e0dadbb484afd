"""The detection pipeline: a detector, a search and an image give one box for each object.

Pre-annotation, typed text, the naming of clicks, video discovery, `evaluate` and `predict` all run `find`.
"""

from PIL.Image import Image

from backend.jobs.requests import Found, Search
from backend.label_studio.config.targets import Target
from model_adapters.geometry.suppression import one_box_per_object
from model_adapters.geometry.tiling import detect_tiled
from model_adapters.interfaces import RunDetector


def find(run_detector: RunDetector, default_threshold: float, search: Search, image: Image) -> list[Found]:
    """The objects that reach their label's threshold, the surest first."""
    # Sorted, because the order of a config's labels is layout, and must not change what is found.
    queries = sorted(search.queries, key=lambda query: query.phrase)
    phrases = [query.phrase for query in queries]
    thresholds = [default_threshold if query.threshold is None else query.threshold for query in queries]
    if search.threshold_scale is not None:
        thresholds = [min(threshold, default_threshold * search.threshold_scale) for threshold in thresholds]
    if search.tile_px:
        candidates = detect_tiled(run_detector, image, phrases, min(thresholds), search.tile_px)
    else:
        candidates = run_detector(image, phrases, min(thresholds))
    label_numbers: dict[Target, int] = {}
    labels = [label_numbers.setdefault(query.target, len(label_numbers)) for query in queries]
    kept = one_box_per_object([one for one in candidates if one.score >= thresholds[one.phrase]], labels)
    return [Found(one.box, queries[one.phrase].target, one.score) for one in kept]
