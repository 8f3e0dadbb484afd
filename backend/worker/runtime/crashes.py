"""Finding the file that kills workers, and no other.

A worker notes in Redis each file that it is working on, and takes the note back afterwards. So the notes of a dead
worker name its suspects. Suspects are then worked on one at a time, and only the guilty one gets a second note.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from uuid import uuid4

from redis import RedisError

from backend.cancellation import Cancellation
from backend.errors import MediaError
from backend.pool.connection import KEY_PREFIX
from backend.pool.presence import live_workers

_REMEMBERED_S = 600
_MAX_CRASHES = 2


class Crashes:
    def __init__(self, redis: Any, worker_id: str) -> None:
        self._redis, self._worker_id = redis, worker_id
        self._one_suspect_at_a_time = threading.Lock()
        self._notes: set[tuple[str, str]] = set()

    @contextmanager
    def watching(self, file_key: str, job: Cancellation) -> Iterator[None]:
        key, note = f"{KEY_PREFIX}:suspect:{file_key}", f"{self._worker_id}.{uuid4().hex}"
        with ExitStack() as stack:
            if is_suspect := self._is_suspect(key):
                stack.enter_context(job.holding(self._one_suspect_at_a_time))
            self._notes.add((key, note))
            stack.callback(self._take_back, key, note)
            self._redis.pipeline().sadd(key, note).expire(key, _REMEMBERED_S).execute()
            yield
            if is_suspect:
                self._redis.delete(key)  # It has proved harmless.

    def take_back_all(self) -> None:
        """For a worker that stops on purpose."""
        for key, note in self._notes.copy():
            self._take_back(key, note)

    def _is_suspect(self, key: str) -> bool:
        """Raises if two workers have died on the file."""
        others = {note.decode().partition(".")[0] for note in self._redis.smembers(key)} - {self._worker_id}
        dead = others - {worker.id for worker in live_workers(self._redis)} if others else set()
        if len(dead) >= _MAX_CRASHES:
            raise MediaError(
                f"Two workers died on this file, so it is left alone for {_REMEMBERED_S // 60} minutes. "
                "Save it again in a common format, or give the workers more memory."
            )
        return bool(dead)

    def _take_back(self, key: str, note: str) -> None:
        self._notes.discard((key, note))
        with suppress(RedisError):
            self._redis.srem(key, note)
