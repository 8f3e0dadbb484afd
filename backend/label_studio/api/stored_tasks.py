"""A project's tasks with their annotations, and which one of those speaks for each task."""

from collections.abc import Iterator
from typing import Any

import msgspec

from backend.label_studio.api.client import Api, Json
from backend.label_studio.protocol import Result

# Label Studio applies the same list of fields to each annotation.
_FIELDS = "id,data,meta,annotations,result,was_cancelled,ground_truth,updated_at"
_TASKS_PER_PAGE = 100


class Labelling(msgspec.Struct):
    """An annotation or a prediction."""

    id: int
    result: Any = None
    updated_at: str | None = None
    was_cancelled: bool = False
    ground_truth: bool = False
    model_version: str | None = None

    @property
    def results(self) -> list[Result]:
        return self.result if isinstance(self.result, list) else []


class StoredTask(msgspec.Struct):
    id: int
    data: dict[str, Any]
    meta: Any = None
    annotations: list[Labelling] = []
    predictions: list[Labelling] = []

    def best_annotation(self) -> Labelling | None:
        """The ground truth, or else the latest. Label Studio stores a skip as a cancelled annotation."""
        submitted = (one for one in self.annotations if not one.was_cancelled)
        return max(submitted, key=lambda one: (one.ground_truth, one.updated_at or "", one.id), default=None)

    def latest_prediction(self) -> Labelling | None:
        return max(self.predictions, key=lambda one: (one.updated_at or "", one.id), default=None)

    def meta_text(self, key: str) -> str:
        """What `samdino import` has noted in the task's `meta`, if anything."""
        value = self.meta.get(key) if isinstance(self.meta, dict) else None
        return value if isinstance(value, str) else ""


def all_tasks(api: Api, project_id: int, *filters: Json, predictions: bool = False) -> Iterator[StoredTask]:
    for task in api.tasks(project_id, *filters, include=_fields(predictions), size=_TASKS_PER_PAGE):
        yield msgspec.convert(task, StoredTask)


def tasks_among(api: Api, project_id: int, task_ids: list[int], *, predictions: bool = False) -> Iterator[StoredTask]:
    for start in range(0, len(task_ids), _TASKS_PER_PAGE):
        page = api.page(project_id, among=task_ids[start : start + _TASKS_PER_PAGE], include=_fields(predictions))
        yield from msgspec.convert(page, list[StoredTask])


def _fields(predictions: bool) -> str:
    return f"{_FIELDS},predictions" if predictions else _FIELDS
