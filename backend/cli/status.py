"""`samdino status`"""

from backend.cli.options import with_settings
from backend.cli.output import show_table
from backend.pool.overview import overview
from backend.settings import Settings
from backend.wiring import pool_client


@with_settings("port")
def status(settings: Settings) -> None:
    """Show the workers, their devices, the queues and the latest errors."""
    for table in overview(pool_client(settings)).tables():
        show_table(table.title, table.columns, table.rows)
