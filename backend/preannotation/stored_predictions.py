"""Storing exactly one prediction per task, although Label Studio keeps every one that it is sent."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from backend.errors import LabelStudioDownError, LabelStudioError
from backend.jobs.requests import VERSION_PREFIX
from backend.jobs.streaming import patiently
from backend.label_studio.api.client import Api, Json, NotFoundError, predicted_by, where
from backend.label_studio.protocol import Prediction

_SETTLE_S = 2


@dataclass(frozen=True)
class Store:
    """No lock outlives a Redis restart, so every step can be repeated, and ties go to the oldest prediction."""

    api: Api
    project_id: int
    version: str
    overwrite: bool = False

    def save(self, predictions: Mapping[int, Prediction]) -> dict[int, LabelStudioError]:
        """Give the refusal for each task whose prediction Label Studio would not take."""
        left, refused = dict(predictions), dict[int, LabelStudioError]()

        def save_the_rest() -> None:
            for task_id, ours in self._to_write(list(left)).items():
                try:
                    self._write(task_id, left[task_id], ours)
                except LabelStudioDownError:
                    time.sleep(_SETTLE_S)  # It may still be at work on the call whose reply was lost.
                    raise
                except LabelStudioError as error:
                    refused[task_id] = error
                del left[task_id]

        patiently(save_the_rest)
        return refused

    def remove_duplicates(self) -> None:
        """Mend what a write that raced with another, or with Label Studio itself, has left."""
        filters = predicted_by(self.version, present=True), where("total_predictions", "greater", 1)
        for task in self.api.tasks(self.project_id, *filters, include="id,predictions", size=20):
            current = sorted(one["id"] for one in task["predictions"] if one["model_version"] == self.version)
            _delete(self.api, current[1:])

    def _to_write(self, task_ids: list[int]) -> dict[int, list[int]]:
        """The tasks that need their prediction, each with the ids of those of ours that it replaces."""
        if not self.overwrite:
            lacking = self.api.page(
                self.project_id, predicted_by(self.version, present=False), among=task_ids, include="id"
            )
            return {task["id"]: [] for task in lacking}
        return {
            task["id"]: _ours(task) for task in self.api.page(self.project_id, among=task_ids, include="id,predictions")
        }

    def _write(self, task_id: int, prediction: Prediction, replaced: list[int]) -> None:
        if replaced:
            # Changed in place, so that the task is never without one, and annotations keep their link to it.
            self.api.call("PATCH", f"/api/predictions/{replaced[0]}/", prediction)
            _delete(self.api, replaced[1:])
        else:
            # Not the bulk import: it silently drops whatever its validator dislikes, such as a shared <Labels>.
            self.api.call("POST", "/api/predictions/", {"task": task_id, **msgspec.structs.asdict(prediction)})


def delete_our_predictions(api: Api, project_id: int) -> None:
    """They are made again as each task is opened."""
    for task in api.tasks(project_id, where("total_predictions", "greater", 0), include="id,predictions", size=20):
        _delete(api, _ours(task))


def _ours(task: Json) -> list[int]:
    return sorted(one["id"] for one in task["predictions"] if (one["model_version"] or "").startswith(VERSION_PREFIX))


def _delete(api: Api, prediction_ids: list[int]) -> None:
    for prediction_id in prediction_ids:
        with suppress(NotFoundError):
            api.call("DELETE", f"/api/predictions/{prediction_id}/")
