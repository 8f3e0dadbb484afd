"""The life of a worker process: announce itself, load its models, serve, and stop."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn
from uuid import uuid4

from redis import RedisError
from tenacity import RetryCallState, Retrying, wait_exponential

from backend.errors import presentable
from backend.pool import rq_queue
from backend.pool.connection import connect
from backend.pool.messages import Lane
from backend.pool.presence import HEARTBEAT_S, Announcer, Presence
from backend.pool.supervisor import stop_signal
from backend.worker.runtime.crashes import Crashes
from backend.worker.runtime.job import Resources
from backend.worker.runtime.job_runner import Handlers, JobRunner
from backend.worker.runtime.model_thread import ModelThread
from backend.worker.runtime.watchdog import Watchdog

log = logging.getLogger(__name__)

_STOP_GRACE_S = 5


class WorkerProcess:
    def __init__(self, redis_url: str, slot: str, lane: Lane, hang_timeout_s: float) -> None:
        self.lane = lane
        self.presence = Presence(slot, uuid4().hex[:12], lane, os.getpid(), host=socket.gethostname())
        self._redis, self._watchdog = connect(redis_url), Watchdog(hang_timeout_s)
        self.resources = Resources(ModelThread(self._watchdog), self._watchdog, Crashes(self._redis, self.presence.id))
        self._announcer = Announcer(self._redis, self.presence)
        self._runner: JobRunner | None = None
        self._is_connected = True
        self._counting = threading.Lock()

    def count(self, counter: str) -> None:
        with self._counting:
            self.presence.counters[counter] = self.presence.counters.get(counter, 0) + 1

    @contextmanager
    def downloading(self) -> Iterator[None]:
        """A bulk run sends more tasks while some of its tasks wait for their files."""
        with self._counting:
            self.presence.downloads += 1
        try:
            yield
        finally:
            with self._counting:
                self.presence.downloads -= 1

    def serve(self, load: Callable[[], Handlers]) -> NoReturn:
        """Call `load` until it succeeds, then run the handlers that it gave until told to stop."""
        stop = stop_signal()
        threading.Thread(target=self._load_and_take_jobs, args=(load,), name="queue", daemon=True).start()
        self._heartbeat()
        while not stop.wait(HEARTBEAT_S):
            self._heartbeat()
        self.presence.state = "stopping"
        give_up = time.monotonic() + _STOP_GRACE_S
        while True:
            self._heartbeat()
            time.sleep(0.1)
            if not self.presence.jobs or time.monotonic() > give_up:
                break
        with suppress(RedisError):
            self.resources.crashes.take_back_all()
            self._announcer.withdraw()
        os._exit(0)  # An orderly exit can abort when a thread is inside torch.

    def _load_and_take_jobs(self, load: Callable[[], Handlers]) -> None:
        retrying = Retrying(wait=wait_exponential(10, max=300), before_sleep=self._report_failed_load)
        self._runner = JobRunner(self._redis, retrying(load), self.resources)
        if self.presence.state != "stopping":
            self.presence.state, self.presence.problem = "ready", ""
        rq_queue.consume(self._redis, self.presence.id, self._runner.take, lambda: self.presence.state == "stopping")

    def _report_failed_load(self, state: RetryCallState) -> None:
        error = state.outcome.exception() if state.outcome else None
        assert isinstance(error, Exception)
        self.presence.state, self.presence.problem = "failed", str(presentable(error))
        log.error("%s Trying again in %d s.", self.presence.problem, state.upcoming_sleep)

    def _heartbeat(self) -> None:
        self._watchdog.end_if_hung()
        if self._runner:
            self._runner.drop_unwanted()
            self.presence.jobs = len(self._runner.jobs)
        self.presence.counters["busy_seconds"] = self.resources.model_thread.busy_s
        try:
            self._announcer.announce()
        except RedisError as error:
            if self._is_connected:
                log.warning(
                    "The queue server cannot be used (%s). Check REDIS_URL. Still trying.", type(error).__name__
                )
            self._is_connected = False
        else:
            self._is_connected = True
