"""Pre-annotations that are under way or just made, so that nobody's is computed twice."""

import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from hashlib import blake2b

import msgspec
from cachetools import TTLCache

from backend.label_studio.protocol import Prediction
from backend.pool.client import Call, Pool
from backend.projects.bulk import in_background, run_prediction

PREPARED_FOR_S = 600
_KEPT = 128
_AFTER_USE_S = 2  # Label Studio sometimes asks twice when a task is opened.


@dataclass
class _Entry:
    future: Future[Prediction | None]
    used_at: float | None = None

    @property
    def is_good(self) -> bool:
        if not self.future.done():
            return True
        return not self.future.exception() and (self.used_at is None or time.monotonic() - self.used_at < _AFTER_USE_S)


class Predictions:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._entries: TTLCache[bytes, _Entry] = TTLCache(_KEPT, PREPARED_FOR_S)
        self._lock = threading.Lock()

    def prepare(self, call: Call, task_id: int | None, version: str) -> None:
        self._entry(call, task_id, version)

    def get(self, call: Call, task_id: int | None, version: str) -> Prediction | None:
        entry = self._entry(call, task_id, version)
        prediction = entry.future.result()
        entry.used_at = entry.used_at or time.monotonic()
        return prediction

    def _entry(self, call: Call, task_id: int | None, version: str) -> _Entry:
        key = blake2b(msgspec.json.encode([task_id, version, call.payload])).digest()
        with self._lock:
            if (entry := self._entries.get(key)) is None or not entry.is_good:
                entry = self._entries[key] = _Entry(in_background(lambda: run_prediction(self._pool, call)))
            return entry
