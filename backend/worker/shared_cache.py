"""A cache whose entries are made once, however many jobs want them at the same time."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

from cachetools import LRUCache

from backend.worker.runtime.job import Assignment
from backend.worker.runtime.model_thread import Ticket

Value = TypeVar("Value")


class SharedWork:
    def __init__(self, budget: int, size_of: Callable[[Any], int]) -> None:
        self._cache: LRUCache[Hashable, Any] = LRUCache(budget, size_of)
        self._underway: dict[Hashable, tuple[Future[Any], Ticket]] = {}
        self._lock = threading.Lock()

    def cached(self, key: Hashable) -> Any:
        with self._lock:
            return self._cache.get(key)

    def make(self, key: Hashable, job: Assignment, make: Callable[[Ticket], Value]) -> Value:
        """Start making the entry, or join those who wait for it. The work outlives a job that gives up."""
        mine: tuple[Future[Value], Ticket] = (Future(), Ticket(job.urgency))
        with self._lock:
            future, ticket = self._underway.setdefault(key, mine)
            ticket.urgency = min(ticket.urgency, job.urgency)
        if future is mine[0]:
            threading.Thread(target=self._make, args=(key, make, *mine), name="prepare", daemon=True).start()
        return job.wait(future)

    def _make(self, key: Hashable, make: Callable[[Ticket], Any], future: Future[Any], ticket: Ticket) -> None:
        try:
            value = make(ticket)
        except Exception as error:
            with self._lock:
                self._cache.pop(key, None)
                del self._underway[key]
            future.set_exception(error)
            return
        with self._lock:
            self._cache.pop(key, None)
            if self._cache.getsizeof(value) <= self._cache.maxsize:
                self._cache[key] = value
            del self._underway[key]
        future.set_result(value)
