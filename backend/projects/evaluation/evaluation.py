"""Running the models on labelled samples."""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from backend.errors import ChangedError, InputError, UnavailableError
from backend.jobs.planning import Planner
from backend.jobs.requests import Regions
from backend.jobs.streaming import TASK_TIMEOUT_S, stream
from backend.label_studio.config.parsing import Config, folded
from backend.label_studio.config.targets import Outputs
from backend.label_studio.editor.regions import read_regions
from backend.pool.client import Pool
from backend.pool.messages import Urgency
from backend.projects.evaluation.curves import Curve, curves_by_label
from backend.projects.evaluation.matching import Scored, match
from backend.projects.evaluation.samples import Sample
from backend.projects.evaluation.tuning import Proposal, compare, propose
from backend.retrying import retry_during_outage
from model_adapters.names import ModelPair

_FLOOR = 0.2  # Guesses are scored down to this share of the detector's default threshold.


@dataclass(frozen=True)
class LabelScore:
    label: str
    curve: Curve
    threshold: float
    proposal: Proposal

    def row(self) -> tuple[str, ...]:
        counts, gain = self.curve.counts(self.threshold), self.proposal.gain
        figures = (counts.precision, counts.recall, self.curve.average_precision(), self.curve.mask_iou(self.threshold))
        advice = "too few examples" if gain is None else "keep: no better on unseen tasks"
        if self.proposal.threshold:
            advice = f"{self.proposal.threshold:g} (F1 {gain:+.2f} on unseen tasks)"
        return (
            self.label,
            str(counts.truths),
            f"{self.threshold:g}",
            *("-" if one is None else f"{one:.2f}" for one in figures),
            advice,
        )


COLUMNS = ("Label", "Examples", "Threshold", "Precision", "Recall", "AP", "Mask IoU", "Proposal")


@dataclass
class Evaluation:
    pool: Pool
    config: Config
    models: ModelPair
    default_threshold: float
    project_id: int | None = None
    samples: list[Sample] = field(default_factory=list)
    scored: list[Scored] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        queries = [
            query
            for source in self.config.sources
            if source.tag == "image"
            for query in Outputs(self.config, source).queries()
        ]
        if not queries:
            raise InputError(
                "There are no labels on an image to score. Add labels to an output control, or remove model_skip."
            )
        self.thresholds = {
            query.target.label or "": self.default_threshold if query.threshold is None else query.threshold
            for query in queries
        }
        # Annotators may have used the same label on another control, under another spelling.
        labels = [label for control in self.config.controls for label in control.labels]
        detected = {folded(label.value): label.stored for label in labels if label.stored in self.thresholds}
        self._spellings = {
            name: detected.get(folded(label.value)) for label in labels for name in (label.value, label.stored)
        }

    def run(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        for outcome in stream(self.pool, samples, self._predict):
            sample = outcome.item
            if isinstance(outcome.error, UnavailableError | ChangedError):
                raise outcome.error
            try:
                if outcome.error or not outcome.value:
                    raise InputError(str(outcome.error or "It has no image."))
                truths = [
                    replace(one, label=label) for one in sample.truth() if (label := self._spellings.get(one.label))
                ]
            except InputError as error:
                self.failures.append((sample.name, str(error)))
            else:
                self.samples.append(replace(sample, truth=list))
                self.scored.append(match(truths, read_regions(outcome.value.results)))
            yield sample
        # Results come in any order, and the folds must not depend on it.
        order = sorted(range(len(self.samples)), key=lambda index: self.samples[index].name)
        self.samples, self.scored = [self.samples[index] for index in order], [self.scored[index] for index in order]

    def label_scores(self) -> list[LabelScore]:
        everything = np.ones(len(self.scored), bool)
        return [
            LabelScore(label, curve, self.thresholds[label], propose(curve, self.thresholds[label], everything))
            for label, curve in curves_by_label(self.scored, list(self.thresholds)).items()
        ]

    def summary(self, scores: list[LabelScore]) -> str:
        result = compare({one.label: one.curve for one in scores}, self.thresholds, len(self.scored))
        precisions = [value for one in scores if (value := one.curve.average_precision()) is not None]
        return (
            f"{len(self.scored)} tasks, mean AP {statistics.fmean(precisions or [0]):.3f}. "
            f"Cross-validated F1: {result.current:.3f} with "
            f"the current thresholds, {result.single:.3f} with the best single one ({result.single_threshold:g}), "
            f"{result.per_label:.3f} with the proposals."
        )

    def _predict(self, sample: Sample) -> Regions | None:
        planner = Planner(self.config, sample.task(), self.project_id, lambda: self.models)
        if (detect := planner.preannotation(_FLOOR)) is None:
            return None
        return retry_during_outage(lambda: self.pool.run(detect, Urgency.BULK, TASK_TIMEOUT_S))
