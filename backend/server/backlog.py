"""Finishing, and importing, the tasks of a predict request that ran out of time."""

import logging
import threading
from collections.abc import Callable, Sequence
from uuid import uuid4

from cachetools import TTLCache

from backend.errors import presentable
from backend.jobs.streaming import in_background, patiently, stream
from backend.label_studio.api.client import Api
from backend.label_studio.protocol import Prediction, Task
from backend.pool.activity import Run, report_problem
from backend.pool.client import Pool
from backend.preannotation.stored_predictions import Store
from backend.projects.runs import holding, stored

log = logging.getLogger(__name__)

_MAX_TASKS = 100_000
_DELIVERED_FOR_S = 120  # Label Studio may take this long to store a large reply.


class Backlog:
    """Label Studio may ask again for a task that waits here. Whichever side claims it first delivers it."""

    def __init__(self, pool: Pool, api: Api) -> None:
        self._pool, self._api = pool, api
        self._waiting: set[tuple[int | None, int | None]] = set()
        self._imported: TTLCache[tuple[int | None, int | None], bool] = TTLCache(_MAX_TASKS, _DELIVERED_FOR_S)
        self._lock = threading.Lock()

    def holds(self, project_id: int | None, task: Task) -> bool:
        return (project_id, task.id) in self._waiting

    def claim_for_reply(self, project_id: int | None, task: Task, was_held: bool) -> bool:
        """Whether a reply may carry this task's prediction."""
        with self._lock:
            self._waiting.discard((project_id, task.id))
            return not (was_held and (project_id, task.id) in self._imported)

    def take(
        self, project_id: int | None, tasks: Sequence[Task], version: str, predict: Callable[[Task], Prediction | None]
    ) -> str:
        """Give what to tell the caller about these tasks."""
        if project_id is None or not self._api.access.has_key or any(task.id is None for task in tasks):
            return "Set LABEL_STUDIO_API_KEY on the front to have the rest imported in the background, or ask again."
        with self._lock:
            new = [task for task in tasks if not self.holds(project_id, task)]
            if len(self._waiting) + len(new) > _MAX_TASKS:
                return "Too many are already waiting in the background. Run `samdino annotate` for the rest."
            self._waiting.update((project_id, task.id) for task in new)
        if new:
            in_background(lambda: self._finish(project_id, new, version, predict))
        return "The rest are being finished and imported in the background."

    def _finish(
        self, project_id: int, tasks: list[Task], version: str, predict: Callable[[Task], Prediction | None]
    ) -> None:
        def claim(task_id: int) -> bool:
            with self._lock:
                if ours := (project_id, task_id) in self._waiting:
                    self._imported[project_id, task_id] = True
                return ours

        run = Run(uuid4().hex, project_id, "retrieve", len(tasks))
        try:
            with holding(self._pool, run):
                wanted = (task for task in tasks if self.holds(project_id, task))
                outcomes = stream(self._pool, wanted, lambda task: patiently(lambda: predict(task)))
                for outcome in stored(outcomes, Store(self._api, project_id, version), run, claim):
                    if outcome.error:
                        report_problem(
                            self._pool.redis, f"project {project_id}, task {outcome.item.id}", str(outcome.error)
                        )
            log.info("Finished %d tasks of project %d in the background.", run.done, project_id)
        except Exception as error:
            report_problem(
                self._pool.redis,
                f"project {project_id}",
                f"{presentable(error)} `samdino annotate` does the remaining tasks.",
            )
        finally:
            with self._lock:
                self._waiting.difference_update((project_id, task.id) for task in tasks)
