"""A job as its function sees it: how urgent it is, and whether anyone still wants it."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from redis import RedisError

from backend.errors import DeadlineError, MediaError, SupersededError
from backend.pool.messages import KEY_PREFIX, Urgency, latest_key
from backend.pool.presence import CRASH_MEMORY_S, crashed
from backend.worker.runtime.model_thread import ModelThread, Ticket

Value = TypeVar("Value")

_MAX_CRASHES = 2


@dataclass(frozen=True)
class Assignment:
    id: str
    urgency: Urgency
    prompt_key: str
    deadline: float
    redis: Any
    worker_start: str
    models: ModelThread

    def check(self) -> None:
        """Raise if the caller has given up, or has sent a newer prompt."""
        if time.monotonic() > self.deadline:
            raise DeadlineError("The job waited too long for its turn or its file. Add workers or a faster device.")
        if self.prompt_key and self.redis.get(latest_key(self.prompt_key)) not in (None, self.id.encode()):
            raise SupersededError

    def wait(self, future: Future[Value]) -> Value:
        while not wait([future], timeout=0.25).done:
            self.check()
        return future.result()

    def compute(self, function: Callable[[], Value], urgency: Urgency | None = None) -> Value:
        """Run the function on the model thread, unless the job is no longer wanted when its turn comes."""

        def if_wanted() -> Value:
            self.check()
            return function()

        return self.wait(self.models.submit(if_wanted, Ticket(self.urgency if urgency is None else urgency)))

    @contextmanager
    def suspecting(self, file_key: str) -> Iterator[None]:
        """Blame the file if this worker dies inside the block, and refuse a file that has killed two."""
        key, mark = f"{KEY_PREFIX}:suspect:{file_key}", f"{self.worker_start}.{self.id}"
        others = {other.decode().partition(".")[0] for other in self.redis.smembers(key)} - {self.worker_start}
        if len(others) >= _MAX_CRASHES and len(crashed(self.redis, others)) >= _MAX_CRASHES:
            raise MediaError(
                f"Two workers died on this file, so it is left alone for {CRASH_MEMORY_S // 60} minutes. "
                "Save it again in a common format, or give the workers more memory."
            )
        self.redis.pipeline().sadd(key, mark).expire(key, CRASH_MEMORY_S).execute()
        try:
            yield
        finally:
            with suppress(RedisError):
                self.redis.srem(key, mark)
