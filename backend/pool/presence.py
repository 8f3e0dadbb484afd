"""Who is alive. RQ's own registry counts a killed worker as alive for minutes, and forgets one when Redis restarts."""

from collections import Counter
from collections.abc import Collection, Sequence
from hashlib import blake2b
from typing import Any, Literal

import msgspec

from backend.errors import UnavailableError
from backend.pool.messages import KEY_PREFIX, Lane

BEAT_S = 1.0
EXPIRY_S = 3
_YIELDING_EXPIRY_S = 20  # A low-priority model thread on a busy machine can hold up the heartbeat for seconds.
CRASH_MEMORY_S = 600
_SLOTS = f"{KEY_PREFIX}:slots"
_LEFT = f"{KEY_PREFIX}:left"


class ModelInfo(msgspec.Struct, frozen=True):
    role: str
    name: str
    asked: str
    actual: str
    """Empty until the model is loaded."""


class Presence(msgspec.Struct):
    slot: str
    """Stable across restarts, and unique across hosts."""
    start: str
    """New at every start."""
    lane: Lane
    pid: int
    state: Literal["loading", "ready", "failed", "stopping"] = "loading"
    problem: str = ""
    host: str = ""
    version: str = ""
    default_threshold: float = 0
    models: list[ModelInfo] = []
    counters: dict[str, float] = {}

    @property
    def group(self) -> str:
        """Names the worker's queues: shared by batch workers of one model version, and its own in other lanes."""
        return blake2b(self.version.encode(), digest_size=6).hexdigest() if self.lane == Lane.BATCH else self.slot


def announce(redis: Any, presence: Presence) -> None:
    expiry_s = EXPIRY_S if presence.lane == Lane.INTERACTIVE else _YIELDING_EXPIRY_S
    pipeline = redis.pipeline(transaction=False)
    pipeline.set(_key(presence.slot), msgspec.json.encode(presence), ex=expiry_s).sadd(_SLOTS, presence.slot).execute()


def withdraw(redis: Any, presence: Presence) -> None:
    redis.pipeline().delete(_key(presence.slot)).set(f"{_LEFT}:{presence.start}", 1, ex=CRASH_MEMORY_S).execute()


def crashed(redis: Any, starts: Collection[str]) -> list[str]:
    """Those of these workers that are gone without having withdrawn."""
    alive = {worker.start for worker in live_workers(redis)}
    return [start for start in starts if start not in alive and not redis.exists(f"{_LEFT}:{start}")]


def live_workers(redis: Any) -> list[Presence]:
    slots = sorted(slot.decode() for slot in redis.smembers(_SLOTS))
    records = redis.mget([_key(slot) for slot in slots]) if slots else []
    if gone := [slot for slot, record in zip(slots, records, strict=True) if record is None]:
        redis.srem(_SLOTS, *gone)
    return [msgspec.json.decode(record, type=Presence) for record in records if record]


def ready_in(lane: Lane, workers: Sequence[Presence]) -> list[Presence]:
    """The workers that take the lane's jobs. If their models differ, only the most common version serves."""
    in_lane = [worker for worker in workers if worker.lane == lane]
    if ready := [worker for worker in in_lane if worker.state == "ready"]:
        if lane == Lane.INTERACTIVE:
            return ready
        counts = Counter(worker.version for worker in ready)
        version = min(counts, key=lambda name: (-counts[name], name))
        return [worker for worker in ready if worker.version == version]
    if problem := next((worker.problem for worker in in_lane if worker.problem), None):
        raise UnavailableError(f"The {lane} worker could not load its models. {problem}")
    if any(worker.state == "loading" for worker in in_lane):
        raise UnavailableError(f"The {lane} worker is still loading its models. Try again shortly.")
    raise UnavailableError(
        f"No {lane} worker is running. Start one with `samdino worker --lane {lane}`, or check its log."
    )


def slot_for(key: str, slots: Collection[str]) -> str:
    """Rendezvous hashing: every front picks the same slot, and a lost slot moves only its own keys."""
    return max(slots, key=lambda slot: blake2b(f"{slot}\n{key}".encode(), digest_size=8).digest())


def _key(slot: str) -> str:
    return f"{KEY_PREFIX}:worker:{slot}"
