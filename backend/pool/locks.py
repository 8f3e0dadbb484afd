"""Locks that hold across processes and machines."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from redis import RedisError

from backend.pool.connection import KEY_PREFIX, using_redis

_LIFE_S = 6
"""A lock is renewed while its holder lives. It lapses this long after the holder is killed."""


@contextmanager
def locked(redis: Any, name: str, while_waiting: Callable[[], None]) -> Iterator[None]:
    """Hold the lock. While somebody else has it, `while_waiting` is called again and again: it sleeps, or raises."""
    lock, released = redis.lock(f"{KEY_PREFIX}:lock:{name}", timeout=_LIFE_S, thread_local=False), threading.Event()

    def keep_renewing() -> None:
        while not released.wait(_LIFE_S / 4):
            with suppress(RedisError):
                if lock.owned():
                    lock.reacquire()
                else:  # Redis has restarted, and forgotten it.
                    lock.acquire(blocking=False)

    with using_redis():
        while not lock.acquire(blocking=False):
            while_waiting()
    renewing = threading.Thread(target=keep_renewing, name="lock", daemon=True)
    renewing.start()
    try:
        yield
    finally:
        released.set()
        renewing.join()
        with suppress(RedisError):
            lock.release()
