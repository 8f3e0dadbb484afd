"""A job as its handler sees it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from backend.cancellation import Cancellation
from backend.pool.messages import Urgency
from backend.worker.runtime.crashes import Crashes
from backend.worker.runtime.image_slots import ImageSlots
from backend.worker.runtime.model_thread import ModelThread, Work
from backend.worker.runtime.watchdog import Watchdog

Value = TypeVar("Value")


@dataclass(frozen=True)
class Resources:
    """What the jobs of one worker take turns on."""

    model_thread: ModelThread
    watchdog: Watchdog
    crashes: Crashes
    image_slots: ImageSlots = field(default_factory=ImageSlots)


class Job(Cancellation):
    """It has a thread of its own, on which it downloads, decodes, waits and encodes. Only models run elsewhere."""

    def __init__(self, resources: Resources, urgency: Urgency) -> None:
        super().__init__()
        self.resources, self._urgency = resources, urgency

    @property
    def urgency(self) -> Urgency:
        return self._urgency

    def compute(self, function: Callable[[], Value], urgency: Urgency | None = None) -> Value:
        """Run the function on the model thread. It is dropped if the job is cancelled, and it may be started twice."""
        work = Work(function, lambda: self.urgency if urgency is None else urgency, self.check)
        return self.wait(self.resources.model_thread.submit(work))

    @contextmanager
    def working_on(self, file_key: str) -> Iterator[None]:
        """Decode a file, and hold its pixels, only inside this block."""
        crashes = self.resources.crashes
        with crashes.turn_for(file_key, self), self.resources.image_slots.holding(self), crashes.noting(file_key):
            yield

    def decode(self, function: Callable[[], Value]) -> Value:
        """Run a decoder on this thread. If it hangs, the worker ends itself, as it does when a model hangs."""
        self.resources.watchdog.expect(function)
        try:
            return function()
        finally:
            self.resources.watchdog.release(function)


class QueuedJob(Job):
    """A job that came through the queue, and not one that the worker has started by itself."""

    def __init__(self, resources: Resources, urgency: Urgency, timeout_s: float, age_s: Callable[[], float]) -> None:
        super().__init__(resources, urgency)
        self.timeout_s, self.age_s = timeout_s, age_s
        """Both count from when the caller sent it, so the time in the queue is included."""
