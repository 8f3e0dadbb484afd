"""Lanes, urgencies and the form in which jobs travel."""

from enum import IntEnum, StrEnum
from typing import Any

import msgspec
from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

KEY_PREFIX = "samdino"
LEFTOVER_S = 15
"""How long a reply that nobody took, or a job that was given up, stays in Redis."""


class Lane(StrEnum):
    INTERACTIVE = "interactive"
    BATCH = "batch"
    VIDEO = "video"


class Urgency(IntEnum):
    """A lower value goes first, in the queues and again inside a worker."""

    INSTANT = 0
    """A decode of a few milliseconds, which interrupts anything else. It has no queue."""
    NOW = 1
    """A person is waiting."""
    SOON = 2
    """A person has the task open."""
    AHEAD = 3
    """A person may open the task next."""
    BULK = 4


QUEUED_URGENCIES = tuple(Urgency)[1:]


def queue_name(lane: Lane, group: str, urgency: Urgency) -> str:
    return f"{lane}-{group}-{urgency.name.lower()}"


def latest_key(prompt_key: str) -> str:
    return f"{KEY_PREFIX}:latest:{prompt_key}"


def reply_key(job_id: str) -> str:
    """A job pushes its own reply here, 2 ms before RQ's bookkeeping would have stored it."""
    return f"{KEY_PREFIX}:reply:{job_id}"


class JsonSerializer:
    """RQ's default is pickle, which would let whoever can write to Redis run code."""

    @staticmethod
    def dumps(value: Any, /) -> bytes:
        return msgspec.json.encode(value)

    @staticmethod
    def loads(data: bytes, /) -> Any:
        return msgspec.json.decode(data)


class Order(msgspec.Struct, omit_defaults=True):
    """The one argument of every job."""

    payload: Any
    urgency: Urgency
    prompt_key: str = ""
    caller: str = ""
    """The same for each attempt. Empty if nobody waits for a reply."""


class Reply(msgspec.Struct, omit_defaults=True):
    """An error travels as a value, so that Redis never holds a traceback."""

    value: Any = None
    error: str = ""
    message: str = ""


def connect(url: str) -> Any:
    """A client that fails at once: whether to try again is for each caller to say."""
    return Redis.from_url(
        url, socket_timeout=5, socket_connect_timeout=2, retry=Retry(NoBackoff(), 0), max_connections=2048
    )
