"""Checking a model on MPS or in half precision against the CPU in fp32, before it serves."""

import logging
from collections.abc import Callable
from hashlib import blake2b
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from model_adapters.geometry.masks import mask_iou
from model_adapters.interfaces import Box, Detector, Point, Segmenter, Tracker
from model_adapters.runtime.devices import REFERENCE, Placement

log = logging.getLogger(__name__)

MIN_AGREEMENT = 0.95
Answer = NDArray[np.bool_]


class _Model(Protocol):
    name: str
    placement: Placement


Model = TypeVar("Model", bound=_Model)


def ask_segmenter(segmenter: Segmenter) -> Answer:
    return segmenter.decode(segmenter.embed(_scene()), (Point(0.35, 0.55),)).grid > 0


def ask_tracker(tracker: Tracker) -> Answer:
    frame = tracker.embed(_scene())
    logits = tracker.step(frame, tracker.start(frame, Box(0.16, 0.3, 0.54, 0.8)))
    return logits.grid > 0 if logits else np.zeros((256, 256), bool)


def ask_detector(detector: Detector) -> Answer:
    area = np.zeros((256, 256), bool)
    if found := detector.detect(_scene(), ["red ball"], 0.0):  # Scores that are not numbers reach no threshold.
        left, top, right, bottom = (np.clip(max(found, key=lambda one: one.score).box.xyxy, 0, 1) * 256).astype(int)
        area[top:bottom, left:right] = True
    return area


def checked(
    load: Callable[[Placement], Model],
    ask: Callable[[Model], Answer],
    placement: Placement,
    verdicts: Path,
    identity: str,
) -> Model:
    """Load at the placement, stepping down to fp32 and then to the CPU while the answer differs from the reference."""
    expected: Answer | None = None
    while placement.kind == "mps" or placement.precision != "fp32":
        key = f"{identity} {ask.__name__} {placement} {torch.__version__}"
        verdict = verdicts / blake2b(key.encode(), digest_size=16).hexdigest()
        if verdict.with_suffix(".agrees").exists():
            break
        reason = "disagreed with the CPU in fp32 in an earlier check"
        if not verdict.with_suffix(".differs").exists():
            expected = ask(load(REFERENCE)) if expected is None else expected
            try:
                model = load(placement)
                agreement = mask_iou(ask(model), expected)
            except (RuntimeError, TypeError) as error:  # How torch reports an operator or a type that a device lacks.
                reason = f"failed ({str(error).splitlines()[0]})"
            else:
                verdicts.mkdir(parents=True, exist_ok=True)
                verdict.with_suffix(".agrees" if agreement >= MIN_AGREEMENT else ".differs").write_text(key, "utf-8")
                if agreement >= MIN_AGREEMENT:
                    return model
                reason = f"disagrees with the CPU in fp32 (IoU {agreement:.2f})"
        lower = REFERENCE if placement.precision == "fp32" else Placement(placement.device)
        log.warning("%s on %s %s. Stepping down to %s.", identity, placement, reason, lower)
        placement = lower
    return load(placement)


def _scene() -> Image.Image:
    """A red ball and a blue block on a shaded floor."""
    scene = Image.linear_gradient("L").resize((640, 480)).point(lambda grey: 235 - grey // 3).convert("RGB")
    draw = ImageDraw.Draw(scene)
    draw.ellipse((104, 144, 344, 384), fill=(205, 30, 35))
    draw.rectangle((430, 220, 570, 380), fill=(40, 70, 190))
    return scene
