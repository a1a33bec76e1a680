"""Progress and tables. Only results go to standard output."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

_errors = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
say = _errors.print


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


logging.getLogger().addHandler(_Notices())
logging.getLogger("clickprior").setLevel(logging.INFO)


@contextmanager
def progress(task: str, total: int | None) -> Iterator[Callable[[int], None]]:
    columns = (
        TextColumn("{task.description:<12}"),
        BarColumn(),
        TextColumn("{task.completed:,.0f}"),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False) as bar:
        handle = bar.add_task(task, total=total)
        yield lambda done: bar.advance(handle, done)
        bar.update(handle, total=bar.tasks[0].completed)


def figure(value: Any, pattern: str = ".4f") -> str:
    return "–" if value is None else format(value, pattern)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In Markdown's form, and never cut to fit the terminal."""
    drawn = Table(*headers, box=box.MARKDOWN)
    for row in rows:
        drawn.add_row(*map(Text, row))
    Console(width=400).print(drawn)


def slices(metrics: Any) -> None:
    table(
        [f"{metrics.evaluated_on} rows", "Rows", "AUC", "Per-user AUC", "Log loss", "NE", "Predicted / observed", ""],
        (
            [
                name,
                f"{found.rows:,}",
                *map(figure, (found.auc, found.user_auc, found.log_loss, found.normalised_entropy)),
                figure(found.calibration, ".3f"),
                found.note,
            ]
            for name, found in metrics.slices.items()
            if found.rows
        ),
    )
