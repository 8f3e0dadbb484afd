"""A worker's models, each loaded when first asked for and then announced."""

import logging
from functools import cached_property
from typing import TYPE_CHECKING

from backend.pool.messages import Lane
from backend.pool.presence import ModelInfo
from backend.settings import Settings
from backend.worker.runtime.environment import usable_cores, yield_to_clicks
from backend.worker.runtime.process import Host
from model_adapters.interfaces import Detector, Segmenter, Tracker
from model_adapters.runtime.devices import Placement

if TYPE_CHECKING:
    from model_adapters.loading import Loader

log = logging.getLogger(__name__)


class Models:
    """For the model thread only."""

    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host

    @cached_property
    def segmenter(self) -> Segmenter:
        settings = self._settings
        segmenter = self._loader.segmenter(settings.segmenter, settings.placement, settings.segmenter_config)
        self._announce("segmenter", segmenter, settings.placement)
        return segmenter

    @cached_property
    def detector(self) -> Detector:
        detector = self._loader.detector(self._settings.detector, self._settings.detector_placement)
        self._announce("detector", detector, self._settings.detector_placement)
        return detector

    @cached_property
    def tracker(self) -> Tracker:
        tracker = self._loader.tracker(self._settings.segmenter, self._settings.placement)
        self._announce("tracker", tracker, self._settings.placement)
        return tracker

    @cached_property
    def _loader(self) -> "Loader":
        # Late on purpose: the environment must be prepared first, and a video worker may never need torch at all.
        import torch

        from model_adapters.loading import Loader

        if self._host.presence.lane != Lane.INTERACTIVE:
            # Not before the imports: they hold the GIL, and starved of CPU time they would silence the heartbeat.
            yield_to_clicks()
        settings = self._settings
        torch.set_num_threads(settings.threads or min(torch.get_num_threads(), usable_cores()))
        return Loader(self._host.presence.slot, settings.cache_dir, settings.bf16_guard, self._host.models.pause)

    def _announce(self, role: str, model: Segmenter | Detector, asked: Placement) -> None:
        presence = self._host.presence
        presence.models = [
            *(one for one in presence.models if one.role != role),
            ModelInfo(role, model.name, str(asked), str(model.placement)),
        ]
        log.info("Loaded %s on %s.", model.name, model.placement)
