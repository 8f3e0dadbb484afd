"""What a command checks or prepares before it opens sockets."""

import errno
import resource
import socket

from backend import limits
from backend.errors import InputError
from backend.settings import Settings

_FILES_PER_REQUEST = 6  # A download has its socket and an event loop, and may have a connection to Redis.


def allow_many_connections() -> None:
    """Many systems start a process with room for only 256 or 1,024 open files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = limits.WAITING_REQUESTS * _FILES_PER_REQUEST
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard)
        )


def check_address(settings: Settings, flag: str = "--port") -> None:
    settings.check_exposure()
    try:
        socket.create_server(
            (settings.host, settings.port), family=socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        ).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(
                f"Port {settings.port} is in use. Stop what is using it, or pass another {flag}."
            ) from None
        raise InputError(f"Cannot listen on {settings.host}:{settings.port}. Pass another --host or --port.") from None
