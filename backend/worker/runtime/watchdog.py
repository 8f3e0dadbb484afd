"""Ending a worker that hangs. A hang in native code ignores signals and exceptions, so the process must go."""

import faulthandler
import logging
import os
import time

from backend.pool.presence import HEARTBEAT_S

log = logging.getLogger(__name__)

_MIN_FROZEN_S = 60  # Importing torch on a busy machine can hold the interpreter for many seconds.


class Watchdog:
    """Its clock runs only while the process does, so a worker that is short of processor time is not taken for hung."""

    def __init__(self, limit_s: float) -> None:
        self.limit_s = limit_s
        self._clock_s, self._checked_at = 0.0, time.monotonic()
        self._deadlines: dict[object, float] = {}

    def expect(self, what: object, extra_s: float = 0) -> None:
        """`what` must be expected again, or released, within the limit."""
        self._deadlines[what] = self._clock_s + self.limit_s + extra_s

    def release(self, what: object) -> None:
        self._deadlines.pop(what, None)

    def finds_a_hang(self, now: float) -> bool:
        # If a heartbeat comes late, the rest of the process did not get to run in that time either.
        self._clock_s += min(now - self._checked_at, 2 * HEARTBEAT_S)
        self._checked_at = now
        return any(self._clock_s > deadline for deadline in self._deadlines.copy().values())

    def end_if_hung(self) -> None:
        """Call this at every heartbeat."""
        # This timer needs no GIL, so it also fires when a hang keeps the calling thread from running.
        # It goes by the wall clock, so it also ends a worker that was stopped outright for that long.
        faulthandler.dump_traceback_later(max(self.limit_s, _MIN_FROZEN_S), exit=True)
        if self.finds_a_hang(time.monotonic()):
            log.error("A job has made no progress for %g s (--hang-timeout). Ending this worker.", self.limit_s)
            if log.isEnabledFor(logging.DEBUG):
                faulthandler.dump_traceback()
            os._exit(1)
