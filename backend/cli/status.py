"""`samdino status`"""

import socket
from typing import Annotated

import typer

from backend.cli.options import with_settings
from backend.cli.output import show_table
from backend.pool.messages import Lane
from backend.pool.overview import overview
from backend.pool.presence import ready_in
from backend.settings import Settings
from backend.wiring import pool_client


@with_settings("port")
def status(
    settings: Settings,
    require: Annotated[
        Lane | None, typer.Option(help="A health check: fail unless this host has a ready worker in the lane.")
    ] = None,
) -> None:
    """Show the workers, their devices, the queues and the latest errors."""
    pool = pool_client(settings)
    if require:
        ready_in(require, [worker for worker in pool.workers() if worker.host == socket.gethostname()])
        return
    for table in overview(pool).tables():
        show_table(table.title, table.columns, table.rows)
