"""`samdino worker`"""

import os
import socket
from typing import Annotated

import typer

from backend.cli.network import allow_many_connections
from backend.cli.options import WORKER, with_settings
from backend.logs import start_logging
from backend.pool.messages import Lane
from backend.pool.supervisor import stop_with_supervisor
from backend.settings import Settings
from backend.wiring import queue_url
from backend.worker.runtime.environment import prepare_for_torch, sleep_between_operators


@with_settings(*WORKER, "port")
def worker(
    settings: Settings,
    lane: Annotated[Lane, typer.Option(envvar="SAMDINO_LANE", help="The kind of work it takes.")],
    slot: Annotated[
        str, typer.Option(envvar="SAMDINO_SLOT", help="A name unique in the pool. Default: host, lane and process id.")
    ] = "",
) -> None:
    """Run one worker, on any machine that reaches REDIS_URL and Label Studio."""
    prepare_for_torch()
    if lane != Lane.INTERACTIVE:
        sleep_between_operators()
    allow_many_connections()
    from backend.worker.main import run_worker  # Needs the worker extra, which is checked for above.

    slot = slot or f"{socket.gethostname()}-{lane}-{os.getpid()}"
    start_logging(settings.log_level, slot)
    stop_with_supervisor()
    run_worker(settings, queue_url(settings), lane, slot)
