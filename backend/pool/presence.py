"""Which workers are alive, and which of them gets a request.

A worker is alive while it keeps a subscription open and renews its record. The subscription ends at once when its
process dies. So the record can be given a long life, and a worker that is short of processor time is not given up.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import msgspec

from backend.errors import UnavailableError
from backend.pool.connection import KEY_PREFIX
from backend.pool.messages import Lane
from model_adapters.names import ModelPair

HEARTBEAT_S = 0.25
_RECORD_LIFE_S = 15
_WORKER_IDS = f"{KEY_PREFIX}:workers"


class ModelInfo(msgspec.Struct, frozen=True):
    role: str
    name: str
    asked: str
    actual: str
    """Where it runs. Empty until the model is loaded."""


class Presence(msgspec.Struct):
    """What a worker says about itself."""

    slot: str
    """Stable across restarts, and unique across hosts."""
    id: str
    """New at every start."""
    lane: str
    """Text and not a `Lane`, so that a newer worker with a lane of its own does no harm."""
    pid: int
    state: str = "loading"
    """loading, ready, failed or stopping."""
    problem: str = ""
    host: str = ""
    own_models: ModelPair | None = None
    """Those that a batch worker started with."""
    default_threshold: float = 0
    models: list[ModelInfo] = []
    heartbeats: int = 0
    jobs: int = 0
    """How many it has taken and not finished."""
    downloads: int = 0
    """How many files it is waiting for."""
    counters: dict[str, float] = {}


class Announcer:
    """A worker's side of presence."""

    def __init__(self, redis: Any, presence: Presence) -> None:
        self._redis, self._presence = redis, presence
        self._subscription = redis.pubsub()

    def announce(self) -> None:
        """Call this at every heartbeat. It also restores everything after a restart of Redis."""
        key = _key(self._presence.id)
        self._presence.heartbeats += 1
        self._subscription.subscribe(key)
        self._subscription.get_message(timeout=1)
        pipeline = self._redis.pipeline().set(key, msgspec.json.encode(self._presence), ex=_RECORD_LIFE_S)
        pipeline.sadd(_WORKER_IDS, self._presence.id).expire(_WORKER_IDS, _RECORD_LIFE_S).execute()

    def withdraw(self) -> None:
        self._redis.delete(_key(self._presence.id))
        self._subscription.close()


def live_workers(redis: Any) -> list[Presence]:
    if not (ids := [one.decode() for one in redis.smembers(_WORKER_IDS)]):
        return []
    keys = [_key(worker_id) for worker_id in ids]
    records, subscriptions = redis.pipeline(transaction=False).mget(keys).pubsub_numsub(*keys).execute()
    workers = []
    for worker_id, record, (_, subscribers) in zip(ids, records, subscriptions, strict=True):
        if record is None:
            redis.srem(_WORKER_IDS, worker_id)
        elif subscribers:
            with suppress(msgspec.DecodeError):  # A worker of another version, which this one cannot use.
                workers.append(msgspec.json.decode(record, type=Presence))
    return sorted(workers, key=lambda worker: worker.slot)


def ready_in(lane: Lane, workers: Sequence[Presence]) -> list[Presence]:
    """The workers that take the lane's jobs. If there are none, the error says why."""
    in_lane = [worker for worker in workers if worker.lane == lane]
    if ready := [worker for worker in in_lane if worker.state == "ready"]:
        return ready
    if problem := next((worker.problem for worker in in_lane if worker.problem), None):
        raise UnavailableError(f"The {lane} worker could not load its models. {problem}")
    if any(worker.state == "loading" for worker in in_lane):
        raise UnavailableError(f"The {lane} worker is still loading its models. Try again shortly.")
    raise UnavailableError(
        f"No {lane} worker is running. Start one with `samdino worker --lane {lane}`, or check its log."
    )


def pool_models(workers: Sequence[Presence]) -> ModelPair:
    """The models that most batch workers started with. Every front makes the same choice."""
    counts = Counter(worker.own_models for worker in ready_in(Lane.BATCH, workers) if worker.own_models)
    return min(counts, key=lambda models: (-counts[models], models.key))


def slot_for(key: str, slots: Collection[str]) -> str:
    """Rendezvous hashing: every front picks the same slot, and a lost slot moves only its own keys."""
    return max(slots, key=lambda slot: blake2b(f"{slot}\n{key}".encode(), digest_size=8).digest())


def _key(worker_id: str) -> str:
    return f"{KEY_PREFIX}:presence:{worker_id}"
