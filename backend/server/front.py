"""What each of Label Studio's requests means. Both HTTP hosts call this."""

import threading
import time
from contextlib import suppress
from typing import Any

from backend.errors import InputError, SamdinoError, SupersededError, UnavailableError
from backend.jobs.planning import Planner
from backend.jobs.requests import model_version
from backend.label_studio.config.parsing import parse_config
from backend.label_studio.protocol import (
    Context,
    PredictRequest,
    SetupRequest,
    Task,
    WebhookRequest,
    as_prediction,
)
from backend.pool.activity import report_problem
from backend.pool.messages import Lane, Urgency
from backend.pool.presence import ready_in
from backend.preannotation.lookahead import WARM_UP_TIMEOUT_S, Lookahead
from backend.server.backlog import Backlog
from backend.server.metrics import Metrics
from backend.server.naming_searches import NamingSearches
from backend.server.preannotating import Preannotating
from backend.server.predictions import Predictions
from backend.settings import Settings
from backend.wiring import label_studio_api, pool_client
from model_adapters.names import DEFAULT_DETECTOR

Json = dict[str, Any]

_WATCH_S = 0.25


class Front:
    def __init__(self, settings: Settings) -> None:
        self.pool, api = pool_client(settings), label_studio_api(settings)
        self.metrics = Metrics(self.pool)
        self.version = model_version(settings.detector or DEFAULT_DETECTOR, settings.segmenter)
        """The batch workers' model version as last seen, so that `/setup` waits for nothing."""
        self._timeout_s = settings.predict_timeout
        self._predictions = Predictions(self.pool)
        self._backlog = Backlog(self.pool, api)
        self._naming = NamingSearches(self.pool)
        self._lookahead = Lookahead(
            self.pool, api, self._predictions, self._naming, lambda: self.version, settings.lookahead
        )
        threading.Thread(target=self._watch, name="version", daemon=True).start()

    def setup(self, request: SetupRequest) -> Json:
        self._lookahead.hint(request.project_id)
        return {"model_version": self.version}

    def webhook(self, request: WebhookRequest) -> Json:
        if request.project and request.action in ("ANNOTATION_CREATED", "TASKS_CREATED"):
            self._lookahead.hint(request.project.id, request.task.id if request.task else None)
        return {"status": "ok"}

    def check_ready(self) -> None:
        workers = self.pool.workers()
        ready_in(Lane.INTERACTIVE, workers)
        self.version = ready_in(Lane.BATCH, workers)[0].version

    def predict(self, request: PredictRequest) -> Json:
        if not request.tasks:
            return {"results": []}
        try:
            with self.metrics.timing("interactive" if request.context else "preannotation"):
                return self._interact(request, request.context) if request.context else self._preannotate(request)
        except SamdinoError as error:
            self._report(request, request.tasks[0], str(error))
            raise

    def _interact(self, request: PredictRequest, context: Context) -> Json:
        if len(request.tasks) != 1:
            raise InputError("A request with a context must hold exactly one task.")
        task = request.tasks[0]
        results: list[Json] = []
        planner = Planner(parse_config(request.label_config), task, request.project_id, detect=self._naming.result)
        if call := planner.interactive(context.result):
            with suppress(SupersededError):  # The editor has already dropped this request.
                value = self.pool.run(call, self._timeout_s)
                results = value if isinstance(value, list) else value["result"]
            self._lookahead.hint(request.project_id, task.id)
        for complaint in planner.complaints:
            self._report(request, task, complaint)
        return {"results": [as_prediction(results, self.version)]}

    def _preannotate(self, request: PredictRequest) -> Json:
        answer = Preannotating(request, self.version, self._predictions, self._backlog)
        if answer.is_an_opened_task:
            with suppress(SamdinoError):
                planner = answer.planner(request.tasks[0])
                for call in planner.warm_ups(Urgency.SOON):
                    self.pool.send(call, WARM_UP_TIMEOUT_S)
                # Done while the task opens, on the same detection. Later, a busy browser could starve the batch lane.
                for call in planner.naming_searches(Urgency.NOW):
                    self._naming.start(call)
        try:
            results = answer.within(self.pool, self._timeout_s)
        finally:
            if answer.is_an_opened_task:
                self._lookahead.hint(request.project_id, request.tasks[0].id)
        for task, message in answer.problems[-5:]:
            self._report(request, task, message)
        errors = [{"task": task.id, "error": message} for task, message in answer.problems]
        return {"results": results, **({"errors": errors} if errors else {})}

    def _report(self, request: PredictRequest, task: Task, message: str) -> None:
        report_problem(self.pool.redis, f"project {request.project_id or '-'}, task {task.id or '-'}", message)

    def _watch(self) -> None:
        while True:
            with suppress(UnavailableError):
                self.version = ready_in(Lane.BATCH, self.pool.workers())[0].version
            time.sleep(_WATCH_S)
