"""`samdino serve`"""

import logging

import uvicorn

from backend.cli.network import allow_many_connections, check_address
from backend.cli.options import FRONT, with_settings
from backend.logs import start_logging
from backend.pool.supervisor import stop_with_supervisor
from backend.server.app import create_app
from backend.server.front import Front
from backend.settings import Settings

log = logging.getLogger(__name__)


@with_settings(*FRONT, "segmenter", "detector")
def serve(settings: Settings) -> None:
    """Run the HTTP front alone. Workers join it through REDIS_URL."""
    start_logging(settings.log_level, "front")
    stop_with_supervisor()
    check_address(settings)
    allow_many_connections()
    app = create_app(Front(settings), settings.basic_auth)
    log.info("The front is at %s.", settings.front_url)
    if not settings.label_studio_api_key:
        log.info("LABEL_STUDIO_API_KEY is not set, so it cannot look ahead or replace stale predictions.")
    uvicorn.run(
        app,
        host=settings.host,
        port=settings.port,
        log_config=None,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=5,
    )
