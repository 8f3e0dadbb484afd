"""A bulk run: predictions streamed from the pool into Label Studio, shown on the status page while it lasts."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from redis import RedisError

from backend.errors import SamdinoError, UnavailableError
from backend.label_studio.protocol import Prediction, Task
from backend.pool.board import Run, hold_run, release_run
from backend.pool.client import Pool, queue_server
from backend.projects.bulk import Outcome, patiently
from backend.projects.storing import Store

_BATCH, _BATCH_S = 50, 2


@contextmanager
def holding(pool: Pool, run: Run, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Wait for any other run of the same kind on the project, then keep this one published."""

    def hold() -> bool:
        with queue_server():
            return hold_run(pool.redis, run)

    def renew() -> None:
        while not ended.wait(1):
            with suppress(RedisError):
                hold_run(pool.redis, run)

    if not patiently(hold):
        on_wait()
        while not patiently(hold):
            time.sleep(0.5)
    ended = threading.Event()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        ended.set()
        renewer.join()
        release_run(pool.redis, run)


def stored(
    outcomes: Iterable[Outcome[Task] | None], store: Store, run: Run, is_ours: Callable[[int], bool] = lambda _: True
) -> Iterator[Outcome[Task]]:
    """Save the predictions in small batches, and yield each outcome once it is final."""
    batch: dict[int, Outcome[Task]] = {}

    def flush() -> Iterator[Outcome[Task]]:
        predictions: dict[int, Prediction] = {
            task_id: one.prediction for task_id, one in batch.items() if one.prediction and is_ours(task_id)
        }
        refused = store.save(predictions) if predictions else {}
        for task_id, one in batch.items():
            final = replace(one, prediction=None, error=refused[task_id]) if task_id in refused else one
            run.done, run.failed = run.done + 1, run.failed + bool(final.error)
            yield final
        batch.clear()

    flush_at = 0.0
    for outcome in outcomes:
        if outcome:
            if fatal := _fatal(outcome, store.version):
                yield from flush()
                raise fatal
            assert outcome.item.id is not None
            batch[outcome.item.id] = outcome
        if len(batch) >= _BATCH or (batch and time.monotonic() >= flush_at):
            yield from flush()
            flush_at = time.monotonic() + _BATCH_S
    yield from flush()
    patiently(store.remove_duplicates)


def _fatal(outcome: Outcome[Task], version: str) -> SamdinoError | None:
    """What would go wrong for every other task too."""
    if isinstance(outcome.error, UnavailableError):
        return outcome.error
    if outcome.prediction and outcome.prediction.model_version != version:
        return SamdinoError(f"The workers changed from {version} to {outcome.prediction.model_version}. Run it again.")
    return None
