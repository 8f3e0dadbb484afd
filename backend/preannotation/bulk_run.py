"""Pre-annotating a whole project."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import msgspec

from backend.errors import InputError
from backend.jobs.planning import Planner
from backend.jobs.streaming import PATIENCE_S, Outcome, patiently, run_prediction, stream
from backend.label_studio.api.client import Api, predicted_by
from backend.label_studio.config.parsing import parse_config
from backend.label_studio.config.targets import Outputs
from backend.label_studio.protocol import Prediction, Task, as_prediction
from backend.pool.activity import Run
from backend.pool.client import Call, Pool
from backend.pool.messages import Lane, Urgency
from backend.pool.presence import EXPIRY_S, Presence, ready_in
from backend.preannotation.stored_predictions import Store
from backend.projects.runs import stored

_TASKS_PER_PAGE = 50


def batch_worker(pool: Pool) -> Presence:
    """One that stands for the batch lane's models, once they have loaded."""
    loading = any(worker.lane == Lane.BATCH and worker.state == "loading" for worker in pool.workers())
    return patiently(lambda: ready_in(Lane.BATCH, pool.workers())[0], PATIENCE_S if loading else EXPIRY_S)


@dataclass
class Annotation:
    api: Api
    pool: Pool
    project_id: int
    overwrite: bool = False

    def __post_init__(self) -> None:
        self.config = config = parse_config(self.api.project(self.project_id)["label_config"])
        has_phrases = any(Outputs(config, source).queries() for source in config.sources)
        if not has_phrases and not any(control.labels_from_data for control in config.controls):
            raise InputError(
                "The project has no labels to detect. Add labels to an output control, or remove model_skip."
            )
        self.version = batch_worker(self.pool).version

    def task_ids(self, view_id: int | None, after: int, limit: int | None) -> list[int]:
        filters = [] if self.overwrite else [predicted_by(self.version, present=False)]
        ids = [
            task["id"]
            for task in self.api.tasks(self.project_id, *filters, include="id", size=1000)
            if task["id"] > after
        ]
        return (ids if view_id is None else sorted(self.api.ids_in_view(self.project_id, view_id).intersection(ids)))[
            :limit
        ]

    def run(self, task_ids: list[int], run: Run) -> Iterator[Outcome[Task]]:
        run.total = len(task_ids)
        store = Store(self.api, self.project_id, self.version, self.overwrite)
        lane = Lane.VIDEO if any(source.tag == "video" for source in self.config.sources) else Lane.BATCH
        return stored(stream(self.pool, self._tasks(task_ids), self._predict, lane), store, run)

    def _tasks(self, task_ids: list[int]) -> Iterator[Task]:
        for start in range(0, len(task_ids), _TASKS_PER_PAGE):
            page = partial(self.api.page, self.project_id, among=task_ids[start : start + _TASKS_PER_PAGE])
            yield from msgspec.convert(patiently(page), list[Task])

    def _predict(self, task: Task) -> Prediction | None:
        planner = Planner(self.config, task, self.project_id)
        parts = [self._finish(call) for call in (planner.preannotation(Urgency.BULK), *planner.discoveries()) if call]
        return (
            as_prediction([result for part in parts for result in part.result], parts[0].model_version)
            if parts
            else None
        )

    def _finish(self, call: Call) -> Prediction:
        """A video takes many jobs, each of which goes on where the last one stopped."""
        while (prediction := patiently(lambda: run_prediction(self.pool, call))) is None:
            pass
        return prediction
