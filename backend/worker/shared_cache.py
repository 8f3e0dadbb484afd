"""Work that several jobs want at the same time is done once, and its result is kept."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from cachetools import Cache

from backend.errors import AbandonedError
from backend.pool.messages import Urgency
from backend.threads import in_background
from backend.worker.runtime.job import Job

Value = TypeVar("Value")

_GRACE_S = 0.5
"""Work goes on this long without anybody waiting. A click that is superseded leaves just before the newer one joins."""


class _SharedJob(Job):
    """It is as urgent as the most urgent job that waits for it."""

    def __init__(self, first: Job) -> None:
        super().__init__(first.resources, first.urgency)
        self.waiters: tuple[Job, ...] = ()
        self.started_at = time.monotonic()
        self.result: Future[Any]

    @property
    def urgency(self) -> Urgency:
        return min((waiter.urgency for waiter in self.waiters), default=self._urgency)


class SharedCache:
    """Safe to share between threads. Without `entries` it shares work and keeps nothing."""

    def __init__(self, entries: Cache[Hashable, Any] | None = None) -> None:
        self._entries = Cache(0) if entries is None else entries
        self._under_way: dict[Hashable, _SharedJob] = {}
        self._lock = threading.RLock()

    def cached(self, key: Hashable) -> Any:
        with self._lock:
            return self._entries.get(key)

    def age_s(self, key: Hashable) -> float:
        """For how long the entry has been under way."""
        shared = self._under_way.get(key)
        return time.monotonic() - shared.started_at if shared else 0

    def pop(self, key: Hashable) -> Any:
        with self._lock:
            return self._entries.pop(key, None)

    def put(self, key: Hashable, value: Any) -> None:
        with self._lock, suppress(ValueError):  # It is larger than the whole cache.
            self._entries.pop(key, None)
            self._entries[key] = value

    def replace(self, key: Hashable, old: Any, new: Any) -> None:
        """Does nothing if the entry is no longer `old`."""
        with self._lock:
            if self._entries.get(key) is old:
                self.put(key, new)

    def get(self, key: Hashable, job: Job, make: Callable[[Job], Value], *, again: bool = False) -> Value:
        """Give the entry. If there is none, or with `again`, start making it or wait with those who have started."""
        with self._lock:
            if not again and (value := self._entries.get(key)) is not None:
                return value
            if (shared := self._under_way.get(key)) is None:
                shared = self._under_way[key] = _SharedJob(job)
                shared.result = in_background(lambda: self._make(key, shared, make))
            shared.waiters += (job,)
        try:
            job.resources.image_slots.grant()  # The work may have become more urgent.
            return job.wait(shared.result)
        finally:
            with self._lock:
                shared.waiters = tuple(waiter for waiter in shared.waiters if waiter is not job)
                if not shared.waiters and not shared.result.done():
                    grace_s = 0 if isinstance(job, _SharedJob) else _GRACE_S  # A shared job has waited out its own.
                    threading.Timer(grace_s, self._drop_if_unwanted, (key, shared)).start()

    def _make(self, key: Hashable, shared: _SharedJob, make: Callable[[Job], Value]) -> Value:
        try:
            value = make(shared)
            self.put(key, value)
            return value
        finally:
            self._forget(key, shared)

    def _drop_if_unwanted(self, key: Hashable, shared: _SharedJob) -> None:
        with self._lock:
            if not shared.waiters:
                self._forget(key, shared)
                shared.cancel(AbandonedError("Nobody waits for this work any more."))

    def _forget(self, key: Hashable, shared: _SharedJob) -> None:
        with self._lock:
            if self._under_way.get(key) is shared:
                del self._under_way[key]
