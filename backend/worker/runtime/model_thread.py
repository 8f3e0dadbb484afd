"""The one thread of a worker that runs models, most urgent work first."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from backend.pool.messages import Urgency
from backend.threads import run_into
from backend.worker.runtime.cpu_sharing import CpuSharing
from backend.worker.runtime.watchdog import Watchdog

_POLL_S = 0.002
_KEEP_CORES_S = 0.01  # Long enough for a job's next step to arrive, or for its reply to reach Label Studio.


@dataclass(eq=False)
class Work:
    function: Callable[[], Any]
    urgency: Callable[[], Urgency]
    """Asked again and again, since work becomes more urgent when a person begins to wait for it."""
    check_wanted: Callable[[], None] = lambda: None
    """Raises once nobody wants the result. The work then ends at its next pause."""
    can_restart: bool = True
    """False if the function changes state as it goes."""
    pauses: bool = True
    """False for the loading of a model, which may take any time and lets nothing else run meanwhile."""
    future: Future[Any] = field(default_factory=Future)


class _Restart(BaseException):
    """Unwinds work that has to make way. It is not an `Exception`, so that no library catches it."""


class ModelThread:
    """Models call `pause` every few milliseconds, and more urgent work runs right there.

    So a click interrupts an embedding, and two computations never fight for the cores.
    """

    def __init__(self, watchdog: Watchdog) -> None:
        self.cpu_sharing: CpuSharing | None = None
        self._watchdog = watchdog
        self._waiting: list[Work] = []
        self._running: list[Work] = []
        """Each runs inside a pause of the one before it."""
        self._changed = threading.Condition()
        self._busy_s = 0.0
        self._busy_since: float | None = None
        threading.Thread(target=self._serve, name="models", daemon=True).start()

    def submit(self, work: Work) -> Future[Any]:
        with self._changed:
            self._waiting.append(work)
            self._changed.notify()
        return work.future

    def pause(self) -> None:
        current = self._running[-1]
        while current.pauses:
            self._note_progress()
            current.check_wanted()
            urgency = current.urgency()
            if current.can_restart and any(outer.urgency() < urgency for outer in self._running[:-1]):
                # The work that this one interrupted has become the more urgent, and cannot go on until this one ends.
                raise _Restart
            if self._waiting and (work := self._take(before=urgency)):
                self._run(work)
            elif self.cpu_sharing and self.cpu_sharing.must_wait(urgency):
                time.sleep(_POLL_S)
            else:
                return

    @property
    def busy_s(self) -> float:
        since = self._busy_since
        return self._busy_s + (time.monotonic() - since if since else 0)

    def _serve(self) -> None:
        while True:
            with self._changed:
                work = self._changed.wait_for(self._take, _KEEP_CORES_S)
                if work is None:
                    if self.cpu_sharing:
                        self.cpu_sharing.release()
                    work = self._changed.wait_for(self._take)
            assert work is not None
            self._busy_since = time.monotonic()
            self._run(work)
            self._busy_s, self._busy_since = self.busy_s, None
            del work  # It may hold a decoded image.

    def _take(self, before: int = len(Urgency)) -> Work | None:
        """The most urgent work that waits, if it is more urgent than `before`."""
        with self._changed:
            work = min(self._waiting, key=lambda waiting: waiting.urgency(), default=None)
            if work is None or work.urgency() >= before:
                return None
            self._waiting.remove(work)
            return work

    def _run(self, work: Work) -> None:
        def in_its_turn() -> Any:
            self._note_progress()
            self.pause()
            return work.function()

        self._running.append(work)
        try:
            run_into(work.future, in_its_turn)
        except _Restart:
            with self._changed:
                self._waiting.insert(0, work)
        self._running.pop()
        self._note_progress()

    def _note_progress(self) -> None:
        if self._running and self._running[-1].pauses:
            self._watchdog.expect(self)
        else:
            self._watchdog.release(self)
