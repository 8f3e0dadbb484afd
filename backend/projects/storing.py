"""Storing exactly one prediction per task, although Label Studio's import duplicates on repeat."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from backend.errors import LabelStudioDownError, LabelStudioError
from backend.jobs.specs import VERSION_PREFIX
from backend.label_studio.api import Api, NotFoundError, predicted_by, where
from backend.label_studio.protocol import Prediction
from backend.projects.bulk import patiently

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
        try:
            patiently(lambda: self._save(dict(predictions)))
        except LabelStudioDownError:
            raise
        except LabelStudioError as error:
            if len(predictions) == 1:
                return dict.fromkeys(predictions, error)
            # One bad prediction makes Label Studio refuse the whole import.
            return {task: error for one in predictions.items() for task, error in self.save(dict([one])).items()}
        return {}

    def remove_duplicates(self) -> None:
        """Mend what an import that raced with another, or with Label Studio itself, has left."""
        filters = predicted_by(self.version, present=True), where("total_predictions", "greater", 1)
        for task in self.api.tasks(self.project_id, *filters, include="id,predictions", size=20):
            self._delete(sorted(one["id"] for one in task["predictions"] if one["model_version"] == self.version)[1:])

    def _save(self, predictions: dict[int, Prediction]) -> None:
        if self.overwrite:
            for task in self.api.page(self.project_id, among=list(predictions), include="id,predictions"):
                ours = [one for one in task["predictions"] if (one["model_version"] or "").startswith(VERSION_PREFIX)]
                if ids := sorted(one["id"] for one in ours):
                    # Changed in place, so that the task is never without one, and annotations keep their link to it.
                    self.api.call("PATCH", f"/api/predictions/{ids[0]}/", predictions[task["id"]])
                    self._delete(ids[1:])
        lacking = self.api.page(
            self.project_id, predicted_by(self.version, present=False), among=list(predictions), include="id"
        )
        if body := [{"task": task["id"], **msgspec.structs.asdict(predictions[task["id"]])} for task in lacking]:
            try:
                self.api.call("POST", f"/api/projects/{self.project_id}/import/predictions", body)
            except LabelStudioDownError:
                time.sleep(_SETTLE_S)  # It may still be at work on the import whose reply was lost.
                raise

    def _delete(self, prediction_ids: list[int]) -> None:
        for prediction_id in prediction_ids:
            with suppress(NotFoundError):
                self.api.call("DELETE", f"/api/predictions/{prediction_id}/")
