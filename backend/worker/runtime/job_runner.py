"""RQ workers as threads of one process. They share its loaded models, and never fork."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import uuid4

import msgspec
from redis import RedisError
from rq import Queue, SimpleWorker
from rq.exceptions import StopRequested
from rq.job import Job
from rq.timeouts import BaseDeathPenalty

from backend.errors import SamdinoError, SupersededError, UnavailableError, presentable
from backend.pool.client import queue_server
from backend.pool.messages import LEFTOVER_S, JsonSerializer, Order, Reply, connect, reply_key
from backend.worker.runtime.job import Assignment
from backend.worker.runtime.model_thread import ModelThread
from backend.worker.runtime.watchdog import Watchdog

log = logging.getLogger(__name__)

JobFunction = Callable[[Any, Assignment], Any]


class _TableJob(Job):
    """A job that can name nothing but a row of its worker's table: no import path, callback or webhook."""

    consumers: "Consumers"
    success_callback = failure_callback = stopped_callback = None

    @property
    def func(self) -> Callable[..., Any]:
        return partial(self.consumers.perform, self)

    def send_webhooks(self, *_: Any, **__: Any) -> None:
        pass


class _LeftToWatchdog(BaseDeathPenalty):
    """RQ's time-out is a signal, which reaches neither a thread nor native code."""

    def setup_death_penalty(self) -> None:
        pass

    def cancel_death_penalty(self) -> None:
        pass


class _PoppedQueue(Queue):
    @classmethod
    def lmove(cls, connection: Any, queue_key: str, timeout: int | None) -> Any:
        """RQ would park the job in a second list, with keys that last a day. Here the caller resends a lost job."""
        return cls.lpop([queue_key], timeout, connection=connection)


class _ThreadWorker(SimpleWorker):
    queue_class = _PoppedQueue
    death_penalty_class = _LeftToWatchdog
    max_connection_wait_time = 1.0

    def _install_signal_handlers(self) -> None:
        pass

    def check_for_suspension(self, burst: bool) -> None:
        """RQ calls this before each job. Its own check would cost a round trip."""
        if self.job_class.consumers.stopping:  # type: ignore[attr-defined]
            raise StopRequested

    def subscribe(self) -> None:
        """RQ's remote commands are of no use here."""


class Consumers:
    def __init__(
        self, redis_url: str, start: str, functions: Mapping[str, JobFunction], models: ModelThread, watchdog: Watchdog
    ) -> None:
        self._functions = functions
        self.running: set[str] = set()
        self.stopping = False
        self._redis = connect(redis_url)
        self._start, self._models, self._watchdog = start, models, watchdog
        self._job_class = type("TableJob", (_TableJob,), {"consumers": self})
        # Every thread would report a lost connection, once a second. The worker's heartbeat says it once.
        logging.getLogger("rq.worker").setLevel(logging.CRITICAL)

    def listen(self, queue_names: Sequence[str]) -> None:
        """Add one thread, which takes one job at a time from the first of these queues that has any."""
        threading.Thread(target=self._work, args=(queue_names,), name="jobs", daemon=True).start()

    def perform(self, job: Job, argument: Any) -> None:
        order, timeout_s = msgspec.convert(argument, Order), job.timeout or 0
        deadline = time.monotonic() + timeout_s
        assignment = Assignment(
            order.caller or job.id, order.urgency, order.prompt_key, deadline, self._redis, self._start, self._models
        )
        self.running.add(job.id)
        self._watchdog.expect(job.id, timeout_s)
        try:
            reply = self._reply(job.func_name or "", order, assignment)
            if order.caller:
                self._redis.pipeline().rpush(reply_key(job.id), reply).expire(reply_key(job.id), LEFTOVER_S).execute()
        finally:
            self._watchdog.release(job.id)
            self.running.discard(job.id)

    def _reply(self, name: str, order: Order, assignment: Assignment) -> bytes:
        try:
            if name not in self._functions:
                raise SamdinoError(f"This worker has no job {name[:40]!r}. Run the same samdino version everywhere.")
            with queue_server():
                return msgspec.json.encode(Reply(self._functions[name](order.payload, assignment)))
        except Exception as raised:
            error = presentable(raised)
            if not isinstance(error, SupersededError | UnavailableError):
                log.warning("A job failed. %s", error)
            return msgspec.json.encode(Reply(error=type(error).__name__, message=str(error)))

    def _work(self, queue_names: Sequence[str]) -> None:
        while not self.stopping:  # An RQ worker gives up if Redis is away when it ends a job.
            with suppress(RedisError):
                _ThreadWorker(
                    list(queue_names),
                    name=f"{self._start}.{uuid4().hex[:8]}",
                    connection=self._redis,
                    serializer=JsonSerializer,
                    job_class=self._job_class,
                    worker_ttl=30,
                    maintenance_interval=30,
                    log_job_description=False,
                ).work(logging_level="CRITICAL")
            time.sleep(1)
