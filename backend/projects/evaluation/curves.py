"""One label's precision and recall at every threshold."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from backend.projects.evaluation.matching import Guess, Scored

_RECALL_STEPS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Counts:
    hits: int = 0
    guesses: int = 0
    truths: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.hits + other.hits, self.guesses + other.guesses, self.truths + other.truths)

    @property
    def precision(self) -> float | None:
        return self.hits / self.guesses if self.guesses else None

    @property
    def recall(self) -> float | None:
        return self.hits / self.truths if self.truths else None

    @property
    def f1(self) -> float:
        return 2 * self.hits / max(self.guesses + self.truths, 1)


class Curve:
    """Guesses are in order of falling score. Each guess and each truth knows the number of its sample."""

    def __init__(self, guesses: Sequence[tuple[int, Guess]], truth_samples: Sequence[int]) -> None:
        ranked = sorted(guesses, key=lambda pair: -pair[1].region.score)
        self._guesses = [guess for _, guess in ranked]
        counted = [(sample, guess) for sample, guess in ranked if not guess.ignored[0]]
        self.scores = np.array([guess.region.score for _, guess in counted])
        self.hits = np.array([guess.hits[0] for _, guess in counted], bool)
        self.samples = np.array([sample for sample, _ in counted], int)
        self.truth_samples = np.array(truth_samples, int)

    def counts(self, threshold: float, among: NDArray[np.bool_] | None = None) -> Counts:
        """At box IoU 0.5, on the samples that `among` marks."""
        kept = self.scores >= threshold
        if among is None:
            return Counts(int(self.hits[kept].sum()), int(kept.sum()), len(self.truth_samples))
        kept &= among[self.samples]
        return Counts(int(self.hits[kept].sum()), int(kept.sum()), int(among[self.truth_samples].sum()))

    def points(self, iou_index: int = 0) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Recall and precision after each guess."""
        hits = np.cumsum([guess.hits[iou_index] for guess in self._guesses if not guess.ignored[iou_index]])
        return hits / max(len(self.truth_samples), 1), hits / np.arange(1, len(hits) + 1)

    def average_precision(self) -> float | None:
        """COCO's, over box IoU 0.5 to 0.95. It is summed here so that no sample's matches need to be kept whole."""
        if not len(self.truth_samples):
            return None
        areas = []
        for recall, precision in map(self.points, range(10)):
            envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
            areas.append(envelope[np.searchsorted(recall, _RECALL_STEPS)].mean())
        return fmean(areas)

    def mask_iou(self, threshold: float) -> float | None:
        overlaps = [one.mask_iou for one in self._guesses if one.mask_iou is not None and one.region.score >= threshold]
        return fmean(overlaps) if overlaps else None


def curves_by_label(scored: Sequence[Scored], labels: Sequence[str]) -> dict[str, Curve]:
    guesses, truths = defaultdict(list), defaultdict(list)
    for number, sample in enumerate(scored):
        for guess in sample.guesses:
            guesses[guess.region.label].append((number, guess))
        for truth in sample.truths:
            truths[truth.label].append(number)
    return {label: Curve(guesses[label], truths[label]) for label in labels}
