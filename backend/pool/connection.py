"""The connection to the queue server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from backend.errors import UnavailableError

KEY_PREFIX = "samdino"


def connect(url: str) -> Any:
    """A client that fails at once, because each caller decides for itself whether to try again."""
    return Redis.from_url(
        url, socket_timeout=5, socket_connect_timeout=2, retry=Retry(NoBackoff(), 0), max_connections=4096
    )


def server_time(redis: Any) -> float:
    seconds, microseconds = redis.time()
    return float(seconds + microseconds / 1e6)


def unavailable(error: RedisError) -> UnavailableError:
    return UnavailableError(
        f"The queue server cannot be used ({type(error).__name__}). Check that it runs, and that REDIS_URL is right."
    )


@contextmanager
def using_redis() -> Iterator[None]:
    """Turn the errors of Redis into one that users understand."""
    try:
        yield
    except RedisError as error:
        raise unavailable(error) from None
