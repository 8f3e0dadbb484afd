"""Loading models by name, each through the one device rule and the self-check."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.utils.tqdm import enable_progress_bars
from transformers import AutoConfig, AutoModelForZeroShotObjectDetection, AutoProcessor

from model_adapters.errors import HubRefusedError, ModelError
from model_adapters.grounding_dino.detector import GroundingDino
from model_adapters.hub import locate
from model_adapters.interfaces import Detector, Pause, Segmenter, Tracker
from model_adapters.names import DEFAULT_DETECTOR, FALLBACK_DETECTOR, is_checkpoint, weight_files
from model_adapters.owlvit.detector import OwlVit
from model_adapters.runtime.devices import Placement, resolve
from model_adapters.runtime.precision import guard_is_on
from model_adapters.runtime.self_check import Answer, Model, ask_detector, ask_segmenter, ask_tracker, checked
from model_adapters.sam2 import checkpoint_segmenter, hub_segmenter
from model_adapters.sam2.tracker import Sam2Tracker, read_sam2_video

log = logging.getLogger(__name__)

DETECTORS: dict[str, Callable[..., Detector]] = {"grounding-dino": GroundingDino, "owlvit": OwlVit}
"""Adapters by the `model_type` in a model's config.json."""


@dataclass(frozen=True)
class Loader:
    worker: str
    cache_dir: Path
    bf16_guard: bool | None = None
    pause: Pause | None = None
    _resolved: dict[Placement, Placement] = field(default_factory=dict)
    """So that two models on one absent device make one warning."""

    def __post_init__(self) -> None:
        transformers.logging.set_verbosity_error()
        # Of the progress bars, only those of downloads say anything.
        transformers.logging.disable_progress_bar()
        enable_progress_bars()

    def download(self, name: str) -> None:
        """Fetch the model's files, if they are not here yet. Unlike loading, this may run on any thread."""
        if not is_checkpoint(name):
            locate(name)

    def segmenter(self, name: str, asked: Placement, config: str = "") -> Segmenter:
        return self._placed(name, lambda at: self.unchecked_segmenter(name, at, config), ask_segmenter, asked)

    def unchecked_segmenter(self, name: str, placement: Placement, config: str = "") -> Segmenter:
        guarded = guard_is_on(placement, self.bf16_guard)
        if is_checkpoint(name):
            islands = checkpoint_segmenter.ISLANDS if guarded else ()
            return checkpoint_segmenter.CheckpointSegmenter(
                Path(name).expanduser(), config, placement, islands, self.pause
            )
        model = _read(name, "a SAM 2 model", hub_segmenter.read_sam2)
        return hub_segmenter.HubSegmenter(name, model, placement, hub_segmenter.ISLANDS if guarded else (), self.pause)

    def tracker(self, name: str, asked: Placement) -> Tracker:
        if is_checkpoint(name):
            raise ModelError(
                "Video needs SAM 2 in the hub's layout, not a .pt checkpoint. "
                "Give the video worker another --segmenter."
            )

        def load(placement: Placement) -> Tracker:
            model = _read(name, "a SAM 2 video model", read_sam2_video)
            islands = hub_segmenter.ISLANDS if guard_is_on(placement, self.bf16_guard) else ()
            return Sam2Tracker(name, model, placement, islands, self.pause)

        return self._placed(name, load, ask_tracker, asked)

    def detector(self, name: str | None, asked: Placement) -> Detector:
        """Load the named detector. Only the default, asked for as None, may fall back to another."""
        chosen = name or self.default_detector()

        def read(folder: Path, placement: Placement) -> Detector:
            if (kind := AutoConfig.from_pretrained(folder).model_type) not in DETECTORS:
                raise ModelError(f"{chosen} is a {kind} model. A detector must be one of: {', '.join(DETECTORS)}.")
            model = AutoModelForZeroShotObjectDetection.from_pretrained(
                folder, dtype=torch.float32, use_safetensors=True
            )
            return DETECTORS[kind](chosen, model, AutoProcessor.from_pretrained(folder), placement, self.pause)

        return self._placed(
            chosen, lambda at: _read(chosen, "a detector", lambda folder: read(folder, at)), ask_detector, asked
        )

    def _placed(
        self, name: str, load: Callable[[Placement], Model], ask: Callable[[Model], Answer], asked: Placement
    ) -> Model:
        if asked not in self._resolved:
            self._resolved[asked] = resolve(torch, asked, self.worker)
        placement = self._resolved[asked]
        notes = [f"saved at {file.stat().st_mtime:.0f}" for file in weight_files(name)]
        notes += ["with the bf16 guard"] if guard_is_on(placement, self.bf16_guard) else []
        return checked(load, ask, placement, self.cache_dir / "verdicts", " ".join([name, *notes]))

    def default_detector(self) -> str:
        """Download the default detector and give its name, or give the fallback's if the hub refuses."""
        refusal = self.cache_dir / "default-detector-refused"
        try:
            locate(DEFAULT_DETECTOR)
        except ModelError as error:
            # When offline, keep the fallback detector if the hub refused the default last time.
            if not isinstance(error, HubRefusedError) and not refusal.exists():
                raise
            refusal.parent.mkdir(parents=True, exist_ok=True)
            refusal.touch()
            log.warning(
                "The hub refused %s, the default detector. Using %s instead.", DEFAULT_DETECTOR, FALLBACK_DETECTOR
            )
            return FALLBACK_DETECTOR
        return DEFAULT_DETECTOR


def _read(name: str, what: str, read: Callable[[Path], Any]) -> Any:
    folder = locate(name)
    try:
        return read(folder)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"{name} cannot be read as {what}. It needs config.json, the processor's files and weights as "
            f".safetensors. transformers said: {str(error).splitlines()[0]}"
        ) from error
