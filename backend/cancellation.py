"""Ending work that nobody waits for any more."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from backend.errors import SamdinoError

Value = TypeVar("Value")


class Cancellation:
    """One thread cancels. The thread that does the work gets the reason as an error, the next time it waits."""

    def __init__(self) -> None:
        self._reason: Future[SamdinoError] = Future()

    def cancel(self, reason: SamdinoError) -> None:
        with suppress(InvalidStateError):  # It is cancelled already.
            self._reason.set_result(reason)

    def when_cancelled(self, function: Callable[[], object]) -> None:
        self._reason.add_done_callback(lambda _: function())

    def check(self) -> None:
        if self._reason.done():
            raise self._reason.result().without_frames()

    def wait(self, future: Future[Value], timeout_s: float | None = None) -> Value:
        """Give the future's result. Raises `TimeoutError` if the time runs out first."""
        either: list[Future[Any]] = [future, self._reason]
        wait(either, timeout_s, FIRST_COMPLETED)
        self.check()
        if isinstance(error := future.exception(0), SamdinoError):
            raise error.without_frames()
        return future.result()

    def sleep(self, seconds: float) -> None:
        wait([self._reason], seconds)
        self.check()

    @contextmanager
    def holding(self, lock: threading.Lock) -> Iterator[None]:
        while not lock.acquire(timeout=0.25):
            self.check()
        try:
            yield
        finally:
            lock.release()
