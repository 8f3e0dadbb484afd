"""The life of a worker process: announce itself, load, serve, and stop."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn
from uuid import uuid4

from redis import RedisError

from backend.errors import presentable
from backend.pool.messages import Lane, Urgency, connect, queue_name
from backend.pool.presence import BEAT_S, Presence, announce, withdraw
from backend.pool.supervisor import stop_signal
from backend.worker.runtime.job_runner import Consumers, JobFunction
from backend.worker.runtime.model_thread import ModelThread, Ticket
from backend.worker.runtime.watchdog import Watchdog

log = logging.getLogger(__name__)

_STOP_GRACE_S = 5
_MAX_RELOAD_WAIT_S = 300

# The queues of each job thread. Job threads download and wait; only the model thread computes.
_EVERYTHING = (Urgency.NOW, Urgency.AHEAD, Urgency.BULK)
_LISTENERS: dict[Lane, Sequence[Sequence[Urgency]]] = {
    Lane.INTERACTIVE: [(Urgency.NOW,)] * 32 + [(Urgency.SOON,)] * 4 + [(Urgency.AHEAD,)],
    Lane.BATCH: [(Urgency.NOW,)] * 2 + [_EVERYTHING] * 2,
    Lane.VIDEO: [(Urgency.NOW,)] * 4 + [_EVERYTHING],
}


class Host:
    def __init__(self, redis_url: str, slot: str, lane: Lane, hang_timeout_s: float) -> None:
        self.presence = Presence(slot, uuid4().hex[:12], lane, os.getpid(), host=socket.gethostname())
        self._watchdog = Watchdog(hang_timeout_s)
        self.models = ModelThread(self._watchdog)
        self._redis_url, self._redis = redis_url, connect(redis_url)
        self._consumers: Consumers | None = None
        self._connected = True

    def count(self, counter: str, amount: float = 1) -> None:
        self.presence.counters[counter] = self.presence.counters.get(counter, 0) + amount

    def serve(self, load: Callable[[], Mapping[str, JobFunction]]) -> NoReturn:
        """Call `load` on the model thread until it succeeds, then run the functions it gave until told to stop."""
        stop = stop_signal()
        threading.Thread(target=self._start, args=(load,), name="start", daemon=True).start()
        self._beat()
        while not stop.wait(BEAT_S):
            self._beat()
        self.presence.state = "stopping"
        if self._consumers:
            self._consumers.stopping = True
        give_up = time.monotonic() + _STOP_GRACE_S
        while True:
            self._beat()
            time.sleep(0.1)
            if not (self._consumers and self._consumers.running and time.monotonic() < give_up):
                break
        with suppress(RedisError):
            withdraw(self._redis, self.presence)
        os._exit(0)  # An orderly exit can abort when a thread is inside torch.

    def _start(self, load: Callable[[], Mapping[str, JobFunction]]) -> None:
        wait_s = 10
        while error := (loading := self.models.submit(load, Ticket(Urgency.NOW), watched=False)).exception():
            assert isinstance(error, Exception)
            self.presence.state, self.presence.problem = "failed", str(presentable(error))
            log.error("%s Trying again in %d s.", self.presence.problem, wait_s)
            time.sleep(wait_s)
            wait_s = min(wait_s * 2, _MAX_RELOAD_WAIT_S)
        presence = self.presence
        self._consumers = Consumers(self._redis_url, presence.start, loading.result(), self.models, self._watchdog)
        for urgencies in _LISTENERS[presence.lane]:
            self._consumers.listen([queue_name(presence.lane, presence.group, urgency) for urgency in urgencies])
        presence.state, presence.problem = "ready", ""

    def _beat(self) -> None:
        self._watchdog.check()
        self.presence.counters["busy_seconds"] = self.models.busy_s
        try:
            announce(self._redis, self.presence)
        except RedisError as error:
            if self._connected:
                log.warning(
                    "The queue server cannot be used (%s). Check REDIS_URL. Still trying.", type(error).__name__
                )
            self._connected = False
        else:
            self._connected = True
