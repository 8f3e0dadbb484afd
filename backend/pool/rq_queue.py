"""Our use of RQ, with every override of its internals.

Each worker process has one queue. A job's key in Redis is also its lease: the caller renews the key while it waits,
and deletes it when it gives up. So a worker can tell which jobs nobody wants, even if their caller was killed.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from redis import RedisError
from rq import Queue, SimpleWorker
from rq.exceptions import StopRequested
from rq.job import Job

from backend.pool.connection import KEY_PREFIX
from backend.pool.messages import Envelope, ReplyEnvelope

LEASE_S = 6
_LEFTOVER_S = 60
"""How long the queue of a dead worker, or the replies to a dead caller, stay in Redis."""

TakeJob = Callable[[str, str, Envelope], None]
"""Is given a job's id, the name of its request's class, and its envelope. It must return at once."""


class JsonSerializer:
    """RQ's default is pickle, which would let whoever can write to Redis run code."""

    @staticmethod
    def dumps(value: Any, /) -> bytes:
        return msgspec.json.encode(value)

    @staticmethod
    def loads(data: bytes, /) -> Any:
        return msgspec.json.decode(data)


class _Queue(Queue):
    @classmethod
    def lmove(cls, connection: Any, queue_key: str, timeout: int | None) -> Any:
        """RQ would park the job in a second list, with keys that last a day. Here the caller resends a lost job."""
        return cls.lpop([queue_key], timeout, connection=connection)

    def get_redis_server_version(self) -> tuple[int, int, int]:
        """The oldest version that we support. Asking the server would cost each job a round trip."""
        return (6, 2, 0)


class _Worker(SimpleWorker):
    """Hands each job on instead of running it, so a job can never name an import path, a callback or a webhook.

    It keeps no records in Redis. RQ's own would outlive a killed worker, and `presence` says who is alive.
    """

    queue_class = _Queue
    max_connection_wait_time = 1.0
    take_job: TakeJob
    is_stopping: Callable[[], bool]

    def execute_job(self, job: Job, queue: Queue) -> None:
        self.take_job(job.id, job.func_name or "", msgspec.convert(job.args[0], Envelope))

    def check_for_suspension(self, burst: bool) -> None:
        if self.is_stopping():
            raise StopRequested

    def _do_nothing(self, *_: Any, **__: Any) -> None:
        pass

    register_birth = register_death = heartbeat = set_state = run_maintenance_tasks = _do_nothing
    subscribe = _install_signal_handlers = _do_nothing


def queue_of(redis: Any, worker_id: str) -> Queue:
    return _Queue(f"{KEY_PREFIX}-{worker_id}", connection=redis, serializer=JsonSerializer)


def enqueue(redis: Any, worker_id: str, job_id: str, envelope: Envelope) -> None:
    queue, name = queue_of(redis, worker_id), type(envelope.request).__name__
    lifetime_s = LEASE_S if envelope.reply_to else math.ceil(envelope.timeout_s)
    with redis.pipeline() as pipeline:
        queue.enqueue_call(name, (envelope,), job_id=job_id, description=name, ttl=lifetime_s, pipeline=pipeline)
        # RQ lists every queue for ever, and ours have a new name at each start of a worker.
        pipeline.srem(queue.redis_queues_keys, queue.key).expire(queue.key, _LEFTOVER_S).execute()


def consume(redis: Any, worker_id: str, take_job: TakeJob, is_stopping: Callable[[], bool]) -> None:
    """Take jobs from the worker's queue until it stops."""
    logging.getLogger("rq.worker").setLevel(logging.CRITICAL)  # It would report a lost connection every second.
    while not is_stopping():
        # An RQ worker ends when it meets a job that it cannot read, or when Redis is away as it starts.
        with suppress(RedisError):
            queue = queue_of(redis, worker_id)
            worker = _Worker([queue], connection=redis, serializer=JsonSerializer, prepare_for_work=False)
            worker.take_job, worker.is_stopping = take_job, is_stopping
            worker.work(logging_level="CRITICAL")
        time.sleep(0.2)


def finish(redis: Any, reply_to: str, reply: ReplyEnvelope) -> None:
    """Push the reply and delete the job in one step. RQ's own results would arrive 2 ms later."""
    pipeline = redis.pipeline().delete(Job.key_for(reply.job_id))
    if reply_to:
        pipeline.rpush(reply_to, msgspec.json.encode(reply)).expire(reply_to, _LEFTOVER_S)
    pipeline.execute()


def renew_leases(redis: Any, job_ids: Sequence[str]) -> list[str]:
    """Gives the jobs that no longer exist."""
    pipeline = redis.pipeline(transaction=False)
    for job_id in job_ids:
        pipeline.expire(Job.key_for(job_id), LEASE_S)
    return [job_id for job_id, exists in zip(job_ids, pipeline.execute(), strict=True) if not exists]


def end_lease(redis: Any, job_id: str) -> None:
    with suppress(RedisError):  # Then it lapses by itself.
        redis.delete(Job.key_for(job_id))


def without_lease(redis: Any, job_ids: Sequence[str]) -> list[str]:
    keys = [Job.key_for(job_id) for job_id in job_ids]
    if not keys or redis.exists(*keys) == len(keys):
        return []
    return [job_id for job_id, key in zip(job_ids, keys, strict=True) if not redis.exists(key)]
