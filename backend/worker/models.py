"""A worker's models, each loaded when it is first asked for and then announced."""

import logging
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from cachetools import LRUCache

from backend.errors import ChangedError
from backend.pool.local import private_folder
from backend.pool.presence import ModelInfo
from backend.settings import Settings
from backend.threads import in_background
from backend.worker.runtime.cpu_sharing import CpuSharing
from backend.worker.runtime.environment import usable_cores
from backend.worker.runtime.job import Job
from backend.worker.runtime.model_thread import Work
from backend.worker.runtime.process import WorkerProcess
from model_adapters.interfaces import Detector, Segmenter, Tracker
from model_adapters.names import ModelName
from model_adapters.runtime.devices import Placement

if TYPE_CHECKING:
    from model_adapters.loading import Loader

log = logging.getLogger(__name__)

Model = TypeVar("Model", Segmenter, Detector, Tracker)

_MODELS_KEPT = 3


class Models:
    """Safe to share between threads. The model thread goes on with other work while weights are downloaded."""

    def __init__(self, settings: Settings, process: WorkerProcess) -> None:
        self._settings, self._process = settings, process
        self._loads: LRUCache[Hashable, Future[Any]] = LRUCache(_MODELS_KEPT)
        self._lock = threading.Lock()

    def segmenter(self, job: Job) -> Segmenter:
        name, asked, config = self._settings.segmenter, self._settings.placement, self._settings.segmenter_config

        def load() -> Segmenter:
            return self._load("segmenter", name, asked, job, lambda: self._loader.segmenter(name, asked, config))

        return self._once("segmenter", job, load)

    def tracker(self, job: Job) -> Tracker:
        name, asked = self._settings.segmenter, self._settings.placement

        def load() -> Tracker:
            return self._load("tracker", name, asked, job, lambda: self._loader.tracker(name, asked))

        return self._once("tracker", job, load)

    def own_detector_name(self) -> ModelName:
        return ModelName.of(self._settings.detector or self._loader.default_detector())

    def detector(self, wanted: ModelName, job: Job) -> Detector:
        """The detector that a job names, which need not be the one that this worker started with."""
        asked = self._settings.detector_placement

        def load() -> Detector:
            # Another machine may keep the same weights under another path.
            names = filter(None, (self._settings.detector, wanted.name))
            if (name := next((name for name in names if ModelName.of(name) == wanted), None)) is None:
                raise ChangedError(
                    f"The {self._process.lane} worker does not have the detector {wanted} that the job was planned "
                    "for. Give every worker the same --detector, and try again."
                )
            return self._load("detector", name, asked, job, lambda: self._loader.detector(name, asked))

        return self._once(wanted, job, load)

    def _once(self, key: Hashable, job: Job, load: Callable[[], Model]) -> Model:
        """The load goes on if the job is cancelled, since the next job will want the same model."""
        with self._lock:
            future = self._loads.get(key)
            if future is None or (future.done() and future.exception()):
                future = self._loads[key] = in_background(load)
        return job.wait(future)

    def _load(self, role: str, name: str, asked: Placement, job: Job, read: Callable[[], Model]) -> Model:
        self._loader.download(name)
        # On the model thread, because MPS does not allow two threads to use the device at once.
        model_thread = self._process.resources.model_thread
        model: Model = model_thread.submit(Work(read, lambda: job.urgency, can_restart=False, pauses=False)).result()
        if model.placement.kind == "cpu" and not model_thread.cpu_sharing and self._uses_much_of_the_machine():
            model_thread.cpu_sharing = CpuSharing(private_folder() / "cores", self._process.lane)
        presence = self._process.presence
        others: list[ModelInfo] = [one for one in presence.models if (one.role, one.name) != (role, name)]
        presence.models = [*others, ModelInfo(role, name, str(asked), str(model.placement))]
        log.info("Loaded %s on %s.", name, model.placement)
        return model

    def _uses_much_of_the_machine(self) -> bool:
        """A worker with a few threads on a large machine need not make others wait, nor wait for them."""
        threads = self._settings.threads
        return threads is None or threads * 4 >= usable_cores()

    @cached_property
    def _loader(self) -> "Loader":
        # Late on purpose: the environment must be prepared first, and a video worker may never need torch at all.
        import torch

        from model_adapters.loading import Loader

        settings, pause = self._settings, self._process.resources.model_thread.pause
        torch.set_num_threads(settings.threads or min(torch.get_num_threads(), usable_cores()))
        return Loader(self._process.presence.slot, settings.cache_dir, settings.bf16_guard, pause)
