"""Sending requests to the pool, and receiving their replies."""

import threading
import time
from collections import Counter
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import msgspec
from redis import RedisError

from backend.cancellation import Cancellation
from backend.errors import DeadlineError, SamdinoError, UnavailableError, by_name, presentable
from backend.pool import rq_queue
from backend.pool.connection import KEY_PREFIX, connect, server_time, unavailable, using_redis
from backend.pool.messages import Envelope, Lane, Reply, ReplyEnvelope, Request, Urgency
from backend.pool.presence import Presence, live_workers, ready_in, slot_for

_ATTEMPTS = 2  # With more, an image that crashes workers would take down all of them.
_CHECK_EVERY_S = 0.25
_LISTEN_IDLE_S = 30


@dataclass
class _Attempt:
    """One job that a caller waits for."""

    envelope: Envelope
    reply: Future[Any]
    deadline: float
    number: int
    worker: Presence
    is_queued: bool = False


class Pool:
    """Safe to share between threads. One thread listens for all replies, so a request that waits costs nothing."""

    def __init__(self, redis_url: str) -> None:
        self.redis = connect(redis_url)
        self._attempts: dict[str, _Attempt] = {}
        self._reply_to = ""
        """The list that the listening thread reads. Empty while there is no such thread."""
        self._lock = threading.Lock()

    def workers(self) -> list[Presence]:
        with using_redis():
            return live_workers(self.redis)

    def send(self, request: Request[Any], urgency: Urgency, timeout_s: float) -> None:
        """Queue a job whose reply nobody waits for."""
        with using_redis():
            worker = _choose(request, urgency, live_workers(self.redis), Counter())
            envelope = Envelope(request, urgency, server_time(self.redis), timeout_s)
            rq_queue.enqueue(self.redis, worker.id, uuid4().hex, envelope)

    def submit(self, request: Request[Reply], urgency: Urgency, timeout_s: float) -> Future[Reply]:
        """Queue a job. If its worker dies it is sent once more, and if the future is cancelled it is dropped."""
        reply: Future[Reply] = Future()
        deadline = time.monotonic() + timeout_s
        with using_redis():
            self._attempt(Envelope(request, urgency, server_time(self.redis), timeout_s), reply, deadline, 1)
        return reply

    def run(
        self, request: Request[Reply], urgency: Urgency, timeout_s: float, caller: Cancellation | None = None
    ) -> Reply:
        """Give the job's reply, or raise its error."""
        reply = self.submit(request, urgency, timeout_s)
        try:
            return caller.wait(reply) if caller else reply.result()
        finally:
            reply.cancel()

    def _attempt(self, envelope: Envelope, reply: Future[Any], deadline: float, number: int) -> None:
        job_id, workers = uuid4().hex, live_workers(self.redis)
        with self._lock:
            unfinished = Counter(attempt.worker.id for attempt in self._attempts.values())
            worker = _choose(envelope.request, envelope.urgency, workers, unfinished)
            if not self._reply_to:
                self._reply_to = f"{KEY_PREFIX}:replies:{uuid4().hex}"
                threading.Thread(target=self._listen, name="replies", daemon=True).start()
            envelope.reply_to = self._reply_to
            attempt = self._attempts[job_id] = _Attempt(envelope, reply, deadline, number, worker)
        try:
            rq_queue.enqueue(self.redis, worker.id, job_id, envelope)
        except RedisError:
            self._forget(job_id)
            raise
        attempt.is_queued = True
        reply.add_done_callback(lambda _: self._give_up(job_id))

    def _forget(self, job_id: str) -> _Attempt | None:
        with self._lock:
            return self._attempts.pop(job_id, None)

    def _give_up(self, job_id: str) -> None:
        if self._forget(job_id):
            rq_queue.end_lease(self.redis, job_id)

    def _listen(self) -> None:
        checked_at = busy_at = time.monotonic()
        while True:
            try:
                if popped := self.redis.blpop(self._reply_to, timeout=_CHECK_EVERY_S):
                    self._receive(popped[1])
                    busy_at = time.monotonic()
                if time.monotonic() - checked_at >= _CHECK_EVERY_S:
                    self._check_attempts()
                    checked_at = time.monotonic()
            except Exception as raised:  # This thread must go on, because it also ends the jobs at their deadlines.
                error = unavailable(raised) if isinstance(raised, RedisError) else presentable(raised)
                for job_id in self._attempts.copy():
                    if attempt := self._forget(job_id):
                        _fail(attempt, error)
                time.sleep(_CHECK_EVERY_S)
            with self._lock:
                if not self._attempts and time.monotonic() - busy_at > _LISTEN_IDLE_S:
                    self._reply_to = ""
                    return

    def _receive(self, message: bytes) -> None:
        try:
            received = msgspec.json.decode(message, type=ReplyEnvelope)
        except msgspec.DecodeError:
            return  # It names no job, so there is nobody to tell.
        if (attempt := self._forget(received.job_id)) is None:
            return
        if received.error:
            _fail(attempt, by_name(received.error)(received.message))
            return
        try:
            reply = msgspec.json.decode(received.reply, type=attempt.envelope.request.reply_type)
        except msgspec.DecodeError:
            _fail(attempt, SamdinoError("A worker's reply cannot be read. Run the same samdino version everywhere."))
            return
        with suppress(InvalidStateError):  # The caller has just cancelled.
            attempt.reply.set_result(reply)

    def _check_attempts(self) -> None:
        """Renew the leases, end the jobs that are past their deadline, and resend those that are lost."""
        attempts = {job_id: attempt for job_id, attempt in self._attempts.copy().items() if attempt.is_queued}
        if not attempts:
            return
        vanished = set(rq_queue.renew_leases(self.redis, list(attempts)))
        alive = {worker.id for worker in live_workers(self.redis)}
        # A job also vanishes when it is finished, and a worker may reply just before it ends.
        while message := self.redis.lpop(self._reply_to):
            self._receive(message)
        for job_id, attempt in attempts.items():
            if time.monotonic() >= attempt.deadline:
                lane = attempt.worker.lane
                _fail(
                    attempt, DeadlineError(f"The {lane} lane did not answer in time. Add workers or a faster device.")
                )
            elif (job_id in vanished or attempt.worker.id not in alive) and self._forget(job_id):
                rq_queue.end_lease(self.redis, job_id)
                self._resend(attempt)

    def _resend(self, lost: _Attempt) -> None:
        try:
            if lost.number == _ATTEMPTS:
                raise UnavailableError(
                    f"Two {lost.worker.lane} workers in a row stopped while on this job. Check their logs and memory."
                )
            with using_redis():
                self._attempt(lost.envelope, lost.reply, lost.deadline, lost.number + 1)
        except UnavailableError as error:
            _fail(lost, error)


def _choose(request: Request[Any], urgency: Urgency, workers: list[Presence], unfinished: Counter[str]) -> Presence:
    """`unfinished` counts this caller's jobs by the id of their worker."""
    ready = ready_in(request.lane, workers)
    ready = [worker for worker in ready if worker.own_models == request.wanted_models] or ready
    if request.lane == Lane.BATCH and urgency == Urgency.BULK:
        # A bulk run never comes back to an image, so it gains more from keeping every worker busy than from caches.
        fewest = min(unfinished[worker.id] for worker in ready)
        ready = [worker for worker in ready if unfinished[worker.id] == fewest]
    by_slot = {worker.slot: worker for worker in ready}
    return by_slot[slot_for(request.affinity, by_slot)]


def _fail(attempt: _Attempt, error: SamdinoError) -> None:
    with suppress(InvalidStateError):  # It has just been answered or cancelled.
        attempt.reply.set_exception(error)
