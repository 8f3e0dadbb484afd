"""What each of Label Studio's requests means. Both HTTP hosts call this."""

import threading
import time
from contextlib import suppress
from typing import Any

from backend.errors import AbandonedError, InputError, SamdinoError, SupersededError, UnavailableError
from backend.jobs.naming import NAMING_WAIT_S
from backend.jobs.planning import Planner
from backend.jobs.requests import FindCandidates, Found
from backend.label_studio.api.client import Api
from backend.label_studio.config.parsing import parse_config
from backend.label_studio.protocol import Context, PredictRequest, SetupRequest, WebhookRequest, as_prediction
from backend.pool.activity import report_problem
from backend.pool.messages import Lane, Urgency
from backend.pool.presence import pool_models, ready_in
from backend.preannotation.identity import identity_of, models_version
from backend.preannotation.lookahead import Lookahead
from backend.server.caller import Caller
from backend.server.metrics import Metrics
from backend.server.preannotating import Preannotating, place_of
from backend.settings import Settings
from backend.wiring import label_studio_api, pool_client
from model_adapters.names import DEFAULT_DETECTOR, ModelName, ModelPair

Json = dict[str, Any]

_WATCH_S = 0.25
_WHILE_ANSWERING_S = 5
_HINTING_ACTIONS = ("ANNOTATION_CREATED", "TASKS_CREATED", "PROJECT_UPDATED")


class Front:
    def __init__(self, settings: Settings) -> None:
        self.pool, self._api = pool_client(settings), label_studio_api(settings)
        self._quick_api = Api(self._api.access, _WHILE_ANSWERING_S)
        self.metrics = Metrics(self.pool)
        self.models = ModelPair(ModelName.of(settings.detector or DEFAULT_DETECTOR), ModelName.of(settings.segmenter))
        """The batch workers' models as last seen, so that `/setup` waits for nothing."""
        self._timeout_s = settings.predict_timeout
        self._lookahead = Lookahead(self.pool, self._api, self._current_models, settings.lookahead)
        threading.Thread(target=self._watch_models, name="models", daemon=True).start()

    def setup(self, request: SetupRequest) -> Json:
        version = self._version_for(request.schema)
        self._lookahead.notice_request(request, version)
        return {"model_version": version}

    def webhook(self, request: WebhookRequest) -> Json:
        if request.project and request.action in _HINTING_ACTIONS:
            self._lookahead.notice_webhook(request.project.id, request.task.id if request.task else None)
        return {"status": "ok"}

    def check_ready(self) -> None:
        workers = self.pool.workers()
        ready_in(Lane.INTERACTIVE, workers)
        self.models = pool_models(workers)

    def predict(self, request: PredictRequest, caller: Caller) -> Json:
        if not request.tasks:
            return {"results": []}
        try:
            with self.metrics.timing("interactive" if request.context else "preannotation"):
                if request.context:
                    return self._interact(request, request.context, caller)
                return self._preannotate(request, caller)
        except AbandonedError:
            raise
        except SamdinoError as error:
            self._report(request, request.tasks[0].id, str(error))
            raise

    def _interact(self, request: PredictRequest, context: Context, caller: Caller) -> Json:
        if len(request.tasks) != 1:
            raise InputError("A request with a context must hold exactly one task.")
        task, deadline = request.tasks[0], time.monotonic() + self._timeout_s

        def find_candidates(search: FindCandidates) -> list[Found]:
            try:
                return self.pool.run(search, Urgency.NOW, NAMING_WAIT_S + 1, caller).found
            except SamdinoError:
                caller.check()
                return []  # A mask under a guessed label is better than no mask.

        config, version = parse_config(request.label_config), self._version_for(request.label_config)
        planner = Planner(config, task, request.project_id, self._current_models, find_candidates)
        results: list[Json] = []
        if job := planner.interactive(context.result):
            with suppress(SupersededError):  # The editor has already dropped this request.
                results = self.pool.run(job, Urgency.NOW, deadline - time.monotonic(), caller).results
            self._lookahead.notice_request(request, version, task.id)
        for complaint in planner.complaints:
            self._report(request, task.id, complaint)
        return {"results": [as_prediction(results, version)]}

    def _preannotate(self, request: PredictRequest, caller: Caller) -> Json:
        identity = identity_of(request.label_config, self._current_models())
        answer = Preannotating(
            self.pool, self._api, self._quick_api, identity, request.project_id, self._timeout_s, caller
        )
        if len(request.tasks) > 1:
            results = answer.many_tasks(request.tasks)
        else:
            try:
                results = [answer.opened_task(request.tasks[0])]
            finally:
                self._lookahead.notice_request(request, identity.version, request.tasks[0].id)
        for task_id, message in answer.problems[-5:]:
            self._report(request, task_id, message)
        reply: Json = {"results": results}
        if answer.problems:
            reply["errors"] = [{"task": task_id, "error": message} for task_id, message in answer.problems]
        return reply

    def _version_for(self, label_config: object) -> str:
        if isinstance(label_config, str):
            with suppress(InputError):  # A predict request reports what is wrong with the config.
                return identity_of(label_config, self.models).version
        return models_version(self.models)

    def _report(self, request: PredictRequest, task_id: int | None, message: str) -> None:
        report_problem(self.pool.redis, place_of(request.project_id, task_id), message)

    def _current_models(self) -> ModelPair:
        with suppress(UnavailableError):  # Then sending a job fails too, and reports the cause.
            self.models = pool_models(self.pool.workers())
        return self.models

    def _watch_models(self) -> None:
        while True:
            self._current_models()
            time.sleep(_WATCH_S)
