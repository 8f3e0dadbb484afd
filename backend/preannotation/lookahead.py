"""Preparing the tasks that an annotator is likely to open next. Label Studio never announces them."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from queue import SimpleQueue

import msgspec
from cachetools import LRUCache, TTLCache

from backend.errors import SamdinoError, presentable
from backend.jobs.planning import Planner
from backend.jobs.requests import Detect, Embed, Prepare
from backend.label_studio.api.client import Api, where
from backend.label_studio.protocol import ProjectRequest, Task, as_prediction
from backend.pool.client import Pool
from backend.pool.messages import Urgency
from backend.preannotation.claims import Claims
from backend.preannotation.delivery import Delivery
from backend.preannotation.identity import Identity, identity_of
from backend.preannotation.stored_predictions import StoredPredictions
from backend.threads import in_background
from model_adapters.names import ModelPair

log = logging.getLogger(__name__)

_PREPARING_S = 120
_REPEAT_AFTER_S = 15
_MAX_HINTS = 8
_MAX_STORING = 64


def prepare_clicks(pool: Pool, planner: Planner, *, is_open: bool) -> None:
    """Make the first click on a task fast. Whatever fails here is reported by that click."""
    with suppress(SamdinoError):
        for request in planner.click_preparations():
            # On an open task, the search for naming clicks shares its detection with the pre-annotation.
            when_open = Urgency.SOON if isinstance(request, Embed) else Urgency.NOW
            with suppress(SamdinoError):  # One lane may be absent.
                pool.send(request, when_open if is_open else Urgency.AHEAD, _PREPARING_S)


@dataclass(frozen=True)
class _Hint:
    """Somebody is at work in this project, at or before this task."""

    project_id: int
    after_task: int


class Lookahead:
    """Anyone can send a webhook, so only two numbers are taken from it and the rest is read from Label Studio."""

    def __init__(self, pool: Pool, api: Api, models: Callable[[], ModelPair], depth: int) -> None:
        self._pool, self._api, self._models = pool, api, models
        self._depth = depth if api.access.has_key else 0
        self._hints: SimpleQueue[_Hint] = SimpleQueue()
        self._queued: set[_Hint] = set()
        self._recent: TTLCache[tuple[_Hint, str], bool] = TTLCache(1024, _REPEAT_AFTER_S)
        self._connected: LRUCache[str, bool] = LRUCache(4096)
        """The projects that Label Studio has called us for, as `<id>.<creation time>`. No others are written to."""
        self._storing: set[tuple[int, str]] = set()
        """The tasks whose predictions are being made in order to be stored, each with the version."""
        self._lock = threading.Lock()
        threading.Thread(target=self._serve, name="lookahead", daemon=True).start()

    def notice_request(self, request: ProjectRequest, version: str, task_id: int | None = None) -> None:
        """Label Studio has called us for this project. Repeats are ignored for a while, since each click is one."""
        if request.project_id is None:
            return
        hint = _Hint(request.project_id, task_id or 0)
        with self._lock:
            self._connected[str(request.project)] = True
            if (hint, version) not in self._recent and self._queue(hint):
                self._recent[hint, version] = True

    def notice_webhook(self, project_id: int, task_id: int | None) -> None:
        with self._lock:
            self._queue(_Hint(project_id, task_id or 0))

    def _queue(self, hint: _Hint) -> bool:
        if not self._depth or len(self._queued) >= _MAX_HINTS:
            return False
        if hint not in self._queued:
            self._queued.add(hint)
            self._hints.put(hint)
        return True

    def _serve(self) -> None:
        while True:
            hint = self._hints.get()
            with self._lock:
                self._queued.discard(hint)
            try:
                self._prepare(hint.project_id, hint.after_task)
            except Exception as error:  # Opening the task meets the same error, and reports it.
                log.debug("Could not look ahead in project %d. %s", hint.project_id, presentable(error))

    def _prepare(self, project_id: int, after_task: int) -> None:
        project = self._api.project(project_id)
        identity = identity_of(project["label_config"], self._models())
        stored = StoredPredictions(self._api, project_id)
        delivery = Delivery(Claims(self._pool.redis, project_id), stored, identity.version)
        annotators, created_at = project["maximum_annotations"], datetime.fromisoformat(project["created_at"])
        may_write = f"{project_id}.{int(created_at.timestamp())}" in self._connected
        wants_work = where("total_annotations", "less", annotators), where("cancelled_annotations", "equal", 0)
        tasks = self._api.page(project_id, where("id", "greater", after_task), *wants_work, size=self._depth)
        states = stored.states([task["id"] for task in tasks])
        for task in tasks:
            with suppress(SamdinoError):
                planner, state = identity.planner(msgspec.convert(task, Task), project_id), states[task["id"]]
                is_wanted = project["show_collab_predictions"] and not state.has(identity.version)
                if is_wanted and (detect := planner.preannotation()):
                    if may_write and (state.ours or annotators > 1):
                        # Label Studio would show a stale prediction without asking us. And if two annotators opened
                        # the task together, each would need a copy of their own.
                        self._store_later(identity, delivery, state.id, detect)
                    else:
                        self._pool.send(Prepare(detect), Urgency.AHEAD, _PREPARING_S)
            with suppress(SamdinoError):
                prepare_clicks(self._pool, identity.planner(msgspec.convert(task, Task), project_id), is_open=False)
        if may_write and annotators > 1 and after_task:
            in_background(partial(delivery.remove_extras, after_task))

    def _store_later(self, identity: Identity, delivery: Delivery, task_id: int, detect: Detect) -> None:
        key = (task_id, delivery.version)
        if key in self._storing or len(self._storing) >= _MAX_STORING:
            return
        reply = self._pool.submit(detect, Urgency.AHEAD, _PREPARING_S)

        def store() -> None:
            try:
                prediction = as_prediction(reply.result().results, identity.version)
                identity.check_current(self._api, self._pool, delivery.claims.project_id)
                delivery.store(task_id, prediction)
            except Exception as error:
                log.debug("Could not prepare task %d. %s", task_id, presentable(error))
            finally:
                self._storing.discard(key)

        self._storing.add(key)
        in_background(store)
