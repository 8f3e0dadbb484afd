"""The state of the pool, as the status page, the status command and the metrics show it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from backend.pool.activity import Problem, Run, active_runs, latest_problems
from backend.pool.client import Pool, queue_server
from backend.pool.messages import QUEUED_URGENCIES, Lane
from backend.pool.presence import Presence, ready_in


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


@dataclass(frozen=True)
class Overview:
    workers: list[Presence]
    waiting: dict[Lane, int]
    runs: list[Run]
    problems: list[Problem]

    def tables(self) -> list[Table]:
        models = [
            (worker.slot, one.name, one.asked, one.actual or "not loaded until needed")
            for worker in self.workers
            for one in worker.models
        ]
        runs = [(str(run.project), run.source, f"{run.done} of {run.total}", str(run.failed)) for run in self.runs]
        errors = [
            (time.strftime("%b %d %H:%M:%S", time.localtime(one.at)), one.where, one.message) for one in self.problems
        ]
        return [
            Table(
                "Workers",
                ("Worker", "Lane", "State", "Cache hit rate"),
                [self._worker_row(worker) for worker in self.workers],
            ),
            Table("Models", ("Worker", "Model", "Asked for", "Runs on"), models),
            Table("Queues", ("Lane", "Jobs waiting"), [(lane, str(length)) for lane, length in self.waiting.items()]),
            Table("Bulk runs", ("Project", "Started by", "Done", "Failed"), runs),
            Table("Latest errors", ("When", "Where", "What happened, and the fix"), errors),
        ]

    def _worker_row(self, worker: Presence) -> tuple[str, ...]:
        state = f"{worker.state}: {worker.problem}" if worker.problem else worker.state
        if worker.state == "ready" and worker not in ready_in(worker.lane, self.workers):
            state = f"unused: its models ({worker.version}) differ from the other workers'"
        hits = worker.counters.get("cache_hits", 0)
        clicks = hits + worker.counters.get("cache_misses", 0)
        return worker.slot, worker.lane, state, f"{hits / clicks:.0%} of {clicks:.0f} clicks" if clicks else ""


def overview(pool: Pool) -> Overview:
    workers, waiting = pool.workers(), dict.fromkeys(Lane, 0)
    for worker in {(worker.lane, worker.group): worker for worker in workers}.values():
        waiting[worker.lane] += sum(pool.queue_length(worker, urgency) for urgency in QUEUED_URGENCIES)
    with queue_server():
        return Overview(workers, waiting, active_runs(pool.redis), latest_problems(pool.redis))
