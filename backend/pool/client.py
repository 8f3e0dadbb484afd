"""Sending a job to the pool and waiting for its answer."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import msgspec
from redis import RedisError
from rq import Queue
from rq.job import Job

from backend.errors import DeadlineError, UnavailableError, by_name
from backend.pool.messages import (
    LEFTOVER_S,
    JsonSerializer,
    Lane,
    Order,
    Reply,
    Urgency,
    connect,
    latest_key,
    queue_name,
    reply_key,
)
from backend.pool.presence import EXPIRY_S, Presence, live_workers, ready_in, slot_for

QUEUE_LIMIT = 128
_ATTEMPTS = 2  # More, and an image that crashes workers would take down all of them.


@dataclass(frozen=True)
class Call:
    function: str
    payload: Any
    lane: Lane
    urgency: Urgency
    affinity: str = ""
    """Calls with the same key reach the same worker, in lanes whose workers have their own queues."""
    prompt_key: str = ""
    """A newer call with the same key supersedes this one."""


class Pool:
    """Safe to share between threads."""

    def __init__(self, redis_url: str) -> None:
        self.redis = connect(redis_url)
        self._queues: dict[str, Queue] = {}

    def workers(self) -> list[Presence]:
        with queue_server():
            return live_workers(self.redis)

    def send(self, call: Call, timeout_s: float) -> None:
        """Queue a job that nobody waits for."""
        with queue_server():
            self._enqueue(call, Order(call.payload, call.urgency), timeout_s)

    def run(self, call: Call, timeout_s: float) -> Any:
        """Give the job's value or raise its error. A job lost with its worker is sent once more."""
        deadline = time.monotonic() + timeout_s
        order = Order(call.payload, call.urgency, call.prompt_key, uuid4().hex)
        for attempt in range(_ATTEMPTS):
            with queue_server():
                job, takers = self._enqueue(call, order, deadline - time.monotonic(), again=attempt > 0)
                answer = None
                try:
                    answer = self._wait(job, takers, deadline)
                finally:
                    if answer is None:
                        self._forget(job)
            if answer is None:
                continue
            reply = msgspec.json.decode(answer, type=Reply)
            if reply.error:
                raise by_name(reply.error)(reply.message)
            return reply.value
        raise UnavailableError(
            f"Two {call.lane} workers in a row stopped while on this job. Check their logs and memory."
        )

    def queue_length(self, worker: Presence, urgency: Urgency) -> int:
        with queue_server():
            return self._queue(worker, urgency).count

    def _queue(self, worker: Presence, urgency: Urgency) -> Queue:
        name = queue_name(worker.lane, worker.group, urgency)
        if name not in self._queues:  # A new Queue asks the server for its version.
            self._queues[name] = Queue(name, connection=self.redis, serializer=JsonSerializer)
        return self._queues[name]

    def _enqueue(
        self, call: Call, order: Order, timeout_s: float, *, again: bool = False
    ) -> tuple[Job, list[Presence]]:
        ready = {worker.slot: worker for worker in ready_in(call.lane, live_workers(self.redis))}
        chosen = ready[slot_for(call.affinity, ready)]
        queue = self._queue(chosen, call.urgency)
        if queue.count >= QUEUE_LIMIT:
            raise UnavailableError(f"The {call.lane} queue is full ({QUEUE_LIMIT} jobs). Try again, or add workers.")
        seconds = max(math.ceil(timeout_s), 1)
        with self.redis.pipeline() as pipeline:
            job = queue.enqueue_call(
                call.function,
                args=(order,),
                job_id=uuid4().hex,
                description=call.function,
                ttl=seconds,
                timeout=seconds,
                result_ttl=0,
                failure_ttl=LEFTOVER_S,
                pipeline=pipeline,
            )
            if order.prompt_key:  # A second attempt must not pass itself off as newer than a later click.
                pipeline.set(latest_key(order.prompt_key), order.caller, ex=seconds, nx=again)
            pipeline.execute()
        return job, [worker for worker in ready.values() if worker.group == chosen.group]

    def _wait(self, job: Job, takers: list[Presence], deadline: float) -> bytes | None:
        """Give the reply, or None once it is clear that none will come."""
        unseen = 0
        while (popped := self.redis.blpop(reply_key(job.id), timeout=1)) is None:
            if time.monotonic() >= deadline:
                raise DeadlineError(
                    f"The {takers[0].lane} lane did not answer in time. Add workers or a faster device."
                )
            starts = {worker.start for worker in live_workers(self.redis) if worker.group == takers[0].group}
            if taken_by := self.redis.hget(job.key, "worker_name"):
                lost = taken_by.decode().partition(".")[0] not in starts
            else:
                # A job is in no list for a moment after it is popped, and for good if the worker dies just then.
                unseen = unseen + 1 if self.redis.lpos(self._queues[job.origin].key, job.id) is None else 0
                lost = not starts or unseen >= EXPIRY_S
            if lost:
                return self.redis.lpop(reply_key(job.id))
        return popped[1]

    def _forget(self, job: Job) -> None:
        with suppress(RedisError):
            self.redis.pipeline().lrem(self._queues[job.origin].key, 0, job.id).expire(job.key, LEFTOVER_S).execute()


@contextmanager
def queue_server() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise UnavailableError(
            f"The queue server cannot be used ({type(error).__name__}). Check that it runs, "
            "and that REDIS_URL is right."
        ) from None
