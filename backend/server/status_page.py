"""The `/status` page."""

from backend import html_page
from backend.errors import UnavailableError
from backend.pool.overview import Table, overview
from backend.server.front import Front


def status_page(front: Front) -> str:
    verdict, tables = "Ready.", []
    try:
        tables = overview(front.pool).tables()
        front.check_ready()
    except UnavailableError as error:
        verdict = f"Not ready. {error}"
    rows = [
        (kind, str(count), f"{median_s * 1000:.0f} ms", f"{p95_s * 1000:.0f} ms")
        for kind, count, median_s, p95_s in front.metrics.latencies()
    ]
    tables.insert(3, Table("Latency", ("Request", "Latest answers", "Median", "95th percentile"), rows))
    parts = [html_page.table(table.title, table.columns, table.rows) for table in tables]
    return html_page.page("samdino", [html_page.paragraph(f"{verdict} Models: {front.models}"), *parts], refresh_s=5)
