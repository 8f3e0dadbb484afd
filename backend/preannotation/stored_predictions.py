"""Reading and changing the predictions that Label Studio has stored."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock

import msgspec

from backend.label_studio.api.client import Api, Json, NotFoundError, predicted_by, where
from backend.label_studio.protocol import Prediction
from backend.preannotation.identity import VERSION_PREFIX, is_ours

# Label Studio applies the same list of fields to each annotation.
_FIELDS = "id,created_at,overlap,is_labeled,predictions,annotations,drafts,parent_prediction,was_cancelled"
_TASKS_PER_PAGE = 20


class StoredPrediction(msgspec.Struct):
    id: int
    model_version: str | None = None


class _Annotation(msgspec.Struct):
    parent_prediction: int | None = None
    was_cancelled: bool = False


class _Draft(msgspec.Struct):
    annotation: int | None = None
    """The annotation that it edits, if any."""


class TaskState(msgspec.Struct):
    """What delivery needs to know about a task."""

    id: int
    created_at: str = ""
    overlap: int = 1
    is_labeled: bool = False
    predictions: list[StoredPrediction] = []
    annotations: list[_Annotation] = []
    drafts: list[_Draft] = []

    @property
    def ours(self) -> list[StoredPrediction]:
        """Oldest first."""
        return sorted((one for one in self.predictions if is_ours(one.model_version)), key=lambda one: one.id)

    def has(self, version: str) -> bool:
        return any(one.model_version == version for one in self.predictions)

    def was_annotated_from(self, prediction: StoredPrediction) -> bool:
        return any(annotation.parent_prediction == prediction.id for annotation in self.annotations)

    @property
    def people_at_work(self) -> int:
        return sum(draft.annotation is None for draft in self.drafts)

    @property
    def people_done(self) -> int:
        return sum(not annotation.was_cancelled for annotation in self.annotations)


@dataclass(frozen=True)
class StoredPredictions:
    """Those of one project."""

    api: Api
    project_id: int
    _writing: Lock = field(default_factory=Lock)
    """One write at a time, since Label Studio on SQLite fails when they overlap."""

    def state(self, task_id: int) -> TaskState | None:
        """None if the project has no such task."""
        tasks = self.api.page(self.project_id, among=[task_id], include=_FIELDS)
        return msgspec.convert(tasks[0], TaskState) if tasks else None

    def states(self, task_ids: Sequence[int]) -> dict[int, TaskState]:
        """Only the tasks that have predictions of ours are read. The others get an empty state."""
        tasks = self.api.page(self.project_id, _has_ours(), among=task_ids, include=_FIELDS)
        empty = {task_id: TaskState(task_id) for task_id in task_ids}
        return empty | {task["id"]: msgspec.convert(task, TaskState) for task in tasks}

    def tasks_with_ours(self, *, more_than: int) -> Iterator[TaskState]:
        filters = _has_ours(), where("total_predictions", "greater", more_than)
        for task in self.api.tasks(self.project_id, *filters, include=_FIELDS, size=_TASKS_PER_PAGE):
            if len((state := msgspec.convert(task, TaskState)).ours) > more_than:
                yield state

    def read(self, prediction_id: int) -> Prediction:
        stored = self.api.call("GET", f"/api/predictions/{prediction_id}/")
        return Prediction(stored["result"], stored["score"], stored["model_version"])

    def add(self, task_id: int, prediction: Prediction) -> None:
        # Not the bulk import: it silently drops whatever its validator dislikes, such as a shared <Labels>.
        with self._writing:
            self.api.call("POST", "/api/predictions/", {"task": task_id, **msgspec.structs.asdict(prediction)})

    def replace(self, prediction_id: int, prediction: Prediction) -> None:
        with self._writing:
            self.api.call("PATCH", f"/api/predictions/{prediction_id}/", prediction)

    def delete(self, prediction_id: int) -> None:
        with self._writing, suppress(NotFoundError):
            self.api.call("DELETE", f"/api/predictions/{prediction_id}/")


def _has_ours() -> Json:
    return predicted_by(VERSION_PREFIX, present=True)
