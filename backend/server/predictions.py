"""Pre-annotations that are prepared or under way, so that none is computed twice or handed over twice."""

import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from hashlib import blake2b
from weakref import WeakValueDictionary

import msgspec
from cachetools import TTLCache

from backend.jobs.streaming import in_background, run_prediction
from backend.label_studio.protocol import Prediction
from backend.pool.client import Call, Pool
from backend.pool.messages import Urgency

PREPARED_FOR_S = 600
STORING_S = 0.7
"""About how long Label Studio may take to store one task's prediction."""
_KEPT = 64


@dataclass(eq=False)
class Pending:
    """Shared by overlapping requests. Label Studio stores every answer, and asks twice for a task opened by URL."""

    future: Future[Prediction | None]
    urgency: Urgency
    spent_at: float | None = None

    @property
    def is_current(self) -> bool:
        failed = self.future.done() and self.future.exception()
        return not failed and (self.spent_at is None or time.monotonic() < self.spent_at)


class Predictions:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._in_use: WeakValueDictionary[bytes, Pending] = WeakValueDictionary()
        self._recent: TTLCache[bytes, Pending] = TTLCache(_KEPT, PREPARED_FOR_S)
        self._lock = threading.Lock()

    def start(self, call: Call, task_id: int | None, version: str) -> Pending:
        """Queue the call, unless the same one is already on its way."""
        key = blake2b(msgspec.json.encode([task_id, version, call.payload])).digest()
        with self._lock:
            self._recent.expire()
            pending = self._in_use.get(key) if task_id is not None else None
            if (
                pending is None
                or not pending.is_current
                or (call.urgency == Urgency.NOW and self._waits_in_line(pending))
            ):
                pending = self._in_use[key] = Pending(
                    in_background(lambda: run_prediction(self._pool, call)), call.urgency
                )
                if call.urgency != Urgency.BULK:  # These are wanted after the request that started them has ended.
                    self._recent[key] = pending
            return pending

    def hand_over(self, pending: Pending) -> bool:
        """Whether this request is the first to reply with the prediction."""
        with self._lock:
            if pending.spent_at is not None:
                return False
            # A prepared one is handed over at once, so the twin request may not have arrived yet.
            pending.spent_at = time.monotonic() + (STORING_S if pending.urgency == Urgency.AHEAD else 0)
            return True

    def _waits_in_line(self, pending: Pending) -> bool:
        """Whether it is a guess that other guesses go before, so that a person is better served by a new job."""
        if pending.urgency != Urgency.AHEAD or pending.future.done():
            return False
        return pending is not next((one for one in self._recent.values() if not one.future.done()), pending)
