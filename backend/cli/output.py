"""Printing for people. Users' text is never read as markup."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table

from backend.projects.transfer.tally import LeftOut

Item = TypeVar("Item")

_PLAIN_LINE_S = 10
_MAX_REASONS = 50


def say(text: str) -> None:
    print(_printable(text), flush=True)


def show_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(title=title, title_justify="left", title_style="bold", box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(_printable, row))
    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 250)
    console.print(table if table.row_count else f"{title}: none", end="\n")
    console.print()


def show_left_out(left_out: LeftOut, failures: LeftOut, places: str) -> None:
    for title, listed in (("Left out", left_out), ("Failed", failures)):
        if rows := listed.rows():
            show_table(title, ("What", "Count", places), rows[:_MAX_REASONS])
            if len(rows) > _MAX_REASONS:
                say(f"... and {len(rows) - _MAX_REASONS} more.\n")


def with_progress(items: Iterable[Item], total: int) -> Iterator[Item]:
    """A bar on a terminal, and a plain line now and then anywhere else."""
    console, start, said_at = Console(stderr=True), time.monotonic(), float("-inf")
    with Progress(
        BarColumn(), TextColumn("{task.description}"), console=console, disable=not console.is_terminal
    ) as progress:
        bar = progress.add_task(f"0/{total}", total=total)
        for done, item in enumerate(items, 1):
            now = time.monotonic()
            total = max(total, done)  # Tasks may be added meanwhile.
            rate = done / (now - start)
            line = f"{done}/{total}, {rate * 60:.1f} a minute, {timedelta(seconds=round((total - done) / rate))} left"
            progress.update(bar, completed=done, description=line)
            if not console.is_terminal and (now - said_at >= _PLAIN_LINE_S or done == total):
                print(line, file=sys.stderr, flush=True)
                said_at = now
            yield item


def _printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() or character == "\n" else " " for character in text)
