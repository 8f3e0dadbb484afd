"""Preparing the tasks that an annotator is likely to open next. Label Studio never announces them."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Full, Queue

import msgspec
from cachetools import TTLCache

from backend.errors import SamdinoError, presentable
from backend.jobs.planning import Planner
from backend.label_studio.api.client import Api, predicted_by, where
from backend.label_studio.config.parsing import parse_config
from backend.label_studio.protocol import Task
from backend.pool.client import Pool
from backend.pool.messages import Urgency
from backend.server.naming_searches import NamingSearches
from backend.server.predictions import Predictions

log = logging.getLogger(__name__)

WARM_UP_TIMEOUT_S = 120
_REPEAT_AFTER_S = 15
_MAX_HINTS = 8


class Lookahead:
    """A hint is two numbers. The rest is read from Label Studio, so a forged one can only waste a little work."""

    def __init__(
        self,
        pool: Pool,
        api: Api,
        predictions: Predictions,
        naming: NamingSearches,
        version: Callable[[], str],
        depth: int,
    ) -> None:
        self._pool, self._api, self._predictions, self._version = pool, api, predictions, version
        self._naming = naming
        self._depth = depth if api.access.has_key else 0
        self._hints: Queue[tuple[int, int]] = Queue(_MAX_HINTS)
        self._recent: TTLCache[tuple[int, int], bool] = TTLCache(1024, _REPEAT_AFTER_S)
        self._lock = threading.Lock()
        threading.Thread(target=self._serve, name="lookahead", daemon=True).start()

    def hint(self, project_id: int | None, after_task: int | None = None) -> None:
        """Somebody is at work in this project, at or before this task. Returns at once."""
        if project_id is None or not self._depth:
            return
        with self._lock, suppress(Full):
            if (hint := (project_id, after_task or 0)) not in self._recent:
                self._hints.put_nowait(hint)
                self._recent[hint] = True

    def _serve(self) -> None:
        while True:
            hint = self._hints.get()
            try:
                self._prepare(*hint)
            except Exception as error:  # Opening the task meets the same error, and reports it.
                log.debug("Could not look ahead in project %d. %s", hint[0], presentable(error))

    def _prepare(self, project_id: int, after_task: int) -> None:
        untouched = where("total_annotations", "equal", 0), where("cancelled_annotations", "equal", 0)
        tasks = msgspec.convert(
            self._api.page(project_id, where("id", "greater", after_task), *untouched, size=self._depth), list[Task]
        )
        if not tasks:
            return
        project, version = self._api.project(project_id), self._version()
        config = parse_config(project["label_config"])
        unpredicted = self._api.page(
            project_id, predicted_by(version, present=False), among=[task.id or 0 for task in tasks], include="id"
        )
        for task in tasks:
            with suppress(SamdinoError):
                planner = Planner(config, task, project_id)
                for search in planner.naming_searches(Urgency.AHEAD):
                    self._naming.start(search)
                if (
                    project["show_collab_predictions"]
                    and {"id": task.id} in unpredicted
                    and (call := planner.preannotation(Urgency.AHEAD))
                ):
                    self._predictions.start(call, task.id, version)
                for call in planner.warm_ups(Urgency.AHEAD):
                    self._pool.send(call, WARM_UP_TIMEOUT_S)
