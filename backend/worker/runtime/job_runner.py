"""Running every job that a worker takes, each on a thread of its own, so that none waits for another's download."""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import msgspec
from redis import RedisError

from backend import limits
from backend.errors import AbandonedError, SamdinoError, SupersededError, UnavailableError, presentable
from backend.pool import rq_queue
from backend.pool.connection import server_time, using_redis
from backend.pool.messages import Envelope, ReplyEnvelope, Request
from backend.worker.runtime.job import QueuedJob, Resources

log = logging.getLogger(__name__)

Handlers = Mapping[type[Request[Any]], Callable[[Any, QueuedJob], Any]]
"""A worker runs nothing but the functions in this table."""


class JobRunner:
    def __init__(self, redis: Any, handlers: Handlers, resources: Resources) -> None:
        self._redis, self._handlers, self._resources, self._watchdog = redis, handlers, resources, resources.watchdog
        self._kinds = {kind.__name__: kind for kind in handlers}
        self._threads = ThreadPoolExecutor(limits.WAITING_REQUESTS, "job")
        self.jobs: dict[str, QueuedJob] = {}
        self._newest: dict[str, tuple[float, QueuedJob]] = {}
        """By a request's `object_key`: its newest job, and when that was sent."""
        self._lock = threading.Lock()

    def take(self, job_id: str, name: str, envelope: Envelope) -> None:
        job = QueuedJob(
            self._resources, envelope.urgency, envelope.timeout_s, lambda: server_time(self._redis) - envelope.sent_at
        )
        if len(self.jobs) >= limits.WAITING_REQUESTS:
            full = f"The worker's queue is full ({limits.WAITING_REQUESTS} jobs). Try again, or add workers."
            self._reply(envelope, _failure(job_id, UnavailableError(full)))
            return
        self.jobs[job_id] = job
        self._threads.submit(self._run, job_id, name, envelope, job)

    def drop_unwanted(self) -> None:
        """Cancel the jobs whose callers have given up, or are gone. Call this several times a second."""
        jobs = self.jobs.copy()
        with suppress(RedisError):
            for job_id in rq_queue.without_lease(self._redis, list(jobs)):
                jobs[job_id].cancel(AbandonedError("Nobody waits for this job any more."))

    def _run(self, job_id: str, name: str, envelope: Envelope, job: QueuedJob) -> None:
        self._watchdog.expect(job, envelope.timeout_s)
        try:
            with using_redis():
                encoded = msgspec.json.encode(self._handle(name, envelope, job))
            self._reply(envelope, ReplyEnvelope(job_id, msgspec.Raw(encoded)))
        except AbandonedError:
            pass  # If its caller is still there, Redis has lost the job, and the caller sends it again.
        except Exception as raised:
            error = presentable(raised)
            if not isinstance(error, SupersededError | UnavailableError):
                log.warning("A job failed. %s", error)
            self._reply(envelope, _failure(job_id, error))
        finally:
            self._watchdog.release(job)
            del self.jobs[job_id]

    def _handle(self, name: str, envelope: Envelope, job: QueuedJob) -> Any:
        if (kind := self._kinds.get(name)) is None:
            raise SamdinoError(f"This worker has no job {name[:40]!r}. Run the same samdino version everywhere.")
        request = msgspec.convert(envelope.request, kind)
        if not (key := request.object_key):
            return self._handlers[kind](request, job)
        self._supersede_older(key, envelope.sent_at, job)
        try:
            return self._handlers[kind](request, job)
        finally:
            with self._lock:
                if self._newest.get(key) == (envelope.sent_at, job):
                    del self._newest[key]

    def _supersede_older(self, key: str, sent_at: float, job: QueuedJob) -> None:
        with self._lock:
            other_sent_at, other = self._newest.get(key, (0, None))
            if other_sent_at > sent_at:  # This job was sent again after a worker died, or its thread started late.
                raise SupersededError
            self._newest[key] = sent_at, job
        if other:
            other.cancel(SupersededError())

    def _reply(self, envelope: Envelope, reply: ReplyEnvelope) -> None:
        with suppress(RedisError):  # The caller meets the same outage.
            rq_queue.finish(self._redis, envelope.reply_to, reply)


def _failure(job_id: str, error: SamdinoError) -> ReplyEnvelope:
    return ReplyEnvelope(job_id, error=type(error).__name__, message=str(error))
