"""`samdino serve`"""

import errno
import socket

import uvicorn

from backend.cli.options import FRONT, with_settings
from backend.errors import InputError
from backend.logs import start_logging
from backend.pool.supervisor import stop_with_supervisor
from backend.server.app import create_app
from backend.server.front import Front
from backend.settings import Settings


@with_settings(*FRONT, "segmenter", "detector")
def serve(settings: Settings) -> None:
    """Run the HTTP front alone. Workers join it through REDIS_URL."""
    start_logging(settings.log_level, "front")
    stop_with_supervisor()
    check_address(settings)
    app = create_app(Front(settings), settings.basic_auth)
    uvicorn.run(
        app,
        host=settings.host,
        port=settings.port,
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=5,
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
