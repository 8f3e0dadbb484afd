"""A bulk run: predictions streamed from the pool into Label Studio, shown on the status page while it lasts."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from redis import RedisError

from backend.errors import SamdinoError, UnavailableError
from backend.jobs.streaming import Outcome, in_background, patiently
from backend.label_studio.protocol import Task
from backend.pool.activity import Run, hold_run, release_run
from backend.pool.client import Pool, queue_server
from backend.preannotation.stored_predictions import Store

_BATCH = 50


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
    """Save the predictions in small batches beside the stream, and yield each outcome once it is final."""

    def save(batch: dict[int, Outcome[Task]]) -> list[Outcome[Task]]:
        predictions = {task_id: one.prediction for task_id, one in batch.items() if one.prediction and is_ours(task_id)}
        refused = store.save(predictions) if predictions else {}
        final = [
            replace(one, prediction=None, error=refused[task_id]) if task_id in refused else one
            for task_id, one in batch.items()
        ]
        run.done, run.failed = run.done + len(final), run.failed + sum(bool(one.error) for one in final)
        return final

    waiting: dict[int, Outcome[Task]] = {}
    saving, fatal = None, None
    for outcome in outcomes:
        if outcome:
            if fatal := _fatal(outcome, store.version):
                break
            assert outcome.item.id is not None
            waiting[outcome.item.id] = outcome
        if saving and (saving.done() or len(waiting) >= _BATCH):
            yield from saving.result()
            saving = None
        if waiting and not saving:
            saving, waiting = in_background(partial(save, waiting)), {}
    yield from saving.result() if saving else ()
    yield from save(waiting)
    if fatal:
        raise fatal
    patiently(store.remove_duplicates)


def _fatal(outcome: Outcome[Task], version: str) -> SamdinoError | None:
    """What would go wrong for every other task too."""
    if isinstance(outcome.error, UnavailableError):
        return outcome.error
    if outcome.prediction and outcome.prediction.model_version != version:
        return SamdinoError(f"The workers changed from {version} to {outcome.prediction.model_version}. Run it again.")
    return None
