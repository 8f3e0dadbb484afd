"""What the status page shows beyond the workers: the latest errors, and bulk runs."""

import logging
import time
from contextlib import suppress
from typing import Any

import msgspec
from redis import RedisError

from backend.pool.messages import KEY_PREFIX

log = logging.getLogger(__name__)

_PROBLEMS = f"{KEY_PREFIX}:problems"
_PROBLEMS_KEPT, _PROBLEMS_KEPT_S = 20, 24 * 3600
_RUN_EXPIRY_S = 5


class Problem(msgspec.Struct):
    at: float
    where: str
    message: str


class Run(msgspec.Struct):
    id: str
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


def hold_run(redis: Any, run: Run) -> bool:
    """Publish the run unless another holds its project. The hold lapses if not renewed every second or so."""
    key, record = _run_key(run), msgspec.json.encode(run)
    if redis.set(key, record, ex=_RUN_EXPIRY_S, nx=True):
        return True
    return _holds(redis, run) and bool(redis.set(key, record, ex=_RUN_EXPIRY_S))


def release_run(redis: Any, run: Run) -> None:
    with suppress(RedisError):
        if _holds(redis, run):
            redis.delete(_run_key(run))


def active_runs(redis: Any) -> list[Run]:
    records = [redis.get(key) for key in redis.scan_iter(f"{KEY_PREFIX}:run:*", count=1000)]
    return [msgspec.json.decode(record, type=Run) for record in records if record]


def _holds(redis: Any, run: Run) -> bool:
    holder = redis.get(_run_key(run))
    return bool(holder) and msgspec.json.decode(holder, type=Run).id == run.id


def _run_key(run: Run) -> str:
    return f"{KEY_PREFIX}:run:{run.project}:{run.source}"
