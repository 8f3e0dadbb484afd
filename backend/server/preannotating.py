"""Answering a predict request without a context: an opened task, or Label Studio's "Retrieve predictions"."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from backend.cancellation import Cancellation
from backend.errors import AbandonedError, LabelStudioError, presentable
from backend.jobs.requests import Regions
from backend.jobs.streaming import TASK_TIMEOUT_S, stream
from backend.label_studio.api.client import Api
from backend.label_studio.protocol import Prediction, Task, as_prediction
from backend.pool.activity import Progress, report_problem
from backend.pool.client import Pool
from backend.pool.messages import Lane, Urgency
from backend.pool.presence import ready_in
from backend.preannotation.bulk_run import BulkRun
from backend.preannotation.claims import Claims
from backend.preannotation.delivery import Delivery
from backend.preannotation.identity import Identity
from backend.preannotation.lookahead import prepare_clicks
from backend.preannotation.stored_predictions import StoredPredictions
from backend.server.caller import Caller
from backend.threads import in_background

log = logging.getLogger(__name__)

_NOTHING: list[Any] = []
"""Label Studio stores nothing for this. It would store `{"result": []}` as "no objects here", and not ask again."""
_IN_THE_BACKGROUND = "The rest are being finished and imported in the background."
_background_runs = threading.BoundedSemaphore(64)


@dataclass
class Preannotating:
    """The answer to one request."""

    pool: Pool
    api: Api
    quick_api: Api
    """It gives up soon. For calls that Label Studio waits for, when it may have no thread left to answer them."""
    identity: Identity
    project_id: int | None
    timeout_s: float
    caller: Caller
    problems: list[tuple[int | None, str]] = field(default_factory=list)
    """Each with the id of its task."""

    def __post_init__(self) -> None:
        self._deadline = time.monotonic() + self.timeout_s

    def opened_task(self, task: Task) -> Any:
        """The task's entry in the reply."""
        planner = self.identity.planner(task, self.project_id)
        try:
            detect = planner.preannotation()
            # Sent before the task is claimed, so that two requests for one task share the work.
            reply = self.pool.submit(detect, Urgency.NOW, TASK_TIMEOUT_S) if detect else None
        finally:
            prepare_clicks(self.pool, planner, is_open=True)
        if reply is None:
            return _NOTHING
        try:
            if self._will_be_stored(task):
                prediction = self._delivery(self.caller).reply_to_opened(task, lambda: self._in_time(reply))
            else:
                prediction = self._in_time(reply)
        except TimeoutError:
            self._report_late(task.id, 1, 1, self._store_when_done(task, reply))
            return _NOTHING
        except Exception:
            reply.cancel()
            raise
        reply.cancel()  # It is still under way if Label Studio turned out to have the prediction already.
        return prediction or _NOTHING

    def many_tasks(self, tasks: list[Task]) -> list[Any]:
        """One entry for each task."""
        if not self.identity.has_searches or all(source.tag == "video" for source in self.identity.config.sources):
            return [_NOTHING] * len(tasks)
        ready_in(Lane.BATCH, self.pool.workers())
        if self._can_store(tasks[0]):
            self._store_all([task.id for task in tasks if task.id is not None])
            return [_NOTHING] * len(tasks)
        return self._reply_with_all(tasks)

    def _store_all(self, task_ids: list[int]) -> None:
        """Through the API and not in the reply, so that each prediction shows at once and replaces a stale one."""
        assert self.project_id is not None
        run = BulkRun(self.api, self.pool, self.project_id, self.identity, videos=False)
        progress, failures = Progress(self.project_id, "retrieve"), list[tuple[int | None, str]]()
        answered = threading.Event()

        def work() -> None:
            for outcome in run.run(task_ids, progress):
                if outcome.error and answered.is_set():
                    self._report_now(outcome.item.id, str(outcome.error))
                elif outcome.error:
                    failures.append((outcome.item.id, str(outcome.error)))
            if answered.is_set():
                log.info("Finished %d tasks of project %d in the background.", progress.done, progress.project)

        if (running := self._start_run(work, answered.is_set)) is None:
            self._report_late(task_ids[0], len(task_ids), len(task_ids), is_continued=False)
            return
        try:
            self.caller.wait(running, self._deadline - time.monotonic())
        except TimeoutError:
            self._report_late(None, len(task_ids) - progress.done, len(task_ids), is_continued=True)
        finally:
            answered.set()
            self.problems[:0] = failures

    def _reply_with_all(self, tasks: list[Task]) -> list[Any]:
        """With what is done in time. Raises only if every task failed."""
        delivery = self._delivery(self.caller) if self._will_be_stored(tasks[0]) else None
        unwanted = Cancellation()
        self.caller.when_cancelled(lambda: unwanted.cancel(AbandonedError("The caller has hung up.")))

        def predict(index: int) -> Prediction | None:
            unwanted.check()
            if detect := self.identity.planner(tasks[index], self.project_id).preannotation():
                regions = self.pool.run(detect, Urgency.BULK, TASK_TIMEOUT_S, unwanted)
                return as_prediction(regions.results, self.identity.version)
            return None

        try:
            outcomes = list(stream(self.pool, range(len(tasks)), predict, deadline=self._deadline))
        finally:
            unwanted.cancel(AbandonedError("The reply has been sent."))
        self.caller.check()
        errors = {outcome.item: outcome.error for outcome in outcomes if outcome.error}
        if len(errors) == len(tasks):
            raise errors[0]
        self.problems += [(tasks[index].id, str(error)) for index, error in errors.items()]
        if late := set(range(len(tasks))) - {outcome.item for outcome in outcomes}:
            self._report_late(tasks[min(late)].id, len(late), len(tasks), is_continued=False)
        entries: list[Any] = [_NOTHING] * len(tasks)
        for outcome in outcomes:
            task_id = tasks[outcome.item].id
            if outcome.value and (
                not delivery or not task_id or delivery.claim_for_batch_reply(task_id, len(outcomes))
            ):
                entries[outcome.item] = outcome.value
        return entries

    def _store_when_done(self, task: Task, reply: Future[Regions]) -> bool:
        """Arrange for a late prediction to be stored, and say whether that is possible. If not, its job is dropped."""

        def store() -> None:
            assert task.id is not None
            delivery.store(task.id, as_prediction(reply.result().results, self.identity.version))

        if self._can_store(task):
            delivery = self._delivery(Cancellation())
            if self._start_run(store, is_answered=lambda: True):
                return True
        reply.cancel()
        return False

    def _start_run(self, work: Callable[[], None], is_answered: Callable[[], bool]) -> Future[None] | None:
        """Start work that may outlast the request. Gives None if there are too many such runs already."""

        def run() -> None:
            try:
                work()
            except Exception as error:
                if is_answered():  # Otherwise the request is still there to report it.
                    self._report_now(None, f"{presentable(error)} `samdino annotate` does the remaining tasks.")
                raise
            finally:
                _background_runs.release()

        return in_background(run) if _background_runs.acquire(blocking=False) else None

    def _in_time(self, reply: Future[Regions]) -> Prediction:
        regions = self.caller.wait(reply, self._deadline - time.monotonic())
        return as_prediction(regions.results, self.identity.version)

    def _will_be_stored(self, task: Task) -> bool:
        return self.caller.is_label_studio and self.project_id is not None and task.id is not None

    def _can_store(self, task: Task) -> bool:
        """Whether the API key works, and opens the same Label Studio that is asking."""
        if self._will_be_stored(task) and (stored := self._stored()) and task.id is not None:
            with suppress(LabelStudioError):
                state = stored.state(task.id)
                return state is not None and state.created_at == task.created_at
        return False

    def _stored(self) -> StoredPredictions | None:
        if self.project_id is None or not self.api.access.has_key:
            return None
        return StoredPredictions(self.quick_api, self.project_id)

    def _delivery(self, caller: Cancellation) -> Delivery:
        assert self.project_id is not None
        return Delivery(Claims(self.pool.redis, self.project_id), self._stored(), self.identity.version, caller)

    def _report_late(self, task_id: int | None, late: int, total: int, is_continued: bool) -> None:
        if is_continued:
            what_next = _IN_THE_BACKGROUND
        elif self.api.access.has_key:
            what_next = "Ask again for the rest, or run `samdino annotate`."
        else:
            what_next = (
                "Set LABEL_STUDIO_API_KEY on the front to have the rest imported in the background, or ask again."
            )
        self.problems.append((task_id, f"{late} of {total} tasks were not done in {self.timeout_s:g} s. {what_next}"))

    def _report_now(self, task_id: int | None, message: str) -> None:
        report_problem(self.pool.redis, place_of(self.project_id, task_id), message)


def place_of(project_id: int | None, task_id: int | None) -> str:
    """Where a problem happened, as the status page shows it."""
    project = f"project {project_id or '-'}"
    return f"{project}, task {task_id}" if task_id else project
