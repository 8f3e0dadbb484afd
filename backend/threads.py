"""Running functions on other threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import TypeVar

from backend.errors import SamdinoError

Item = TypeVar("Item")
Value = TypeVar("Value")


def run_into(future: Future[Value], function: Callable[[], Value]) -> None:
    """Run the function, and give the future its result or its error."""
    try:
        future.set_result(function())
    except SamdinoError as error:
        future.set_exception(error.without_frames())
    except Exception as error:
        future.set_exception(error)


def in_background(function: Callable[[], Value]) -> Future[Value]:
    """Run on a thread that, unlike an executor's, does not hold up Ctrl-C."""
    future: Future[Value] = Future()

    threading.Thread(target=run_into, args=(future, function), daemon=True).start()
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
