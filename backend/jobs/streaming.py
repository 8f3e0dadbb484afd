"""Sending many tasks through the pool, with a limited number under way at a time."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from backend.errors import SamdinoError, UnavailableError, presentable
from backend.pool.client import Pool
from backend.pool.messages import Lane
from backend.threads import in_background

Item = TypeVar("Item")
Value = TypeVar("Value")

TASK_TIMEOUT_S = 1800
_MOST_UNDER_WAY = {Lane.BATCH: 64, Lane.VIDEO: 6}  # A video worker keeps its progress on eight videos.
_TICK_S = 0.5


@dataclass(frozen=True)
class Outcome(Generic[Item, Value]):
    item: Item
    value: Value | None = None
    error: SamdinoError | None = None


def stream(
    pool: Pool,
    items: Iterable[Item],
    work: Callable[[Item], Value],
    lane: Lane = Lane.BATCH,
    deadline: float = float("inf"),
) -> Iterator[Outcome[Item, Value]]:
    """Run `work` on each item, on a thread of its own. Yields the outcomes as they come, until the deadline."""
    finished: SimpleQueue[Outcome[Item, Value]] = SimpleQueue()

    def attempt(item: Item) -> None:
        try:
            finished.put(Outcome(item, work(item)))
        except Exception as error:
            finished.put(Outcome(item, error=presentable(error)))

    waiting, under_way, limit, limit_set_at = iter(items), 0, 0, float("-inf")
    while (now := time.monotonic()) < deadline:
        if now - limit_set_at >= _TICK_S:
            limit, limit_set_at = _limit(pool, lane), now
        while under_way < limit and (item := next(waiting, None)) is not None:
            in_background(partial(attempt, item))
            under_way += 1
        if not under_way:
            return
        try:
            outcome = finished.get(timeout=min(_TICK_S, deadline - now))
        except Empty:
            continue
        under_way -= 1
        yield outcome


def _limit(pool: Pool, lane: Lane) -> int:
    """Enough to keep every worker busy. Tasks that wait for a slow server do not count."""
    try:
        workers = [worker for worker in pool.workers() if worker.lane == lane]
    except UnavailableError:
        workers = []
    computing_and_next = 2 * max(len(workers), 1)
    being_stored = 1
    downloading = sum(worker.downloads for worker in workers)
    return min(computing_and_next + being_stored + downloading, _MOST_UNDER_WAY[lane])
