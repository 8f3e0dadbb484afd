"""The errors that users see. A message says what happened and what to do, and never holds a secret."""

import logging
import traceback
from pathlib import Path
from typing import Self

from model_adapters.errors import ModelError

log = logging.getLogger(__name__)


class SamdinoError(Exception):
    status = 500
    """The HTTP status that the front answers with."""

    def without_frames(self) -> Self:
        """A copy to keep or to pass between threads. A raised error holds its frames, and so any image in them."""
        return type(self)(*self.args)


class InputError(SamdinoError):
    """The request, its label config or its prompt cannot be used."""

    status = 422


class MediaError(SamdinoError):
    """A task's file cannot be fetched or read."""

    status = 422


class MediaUnavailableError(MediaError):
    """The file's server did not deliver it now, and may later."""


class TooLargeError(SamdinoError):
    status = 413


class LabelStudioError(SamdinoError):
    """Label Studio refused a call."""

    status = 502


class LabelStudioDownError(LabelStudioError):
    """Label Studio gave no usable answer, so the call may or may not have taken effect."""


class UnavailableError(SamdinoError):
    """The pool cannot take the work now, and may later."""

    status = 503


class DeadlineError(SamdinoError):
    status = 504


class SupersededError(SamdinoError):
    """A newer click on the same object has made this one pointless."""

    status = 409


class AbandonedError(SamdinoError):
    """Whoever asked for the work no longer waits for it."""

    status = 499


class ChangedError(SamdinoError):
    """The config or the workers' models are no longer those that the work was planned for."""

    status = 409


def by_name(name: str) -> type[SamdinoError]:
    kind = globals().get(name)
    return kind if isinstance(kind, type) and issubclass(kind, SamdinoError) else SamdinoError


def presentable(error: Exception) -> SamdinoError:
    """Turn any exception into one that is safe to show. A stranger's message may hold a signed URL or a token."""
    if isinstance(error, SamdinoError):
        return error
    if isinstance(error, ModelError):
        return SamdinoError(str(error))
    frames = traceback.extract_tb(error.__traceback__)
    log.debug("%s was raised at:\n%s", type(error).__name__, "".join(frames.format()))
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return SamdinoError(
        f"Unexpected {type(error).__name__}{place}. Please report it; LOG_LEVEL=DEBUG logs the call stack."
    )
