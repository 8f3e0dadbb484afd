"""Proposing thresholds, judged only on samples that they were not fitted on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backend.projects.evaluation.curves import Counts, Curve

MIN_EXAMPLES, MIN_SAMPLES = 10, 5
FOLDS = 5
_MIN_GAIN = 0.01
_Marks = NDArray[np.bool_]


@dataclass(frozen=True)
class Proposal:
    threshold: float | None
    """None if the label should keep what it has."""
    gain: float | None
    """Cross-validated F1 over that of the current threshold. None with too few examples."""


@dataclass(frozen=True)
class Comparison:
    """Cross-validated F1 over all labels' regions together."""

    current: float
    single: float
    single_threshold: float
    per_label: float


def propose(curve: Curve, current: float, among: _Marks) -> Proposal:
    examples = curve.truth_samples
    if len(examples) < MIN_EXAMPLES or len(set(examples)) < MIN_SAMPLES:
        return Proposal(None, None)
    held_out = sum(
        (curve.counts(_best([curve], among & ~fold, current), fold) for fold in _folds(among, examples)), Counts()
    )
    gain = held_out.f1 - curve.counts(current, among).f1
    return Proposal(_best([curve], among, current) if gain >= _MIN_GAIN else None, gain)


def compare(curves: Mapping[str, Curve], current: Mapping[str, float], sample_count: int) -> Comparison:
    """Cross-validate: score each fold with the thresholds that `propose` chooses from the other folds."""
    everything, typical = np.ones(sample_count, bool), float(np.median(list(current.values())))
    now = single = per_label = Counts()
    for fold in _folds(everything):
        shared = _best(curves.values(), ~fold, typical)
        for label, curve in curves.items():
            now += curve.counts(current[label], fold)
            single += curve.counts(shared, fold)
            per_label += curve.counts(propose(curve, current[label], ~fold).threshold or current[label], fold)
    return Comparison(now.f1, single.f1, _best(curves.values(), everything, typical), per_label.f1)


def _folds(among: _Marks, first: Collection[int] = ()) -> list[_Marks]:
    """Deal out the samples, those in `first` before the rest, so that every fold has its share of examples."""
    order = np.random.default_rng(0).permutation(np.flatnonzero(among))
    order = order[np.argsort(~np.isin(order, list(first)), kind="stable")]
    return [np.isin(np.arange(len(among)), order[fold::FOLDS]) for fold in range(FOLDS)]


def _best(curves: Collection[Curve], among: _Marks, otherwise: float) -> float:
    """The threshold with the best F1, midway between the last guess kept and the first one dropped."""
    scores = np.concatenate([curve.scores[among[curve.samples]] for curve in curves])
    hits = np.concatenate([curve.hits[among[curve.samples]] for curve in curves])
    if not hits.any():
        return otherwise
    order, truths = np.argsort(-scores), sum(among[curve.truth_samples].sum() for curve in curves)
    last = int((hits[order].cumsum() / (np.arange(1, len(order) + 1) + truths)).argmax())
    return max(float(np.floor(scores[order][last : last + 2].mean() * 1000) / 1000), 0.001)
