"""Answering a predict without a context in time: with what is done, and the rest left to the backlog."""

import time
from typing import Any

from backend.errors import SamdinoError, UnavailableError
from backend.jobs.planning import Planner
from backend.jobs.streaming import stream
from backend.label_studio.config.parsing import parse_config
from backend.label_studio.protocol import Prediction, PredictRequest, Task
from backend.pool.client import Pool
from backend.pool.messages import Urgency
from backend.server.backlog import Backlog
from backend.server.predictions import STORING_S, Pending, Predictions

_NOTHING: list[Any] = []
"""Makes Label Studio ask again later, where `{"result": []}` would be stored as "no objects here"."""


class Preannotating:
    def __init__(self, request: PredictRequest, version: str, predictions: Predictions, backlog: Backlog) -> None:
        self._config, self._project_id, self._tasks = (
            parse_config(request.label_config),
            request.project_id,
            request.tasks,
        )
        self._version, self._predictions, self._backlog = version, predictions, backlog
        self._started: dict[int, Pending] = {}
        self.is_an_opened_task = len(request.tasks) == 1
        self.problems: list[tuple[Task, str]] = []

    def planner(self, task: Task) -> Planner:
        return Planner(self._config, task, self._project_id)

    def within(self, pool: Pool, timeout_s: float) -> list[Any]:
        """One entry for each task. Raises only if every task failed."""
        deadline, tasks = time.monotonic() + timeout_s, self._tasks
        held = [self._backlog.holds(self._project_id, task) for task in tasks]
        left = {index for index in range(len(tasks)) if self.is_an_opened_task or not held[index]}
        done: dict[int, Prediction] = {}
        errors: dict[int, SamdinoError] = {}
        for outcome in stream(pool, sorted(left), self._predict_now):
            if outcome:
                left.remove(outcome.item)
                if outcome.error:
                    errors[outcome.item] = outcome.error
                elif outcome.prediction:
                    done[outcome.item] = outcome.prediction
            if time.monotonic() >= deadline:
                break
        if len(errors) == len(tasks):
            raise errors[0]

        # The backlog has the time to wait for a worker or a queue server that is restarting.
        left |= {index for index, error in errors.items() if isinstance(error, UnavailableError)}
        self.problems = [(tasks[index], str(error)) for index, error in errors.items() if index not in left]
        if rest := [tasks[index] for index in sorted(left)]:
            what_next = self._backlog.take(self._project_id, rest, self._version, self._predict_later)
            self.problems.append(
                (rest[0], f"{len(rest)} of {len(tasks)} tasks were not done in {timeout_s:g} s. {what_next}")
            )
        ours = {
            index
            for index in done
            if self._predictions.hand_over(self._started[index])
            and self._backlog.claim_for_reply(self._project_id, tasks[index], held[index])
        }
        if self.is_an_opened_task and done and not ours:
            time.sleep(STORING_S)  # Then the editor gets the other request's prediction with either reply.
        self._started.clear()
        return [done[index] if index in ours else _NOTHING for index in range(len(tasks))]

    def _predict_now(self, index: int) -> Prediction | None:
        if (
            pending := self._start(self._tasks[index], Urgency.NOW if self.is_an_opened_task else Urgency.BULK)
        ) is None:
            return None
        self._started[index] = pending
        return pending.future.result()

    def _predict_later(self, task: Task) -> Prediction | None:
        pending = self._start(task, Urgency.BULK)
        return pending.future.result() if pending else None

    def _start(self, task: Task, urgency: Urgency) -> Pending | None:
        call = self.planner(task).preannotation(urgency)
        return self._predictions.start(call, task.id, self._version) if call else None
