"""The detector's boxes on recent images, kept so that naming a click costs one detection for each image."""

import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from hashlib import blake2b

import msgspec
from cachetools import TTLCache

from backend.errors import SamdinoError
from backend.jobs.streaming import in_background, run_prediction
from backend.label_studio.editor.regions import read_regions
from backend.pool.client import Call, Pool
from backend.pool.messages import Urgency
from backend.regions import Region

WAIT_S = 5
"""Clicks wait for a search only until it is this old. After that they take the label that was last used."""
_KEPT, _KEPT_FOR_S = 128, 1800
_TIMEOUT_S = 120


@dataclass(frozen=True)
class _Search:
    future: Future[list[Region]]
    urgency: Urgency
    started_at: float

    def serves(self, urgency: Urgency) -> bool:
        """Not if it has failed, or if a person is waiting while it is in line with the work for upcoming tasks."""
        return self.future.exception() is None if self.future.done() else self.urgency <= urgency


class NamingSearches:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._searches: TTLCache[bytes, _Search] = TTLCache(_KEPT, _KEPT_FOR_S)
        self._lock = threading.Lock()

    def start(self, call: Call) -> _Search:
        """Queue the search, unless it is done or already on its way."""
        key = blake2b(msgspec.json.encode(call.payload)).digest()
        with self._lock:
            search = self._searches.get(key)
            if search is None or not search.serves(call.urgency):
                search = _Search(in_background(lambda: self._search(call)), call.urgency, time.monotonic())
                self._searches[key] = search
            return search

    def result(self, call: Call) -> list[Region]:
        """Nothing if the batch lane is slow or absent, since a mask under a guessed label is better than no mask."""
        search = self.start(call)
        try:
            return search.future.result(max(search.started_at + WAIT_S - time.monotonic(), 0))
        except (TimeoutError, SamdinoError):
            return []

    def _search(self, call: Call) -> list[Region]:
        prediction = run_prediction(self._pool, call, _TIMEOUT_S)
        return read_regions(prediction.result) if prediction else []
