"""A limit on the decoded images that a worker holds at a time. One image may take 600 MB."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from backend.worker.runtime.job import Job

_SLOTS = 2  # One image in the model, and the next being decoded.


class ImageSlots:
    """Only jobs that are at least as urgent count against a job, so none waits for a less urgent one."""

    def __init__(self) -> None:
        self._requests: list[tuple[Job, Future[None]]] = []
        """Oldest first. A request whose future is done holds a slot."""
        self._lock = threading.Lock()

    @contextmanager
    def holding(self, job: "Job") -> Iterator[None]:
        granted: Future[None] = Future()
        with self._lock:
            self._requests.append((job, granted))
        try:
            self.grant()
            job.wait(granted)
            yield
        finally:
            with self._lock:
                self._requests.remove((job, granted))
            self.grant()

    def grant(self) -> None:
        """Give out the slots that are free. Call this also when a job has become more urgent."""
        with self._lock:
            held = [job.urgency for job, granted in self._requests if granted.done()]
            for job, granted in sorted(self._requests, key=lambda request: request[0].urgency):
                if not granted.done() and sum(urgency <= job.urgency for urgency in held) < _SLOTS:
                    held.append(job.urgency)
                    granted.set_result(None)
