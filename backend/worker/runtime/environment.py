"""Preparing a process for torch. Nothing here may import it."""

import ctypes
import math
import os
import platform
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from backend.errors import SamdinoError

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def prepare_for_torch() -> None:
    # torch reads this once, while it is imported. Without it, any operator that MPS lacks is an error.
    os.environ["PYTORCH_ENABLE_MPS_FALLBACK"] = "1"
    if missing := [name for name in ("torch", "torchvision", "transformers", "cv2", "av") if not find_spec(name)]:
        raise SamdinoError(
            f"Running models needs the worker extra ({missing[0]} is missing). In a clone: pip install '.[worker]'"
        )
    if platform.libc_ver()[0] == "glibc":
        # glibc hands every large tensor back to the kernel, and the page faults of the next one double a model's time.
        libc = ctypes.CDLL(None)
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, 512 << 20)):
            libc.mallopt(option, value)


def sleep_between_operators() -> None:
    """Make torch's idle threads go to sleep soon, instead of spinning. Call this before torch is imported.

    Then the cores are free when the worker pauses for a click, and beside two busy programs a model takes twice its
    time instead of three or four times.
    """
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # With GNU OpenMP they still spin for under a millisecond, which saves waking them for the next operator.
    os.environ.setdefault("GOMP_SPINCOUNT", "30000")


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, within a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # No such cgroup, or a quota of "max".
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in files).split())
            if quota > 0:
                cores = min(cores, max(math.floor(quota / period), 1))
    return cores
