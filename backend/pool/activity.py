"""What the status page shows beyond the workers: the latest errors, and bulk runs."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import uuid4

import msgspec
from redis import RedisError

from backend.pool.connection import KEY_PREFIX

log = logging.getLogger(__name__)

_PROBLEMS = f"{KEY_PREFIX}:problems"
_PROBLEMS_KEPT, _PROBLEMS_KEPT_S = 20, 24 * 3600
_RUN_EXPIRY_S = 5


class Problem(msgspec.Struct):
    at: float
    where: str
    message: str


class Progress(msgspec.Struct):
    """Of one bulk run."""

    project: int
    source: str
    total: int = 0
    done: int = 0
    failed: int = 0


def report_problem(redis: Any, where: str, message: str) -> None:
    log.warning("%s: %s", where, message)
    record = msgspec.json.encode(Problem(time.time(), where, message))
    with suppress(RedisError):
        redis.pipeline().lpush(_PROBLEMS, record).ltrim(_PROBLEMS, 0, _PROBLEMS_KEPT - 1).expire(
            _PROBLEMS, _PROBLEMS_KEPT_S
        ).execute()


def latest_problems(redis: Any) -> list[Problem]:
    return [msgspec.json.decode(record, type=Problem) for record in redis.lrange(_PROBLEMS, 0, -1)]


@contextmanager
def showing(redis: Any, progress: Progress) -> Iterator[None]:
    """Keep a run's progress on the status page. It disappears by itself if the process is killed."""
    key, ended = f"{KEY_PREFIX}:run:{uuid4().hex}", threading.Event()

    def publish() -> None:
        while not ended.is_set():
            with suppress(RedisError):
                redis.set(key, msgspec.json.encode(progress), ex=_RUN_EXPIRY_S)
            ended.wait(1)

    publishing = threading.Thread(target=publish, name="progress", daemon=True)
    publishing.start()
    try:
        yield
    finally:
        ended.set()
        publishing.join()
        with suppress(RedisError):
            redis.delete(key)


def active_runs(redis: Any) -> list[Progress]:
    records = [redis.get(key) for key in redis.scan_iter(f"{KEY_PREFIX}:run:*", count=1000)]
    return [msgspec.json.decode(record, type=Progress) for record in records if record]
