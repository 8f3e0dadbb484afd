"""Pre-annotating many tasks of a project, and storing the predictions through Label Studio's API."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import msgspec

from backend.errors import ChangedError, LabelStudioDownError, MediaUnavailableError, UnavailableError
from backend.jobs.requests import Discover
from backend.jobs.streaming import TASK_TIMEOUT_S, Outcome, stream
from backend.label_studio.api.client import Api, predicted_by
from backend.label_studio.protocol import Prediction, Result, Task, as_prediction
from backend.pool.activity import Progress, showing
from backend.pool.client import Pool
from backend.pool.messages import Lane, Reply, Request, Urgency
from backend.preannotation.claims import Claims
from backend.preannotation.delivery import Delivery, Snapshot
from backend.preannotation.identity import Identity
from backend.preannotation.stored_predictions import StoredPredictions
from backend.retrying import retry_during_outage

_TASKS_PER_PAGE = 50
_CHECK_IDENTITY_EVERY_S = 5
_FATAL = (UnavailableError, LabelStudioDownError, ChangedError)
"""These would fail every other task too."""


@dataclass(frozen=True)
class ListedTask:
    task: Task
    snapshot: Snapshot

    @property
    def id(self) -> int:
        return self.snapshot.state.id


class BulkRun:
    """Label Studio is the record of what is done, so a run can be stopped at any point and started again."""

    def __init__(
        self, api: Api, pool: Pool, project_id: int, identity: Identity, *, overwrite: bool = False, videos: bool = True
    ) -> None:
        self._api, self._pool, self._project_id, self._identity = api, pool, project_id, identity
        self._overwrite, self._videos = overwrite, videos
        self._stored = StoredPredictions(api, project_id)
        self._delivery = Delivery(Claims(pool.redis, project_id), self._stored, identity.version)
        self._identity_checked_at, self._checking_identity = time.monotonic(), threading.Lock()

    def task_ids(self, view_id: int | None, after: int, limit: int | None) -> list[int]:
        """The tasks that lack a current prediction, or all of them if they are to be overwritten."""
        filters = [] if self._overwrite else [predicted_by(self._identity.version, present=False)]
        listed = self._api.tasks(self._project_id, *filters, include="id", size=1000)
        ids = [task["id"] for task in listed if task["id"] > after]
        if view_id is not None:
            ids = sorted(self._api.ids_in_view(self._project_id, view_id).intersection(ids))
        return ids[:limit]

    def run(self, task_ids: list[int], progress: Progress) -> Iterator[Outcome[ListedTask, Prediction | None]]:
        """Yields each task once its prediction is stored, or it has failed."""
        progress.total = len(task_ids)
        has_video = self._videos and any(source.tag == "video" for source in self._identity.config.sources)
        lane = Lane.VIDEO if has_video else Lane.BATCH
        with showing(self._pool.redis, progress):
            for outcome in stream(self._pool, self._listed(task_ids), self._predict_and_store, lane):
                if isinstance(outcome.error, _FATAL):
                    raise outcome.error
                progress.done += 1
                progress.failed += outcome.error is not None
                yield outcome

    def remove_extras(self) -> None:
        """In the whole project. A restart of Redis, a front without an API key or an older release may leave some."""
        for state in self._stored.tasks_with_ours(more_than=1):
            self._delivery.remove_extras(state.id)

    def _listed(self, task_ids: list[int]) -> Iterator[ListedTask]:
        for start in range(0, len(task_ids), _TASKS_PER_PAGE):
            yield from retry_during_outage(partial(self._read_page, task_ids[start : start + _TASKS_PER_PAGE]))

    def _read_page(self, task_ids: list[int]) -> list[ListedTask]:
        read_at, states = self._delivery.claims.now(), self._stored.states(task_ids)
        tasks = self._api.page(self._project_id, among=task_ids)
        return [ListedTask(msgspec.convert(task, Task), Snapshot(states[task["id"]], read_at)) for task in tasks]

    def _predict_and_store(self, listed: ListedTask) -> Prediction | None:
        if not self._overwrite and retry_during_outage(lambda: self._was_done_by_others(listed)):
            return None
        if (prediction := self._predict(listed.task)) is None:
            return None
        retry_during_outage(self._check_identity)
        store = partial(self._delivery.store, listed.id, prediction, listed.snapshot, overwrite=self._overwrite)
        retry_during_outage(store)
        return prediction

    def _was_done_by_others(self, listed: ListedTask) -> bool:
        """Whether the task has got a current prediction since the run began. Asking only saves work."""
        version = self._identity.version
        if listed.snapshot.state.has(version):
            return True
        state = self._delivery.claims.receipt(listed.id) and self._stored.state(listed.id)
        return bool(state and state.has(version))

    def _predict(self, task: Task) -> Prediction | None:
        planner = self._identity.planner(task, self._project_id)
        detect, discoveries = planner.preannotation(), planner.discoveries() if self._videos else []
        if not detect and not discoveries:
            return None
        results: list[Result] = []
        if detect:
            results += retry_during_outage(lambda: self._run(detect)).results
        for discovery in discoveries:
            results += self._discover(discovery)
        return as_prediction(results, self._identity.version)

    def _discover(self, request: Discover) -> list[Result]:
        """A video takes many jobs, each of which goes on where the last one stopped."""
        while True:
            reply = retry_during_outage(lambda: self._run(request))
            if reply.is_finished:
                return reply.results

    def _run(self, request: Request[Reply]) -> Reply:
        try:
            return self._pool.run(request, Urgency.BULK, TASK_TIMEOUT_S)
        except MediaUnavailableError:
            # If that is because Label Studio is down, this raises the error that is waited out.
            self._api.project(self._project_id)
            raise

    def _check_identity(self) -> None:
        with self._checking_identity:
            if time.monotonic() - self._identity_checked_at >= _CHECK_IDENTITY_EVERY_S:
                self._identity.check_current(self._api, self._pool, self._project_id)
                self._identity_checked_at = time.monotonic()
