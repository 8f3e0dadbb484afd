"""The values and interfaces that adapters share with their callers.

Coordinates are fractions of the image's width and height, from its top-left corner.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from model_adapters.runtime.devices import Placement

SAM_INPUT_PX = 1024
SAM_GRID_CELLS = 256

Pause = Callable[[], None]
"""Called every few milliseconds of a long computation. The caller may run other work inside it."""


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    positive: bool = True


@dataclass(frozen=True)
class Box:
    left: float
    top: float
    right: float
    bottom: float

    @property
    def xyxy(self) -> tuple[float, float, float, float]:
        return self.left, self.top, self.right, self.bottom

    def holds(self, point: Point) -> bool:
        return self.left <= point.x <= self.right and self.top <= point.y <= self.bottom


Prompt = Box | tuple[Point, ...]
"""One object: a box around it, or the clicks made on it so far, oldest first."""


@dataclass(frozen=True)
class Logits:
    """A mask as SAM 2 gives it: a 256x256 grid over the whole image, positive inside the object."""

    grid: NDArray[np.float32]
    score: float


@dataclass(frozen=True)
class Embedding:
    """An encoded image. Only the adapter that made it reads the tensors."""

    tensors: tuple[Any, ...]

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)


@dataclass(frozen=True)
class Detection:
    box: Box
    phrase: int
    """Index into the phrases that were asked for."""
    score: float


RunDetector = Callable[[Image, Sequence[str], float], list[Detection]]
"""A detector's `detect`, or a function that has it run."""


class Segmenter(Protocol):
    name: str
    placement: Placement

    def embed(self, image: Image) -> Embedding: ...

    def decode(self, embedding: Embedding, prompt: Prompt, previous: Logits | None = None) -> Logits:
        """Give the best of three masks for a lone point, and a single mask for anything else."""


class Detector(Protocol):
    name: str
    placement: Placement
    default_threshold: float

    def detect(self, image: Image, phrases: Sequence[str], threshold: float) -> list[Detection]:
        """Give every candidate box that reaches the threshold, each with its best phrase."""


class Tracker(Segmenter, Protocol):
    def start(self, frame: Embedding, box: Box) -> Any:
        """Give the state of a new track, which is of a fixed size and which only `step` reads."""

    def step(self, frame: Embedding, track: Any) -> Logits | None:
        """Follow the track into the next frame, in either direction of time. Gives None while the object is hidden."""

    def save(self, frame: Embedding, file: IO[bytes]) -> None: ...

    def restore(self, file: IO[bytes]) -> Embedding: ...
