"""Trying again while a worker, the queue server or Label Studio restarts."""

import logging
from collections.abc import Callable
from typing import TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_fixed

from backend.errors import LabelStudioDownError, UnavailableError

log = logging.getLogger(__name__)

Value = TypeVar("Value")

OUTAGE_S = 120
_ATTEMPTS_BEFORE_SAYING_SO = 5


def retry_during_outage(function: Callable[[], Value], outage_s: float = OUTAGE_S) -> Value:
    failed_at: list[float] = []

    def has_lasted_too_long(state: RetryCallState) -> bool:
        # Counted from the first failure, because the first attempt may have worked for minutes before it failed.
        failed_at.append(state.seconds_since_start or 0)
        if len(failed_at) == _ATTEMPTS_BEFORE_SAYING_SO and state.outcome:
            log.warning("%s Waiting up to %d s for that to pass.", state.outcome.exception(), outage_s)
        return failed_at[-1] - failed_at[0] >= outage_s

    is_outage = retry_if_exception_type((UnavailableError, LabelStudioDownError))
    return Retrying(retry=is_outage, wait=wait_fixed(1), stop=has_lasted_too_long, reraise=True)(function)
