"""The detector's boxes on recent images, kept so that naming a click costs one detection for each image."""

import threading
from concurrent.futures import Future
from hashlib import blake2b

import msgspec
from cachetools import TTLCache

from backend.errors import SamdinoError
from backend.label_studio.regions import read_regions
from backend.pool.client import Call, Pool
from backend.pool.queues import Urgency
from backend.projects.bulk import in_background, run_prediction
from backend.regions import Region

WAIT_S = 5
"""A click waits no longer than this for its name. After that it takes the label that was last used."""
_KEPT, _KEPT_FOR_S = 128, 1800
_TIMEOUT_S = 120


class NamingSearches:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._searches: TTLCache[bytes, tuple[Future[list[Region]], Urgency]] = TTLCache(_KEPT, _KEPT_FOR_S)
        self._lock = threading.Lock()

    def start(self, call: Call) -> Future[list[Region]]:
        """Queue the search, unless it is done or already on its way with enough urgency."""
        key = blake2b(msgspec.json.encode(call.payload)).digest()
        with self._lock:
            if known := self._searches.get(key):
                future, urgency = known
                has_failed = future.done() and future.exception() is not None
                # Work for upcoming tasks waits behind other such work, and a click should not.
                is_too_slow = not future.done() and urgency == Urgency.AHEAD and call.urgency == Urgency.NOW
                if not (has_failed or is_too_slow):
                    return future
            future = in_background(lambda: self._search(call))
            self._searches[key] = future, call.urgency
            return future

    def result(self, call: Call) -> list[Region]:
        """Nothing if the batch lane is slow or absent, since a mask under a guessed label is better than no mask."""
        try:
            return self.start(call).result(WAIT_S)
        except (TimeoutError, SamdinoError):
            return []

    def _search(self, call: Call) -> list[Region]:
        prediction = run_prediction(self._pool, call, _TIMEOUT_S)
        return read_regions(prediction.result) if prediction else []
