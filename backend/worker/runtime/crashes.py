"""Finding the file that kills workers, and no other.

A worker notes in Redis each file that it is working on, and takes the note back afterwards. So the notes of a dead
worker name its suspects. Suspects are then worked on one at a time, and only the guilty one gets a second note.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
    def turn_for(self, file_key: str, job: Cancellation) -> Iterator[None]:
        """A file under no suspicion has its turn at once."""
        if not self._is_suspect(_key(file_key)):
            yield
            return
        with job.holding(self._one_suspect_at_a_time):
            yield
            self._redis.delete(_key(file_key))  # It has proved harmless.

    @contextmanager
    def noting(self, file_key: str) -> Iterator[None]:
        key, note = _key(file_key), f"{self._worker_id}.{uuid4().hex}"
        self._notes.add((key, note))
        try:
            self._redis.pipeline().sadd(key, note).expire(key, _REMEMBERED_S).execute()
            yield
        finally:
            self._take_back(key, note)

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


def _key(file_key: str) -> str:
    return f"{KEY_PREFIX}:suspect:{file_key}"
