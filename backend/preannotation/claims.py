"""What the deliverers of a project tell each other through Redis: who is at work on a task, and who delivered last."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import msgspec

from backend.pool.connection import KEY_PREFIX, server_time, using_redis
from backend.pool.locks import locked

RECEIPT_LIFE_S = 120


class Receipt(msgspec.Struct):
    """The latest delivery to a task, which Label Studio may not have stored yet."""

    version: str
    config_read_at: float
    """When the deliverer got the config that the version was made from."""
    expected_by: float
    """When Label Studio should have stored it."""
    to_person: bool = False
    """Whether it answered an opened task, so that an editor may be showing it."""


@dataclass(frozen=True)
class Claims:
    """Times are by the queue server's clock."""

    redis: Any
    project_id: int

    def now(self) -> float:
        with using_redis():
            return server_time(self.redis)

    def claim(self, task_id: int, while_waiting: Callable[[], None]) -> AbstractContextManager[None]:
        return locked(self.redis, f"task:{self.project_id}:{task_id}", while_waiting)

    def receipt(self, task_id: int) -> Receipt | None:
        with using_redis():
            record = self.redis.get(self._receipt_key(task_id))
        return msgspec.json.decode(record, type=Receipt) if record else None

    def leave_receipt(self, task_id: int, receipt: Receipt) -> None:
        with using_redis():
            self.redis.set(self._receipt_key(task_id), msgspec.json.encode(receipt), ex=RECEIPT_LIFE_S)

    def _receipt_key(self, task_id: int) -> str:
        return f"{KEY_PREFIX}:receipt:{self.project_id}:{task_id}"
