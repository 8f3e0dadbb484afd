"""Keeping child processes running, and leaving none behind."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

log = logging.getLogger(__name__)

_SUPERVISED = "SAMDINO_SUPERVISED"
_STOP_S = 8
_FIRST_WAIT_S, _MAX_WAIT_S, _HEALTHY_S = 0.5, 30, 20


def module_command(module: str, *arguments: str) -> list[str]:
    # -P: a folder named `backend` in the user's working directory must not stand in for ours.
    return [sys.executable, "-P", "-m", module, *arguments]


class Child:
    """A process that is restarted, with a growing delay, whenever it ends."""

    def __init__(
        self, name: str, command: Sequence[str], environment: Mapping[str, str], log_file: IO[bytes] | None = None
    ) -> None:
        self.name = name
        self._command, self._log_file = command, log_file
        self._environment = {**os.environ, **environment, _SUPERVISED: "1"}
        self._process: subprocess.Popen[bytes] | None = None
        self._start_at = 0.0
        self._wait_s = _FIRST_WAIT_S

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def tend(self) -> None:
        """Call this regularly."""
        now = time.monotonic()
        if self._process and (code := self._process.poll()) is not None:
            self._reap()
            if now - self._start_at > _HEALTHY_S:
                self._wait_s = _FIRST_WAIT_S
            log.warning("%s ended with status %d. Restarting it in %g s.", self.name, code, self._wait_s)
            self._start_at, self._wait_s = now + self._wait_s, min(self._wait_s * 2, _MAX_WAIT_S)
        if self._process is None and now >= self._start_at:
            # In a group of its own, Ctrl-C reaches only the supervisor, which stops the children in order.
            self._process = subprocess.Popen(
                self._command,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=self._log_file,
                stderr=self._log_file,
                process_group=0,
            )
            self._start_at = now

    @staticmethod
    def stop_all(children: Sequence["Child"]) -> None:
        running = [(child, child._process) for child in children if child._process]
        for _, process in running:
            process.terminate()
        deadline = time.monotonic() + _STOP_S
        for child, process in running:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
            child._reap()

    def _reap(self) -> None:
        assert self._process is not None and self._process.stdin is not None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.stdin.close()
        self._process.wait()
        self._process = None


def stop_signal() -> threading.Event:
    """An event that Ctrl-C, SIGTERM or a closed terminal sets."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores it on purpose.
            # Set from another thread: a handler may interrupt the main thread while that holds the event's lock.
            signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


def stop_with_supervisor() -> None:
    """In a child: stop once the supervisor's end of the pipe closes, which also happens when it is killed outright."""

    def watch() -> None:
        while os.read(0, 1):
            pass
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_STOP_S)
        os.killpg(0, signal.SIGKILL)

    if os.environ.pop(_SUPERVISED, None):
        threading.Thread(target=watch, name="supervisor", daemon=True).start()
