"""Stand-in models that cost nothing, for measuring the memory of bulk runs of many thousand tasks."""

from types import SimpleNamespace


def install():
    from backend.worker.models import Models
    from model_adapters.interfaces import Box, Detection

    found = [Detection(Box(0.1, 0.1, 0.5, 0.5), 0, 0.9)]
    Models.detector = SimpleNamespace(name="light", placement=None, default_threshold=0.5, detect=lambda *_: found)
    Models.segmenter = SimpleNamespace(name="light", embed=lambda *_: None, decode=lambda *_: None)
