"""Streaming many tasks through the pool, with a bounded number in flight."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

import msgspec

from backend.errors import LabelStudioDownError, SamdinoError, UnavailableError, presentable
from backend.label_studio.protocol import Prediction
from backend.pool.client import Call, Pool
from backend.pool.messages import Lane

Item = TypeVar("Item")
Value = TypeVar("Value")

TASK_TIMEOUT_S = 1800
PATIENCE_S = 120
_MAX_IN_FLIGHT = {Lane.BATCH: 64, Lane.VIDEO: 6}  # A video worker keeps its progress on eight videos.


@dataclass(frozen=True)
class Outcome(Generic[Item]):
    item: Item
    prediction: Prediction | None = None
    error: SamdinoError | None = None


def in_background(function: Callable[[], Value]) -> Future[Value]:
    """Run on a thread that, unlike an executor's, does not hold up Ctrl-C."""
    future: Future[Value] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def in_order(function: Callable[[Item], Value], items: Iterable[Item], at_once: int) -> Iterator[Value]:
    """Like `map`, with this many items being worked on at a time."""
    running: deque[Future[Value]] = deque()
    for item in items:
        running.append(in_background(partial(function, item)))
        if len(running) == at_once:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def read_ahead(items: Iterable[Item], count: int) -> Iterator[Item]:
    """The same items. The next `count` of them are made on another thread while the caller works on these."""
    source = iter(items)

    def take() -> list[Item]:
        return list(islice(source, count))

    upcoming = in_background(take)
    while ready := upcoming.result():
        upcoming = in_background(take)
        yield from ready


def patiently(function: Callable[[], Value], patience_s: float = PATIENCE_S) -> Value:
    """Ride out a restart of a worker, the queue server or Label Studio."""
    give_up = None
    while True:
        try:
            return function()
        except (UnavailableError, LabelStudioDownError):
            give_up = give_up or time.monotonic() + patience_s
            if time.monotonic() >= give_up:
                raise
            time.sleep(1)


def run_prediction(pool: Pool, call: Call | None, timeout_s: float = TASK_TIMEOUT_S) -> Prediction | None:
    return msgspec.convert(pool.run(call, timeout_s), Prediction | None) if call else None


def stream(
    pool: Pool, items: Iterable[Item], predict: Callable[[Item], Prediction | None], lane: Lane = Lane.BATCH
) -> Iterator[Outcome[Item] | None]:
    """Yield each item's outcome as it comes, and None after every second without one."""
    finished: SimpleQueue[Outcome[Item]] = SimpleQueue()

    def attempt(item: Item) -> None:
        try:
            finished.put(Outcome(item, predict(item)))
        except Exception as error:
            finished.put(Outcome(item, error=presentable(error)))

    waiting, in_flight, window, sized_at = iter(items), 0, 0, float("-inf")
    while True:
        if time.monotonic() - sized_at > 5:
            window, sized_at = _window(pool, lane), time.monotonic()
        while in_flight < window and (item := next(waiting, None)) is not None:
            threading.Thread(target=attempt, args=(item,), daemon=True).start()
            in_flight += 1
        if not in_flight:
            return
        try:
            outcome = finished.get(timeout=1)
        except Empty:
            yield None
        else:
            in_flight -= 1
            yield outcome


def _window(pool: Pool, lane: Lane) -> int:
    """One task computing and one downloading for each worker, and one in the queue."""
    try:
        workers = sum(worker.lane == lane for worker in pool.workers())
    except UnavailableError:
        workers = 1
    return min(2 * max(workers, 1) + 1, _MAX_IN_FLIGHT[lane])
