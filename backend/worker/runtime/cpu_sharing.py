"""How the workers of one machine share its cores: each pauses while another has more urgent work.

The operating system's priorities cannot do this. A process that has lowered its priority may not raise it again for
an opened task, and at a low priority any busy program starves it.
"""

import fcntl
import os
import secrets
import time
from pathlib import Path

from backend.pool.messages import Lane, Urgency

_BYTES_PER_RANK = 1 << 32
_LONGEST_WAIT_S = 1.5
# After the longest wait, work runs for a while in any case. So it gets at least a half, or a tenth, of the time.
_THEN_RUN_FOR_A_PERSON_S = 1.5
_THEN_RUN_IN_THE_BACKGROUND_S = 0.15


def rank_of(lane: Lane, urgency: Urgency) -> int:
    """A lower rank gets the cores first."""
    if urgency <= Urgency.NOW:
        # A click takes a moment, an opened task a second or two, and tracking a minute.
        return {Lane.INTERACTIVE: 0, Lane.BATCH: 1, Lane.VIDEO: 3}[lane]
    if urgency == Urgency.SOON:
        return 2
    # No two lanes share a rank, because two models that each use every core are slower together than in turn.
    return {Urgency.AHEAD: 4, Urgency.BULK: 7}[urgency] + list(Lane).index(lane)


class CpuSharing:
    """A worker shows the rank of its work by locking one byte of a shared file. The lock ends with the process."""

    def __init__(self, path: Path, lane: Lane) -> None:
        self._file, self._lane = os.open(path, os.O_RDWR | os.O_CREAT, 0o600), lane
        self._own_byte = secrets.randbelow(_BYTES_PER_RANK)  # Not the process id, which containers have in common.
        self._rank: int | None = None
        self._waiting_since: float | None = None
        self._runs_until = 0.0

    def must_wait(self, urgency: Urgency) -> bool:
        """Show that this worker has work of this urgency, and say whether to leave the cores to others for now."""
        rank, now = rank_of(self._lane, urgency), time.monotonic()
        if rank != self._rank:
            self.release()
            fcntl.lockf(self._file, fcntl.LOCK_EX, 1, rank * _BYTES_PER_RANK + self._own_byte)
            self._rank = rank
        if now < self._runs_until or not self._is_outranked(rank):
            self._waiting_since = None
            return False
        self._waiting_since = self._waiting_since or now
        if now - self._waiting_since > _LONGEST_WAIT_S:
            self._runs_until = now + (
                _THEN_RUN_FOR_A_PERSON_S if urgency <= Urgency.NOW else _THEN_RUN_IN_THE_BACKGROUND_S
            )
        return True

    def release(self) -> None:
        """This worker has nothing to compute."""
        fcntl.lockf(self._file, fcntl.LOCK_UN)
        self._rank = None

    def _is_outranked(self, rank: int) -> bool:
        if rank == 0:
            return False
        try:  # Whether another process has locked any byte from the start of the file up to this rank's.
            os.lockf(self._file, os.F_TEST, rank * _BYTES_PER_RANK)
        except (PermissionError, BlockingIOError):
            return True
        return False
