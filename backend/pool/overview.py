"""The state of the pool, as the status page, the status command and the metrics show it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from backend.pool.activity import Problem, Progress, active_runs, latest_problems
from backend.pool.client import Pool
from backend.pool.connection import using_redis
from backend.pool.messages import Lane
from backend.pool.presence import Presence, pool_models
from backend.pool.rq_queue import queue_of


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]


@dataclass(frozen=True)
class Overview:
    workers: list[Presence]
    waiting: dict[str, int]
    runs: list[Progress]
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
        if worker.state == "ready" and worker.own_models and worker.own_models != pool_models(self.workers):
            state = f"unused: its models ({worker.own_models}) differ from the other workers'"
        hits = worker.counters.get("cache_hits", 0)
        clicks = hits + worker.counters.get("cache_misses", 0)
        return worker.slot, worker.lane, state, f"{hits / clicks:.0%} of {clicks:.0f} clicks" if clicks else ""


def overview(pool: Pool) -> Overview:
    workers, waiting = pool.workers(), dict.fromkeys(map(str, Lane), 0)
    with using_redis():
        for worker in workers:
            # A worker takes jobs at once and orders them itself. All but one of them wait, for a file or a turn.
            its_own = queue_of(pool.redis, worker.id).count + max(worker.jobs - 1, 0)
            waiting[worker.lane] = waiting.get(worker.lane, 0) + its_own
        return Overview(workers, waiting, active_runs(pool.redis), latest_problems(pool.redis))
