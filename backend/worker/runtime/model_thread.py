"""The one thread of a worker that runs models, most urgent work first."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from backend.pool.messages import Urgency
from backend.worker.runtime.watchdog import Watchdog

Value = TypeVar("Value")


@dataclass
class Ticket:
    """A place in line. It may be made more urgent while its work waits or runs."""

    urgency: Urgency


@dataclass(eq=False)
class _Work:
    function: Callable[[], Any]
    ticket: Ticket
    watched: bool
    future: Future[Any]


class ModelThread:
    """Models call `pause` every few milliseconds, and more urgent work runs right there.

    So a click interrupts an embedding, nothing is computed twice, and two computations never fight for the cores.
    """

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._waiting: list[_Work] = []
        self._running: list[_Work] = []
        self._changed = threading.Condition()
        self._busy_s = 0.0
        self._busy_since: float | None = None
        threading.Thread(target=self._serve, name="models", daemon=True).start()

    def submit(self, function: Callable[[], Value], ticket: Ticket, *, watched: bool = True) -> Future[Value]:
        """Work that is not `watched`, such as a download of weights, may take any time between pauses."""
        work = _Work(function, ticket, watched, Future())
        with self._changed:
            self._waiting.append(work)
            self._changed.notify()
        return work.future

    def pause(self) -> None:
        current = self._running[-1]
        while self._waiting and current.watched and (work := self._take(before=current.ticket.urgency)):
            self._run(work)
        self._note_progress()

    @property
    def busy_s(self) -> float:
        since = self._busy_since
        return self._busy_s + (time.monotonic() - since if since else 0)

    def _serve(self) -> None:
        while True:
            with self._changed:
                work = self._changed.wait_for(self._take)
            assert work is not None
            self._busy_since = time.monotonic()
            self._run(work)
            self._busy_s, self._busy_since = self.busy_s, None
            del work  # It may hold a decoded image.

    def _take(self, before: int = len(Urgency)) -> _Work | None:
        with self._changed:
            work = min(self._waiting, key=lambda waiting: waiting.ticket.urgency, default=None)
            if work is None or work.ticket.urgency >= before:
                return None
            self._waiting.remove(work)
            return work

    def _run(self, work: _Work) -> None:
        if not work.future.set_running_or_notify_cancel():
            return
        self._running.append(work)
        self._note_progress()
        try:
            work.future.set_result(work.function())
        except Exception as error:
            work.future.set_exception(error)
        self._running.pop()
        self._note_progress()

    def _note_progress(self) -> None:
        if self._running and self._running[-1].watched:
            self._watchdog.expect(self)
        else:
            self._watchdog.release(self)
