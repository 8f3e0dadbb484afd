"""What the commands that use the batch lane need to know before they start."""

from backend.pool.client import Pool
from backend.pool.messages import Lane
from backend.pool.presence import pool_models
from backend.retrying import OUTAGE_S, retry_during_outage
from model_adapters.names import ModelPair

_RESTART_S = 3


def batch_models(pool: Pool) -> tuple[ModelPair, float]:
    """The pool's models once they have loaded, and their detector's default threshold."""

    def read() -> tuple[ModelPair, float]:
        models = pool_models(workers := pool.workers())
        return models, next(worker.default_threshold for worker in workers if worker.own_models == models)

    is_loading = any(worker.lane == Lane.BATCH and worker.state == "loading" for worker in pool.workers())
    return retry_during_outage(read, OUTAGE_S if is_loading else _RESTART_S)
