"""Lanes, urgencies, and the form in which requests and replies travel."""

from enum import IntEnum, StrEnum
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from model_adapters.names import ModelPair

Reply = TypeVar("Reply")


class Lane(StrEnum):
    INTERACTIVE = "interactive"
    BATCH = "batch"
    VIDEO = "video"


class Urgency(IntEnum):
    """A lower value goes first."""

    INSTANT = 0
    """One mask from an embedding that is ready. It takes milliseconds, so it interrupts anything else."""
    NOW = 1
    """A person is waiting."""
    SOON = 2
    """A person has the task open."""
    AHEAD = 3
    """A person may open the task next."""
    BULK = 4


class Request(msgspec.Struct, Generic[Reply], frozen=True):
    """What a job asks for. Each subclass is one kind of job, which a worker knows by the class's name."""

    lane: ClassVar[Lane]
    reply_type: ClassVar[Any]

    @property
    def affinity(self) -> str:
        """Requests with the same affinity go to the same worker, whose caches may already hold their image."""
        raise NotImplementedError

    @property
    def object_key(self) -> str:
        """If it is set, a newer request with the same key supersedes this one."""
        return ""

    @property
    def wanted_models(self) -> ModelPair | None:
        """Workers that started with these models are preferred."""
        return None


class Envelope(msgspec.Struct):
    """The one argument of every RQ job."""

    request: Any
    urgency: Urgency
    sent_at: float
    """By the queue server's clock, which is the one that all machines share."""
    timeout_s: float
    reply_to: str = ""
    """The Redis list that takes the reply. Empty if nobody waits for one."""


class ReplyEnvelope(msgspec.Struct, omit_defaults=True):
    """An error travels as its class name and message, so that Redis never holds a traceback."""

    job_id: str
    reply: msgspec.Raw = msgspec.Raw(b"null")
    error: str = ""
    message: str = ""
