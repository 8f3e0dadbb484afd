"""Ending a worker that hangs. A hang in native code ignores signals and exceptions, so the process must go."""

import faulthandler
import logging
import os
import time

log = logging.getLogger(__name__)

_MIN_FROZEN_S = 20  # Importing torch on a busy machine can hold the interpreter for seconds.


class Watchdog:
    def __init__(self, limit_s: float) -> None:
        self.limit_s = limit_s
        self._deadlines: dict[object, float] = {}

    def expect(self, what: object, extra_s: float = 0) -> None:
        """`what` must be expected again, or released, within the limit."""
        self._deadlines[what] = time.monotonic() + self.limit_s + extra_s

    def release(self, what: object) -> None:
        self._deadlines.pop(what, None)

    def check(self) -> None:
        """Call this regularly."""
        # This timer needs no GIL, so it also fires when a hang keeps the calling thread from running.
        faulthandler.dump_traceback_later(max(self.limit_s, _MIN_FROZEN_S), exit=True)
        if time.monotonic() > min(self._deadlines.copy().values(), default=float("inf")):
            log.error("A job has made no progress for %g s (--hang-timeout). Ending this worker.", self.limit_s)
            if log.isEnabledFor(logging.DEBUG):
                faulthandler.dump_traceback()
            os._exit(1)
