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
_STORING_S = 0.7


@dataclass
class _Entry:
    future: Future[Prediction | None]
    asked: bool = False
    opened: bool = False

    @property
    def is_good(self) -> bool:
        return not (self.future.done() and (self.asked or self.future.exception()))


class Predictions:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._entries: TTLCache[bytes, _Entry] = TTLCache(_KEPT, PREPARED_FOR_S)
        self._lock = threading.Lock()

    def prepare(self, call: Call, task_id: int | None, version: str) -> None:
        with self._lock:
            self._entry(call, task_id, version)

    def get(self, call: Call, task_id: int | None, version: str, *, opened: bool) -> Prediction | None:
        """Label Studio asks twice at once for a task that is `opened` by its URL, and would store both answers."""
        with self._lock:
            entry = self._entry(call, task_id, version)
            repeated, entry.asked = entry.opened and opened, True
            entry.opened |= opened and task_id is not None
        prediction = entry.future.result()
        if repeated:
            time.sleep(_STORING_S)  # By then the first is stored, and the editor gets it with either reply.
            return None
        return prediction

    def _entry(self, call: Call, task_id: int | None, version: str) -> _Entry:
        key = blake2b(msgspec.json.encode([task_id, version, call.payload])).digest()
        if (entry := self._entries.get(key)) is None or not entry.is_good:
            entry = self._entries[key] = _Entry(in_background(lambda: run_prediction(self._pool, call)))
        return entry
