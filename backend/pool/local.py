"""How commands find the pool of a `samdino up` on this machine: by its port."""

import os
import stat
import tempfile
from pathlib import Path

from backend.errors import SamdinoError, UnavailableError


def private_folder() -> Path:
    """A folder that only this user can enter. Its path is short, because a socket's must be."""
    folder = Path(tempfile.gettempdir(), f"samdino-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    info = folder.lstat()
    if info.st_uid != os.getuid() or not stat.S_ISDIR(info.st_mode) or info.st_mode & 0o077:
        raise SamdinoError(f"{folder} is not private to this user. Remove it, or set TMPDIR to another folder.")
    return folder


def url_file(port: int) -> Path:
    return private_folder() / f"{port}.url"


def local_queue_url(port: int) -> str:
    try:
        return url_file(port).read_text("utf-8")
    except FileNotFoundError:
        raise UnavailableError(
            f"REDIS_URL is not set, and no `samdino up` runs on port {port}. Start one, pass its --port, "
            "or set REDIS_URL."
        ) from None
