"""Progress and tables. Only results go to standard output."""

import logging
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

LONGEST_NAME = 60
_DIRECTIONS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}

_errors = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
say = _errors.print


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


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
    drawn = Table(box=box.MARKDOWN)
    for header in headers:
        drawn.add_column(_as_text(header))
    for row in rows:
        drawn.add_row(*map(_as_text, row))
    Console(width=400).print(drawn)


def _as_text(cell: str) -> Text:
    """Nothing in a cell is markup, and a character that would steer the terminal is spelt out."""

    def steers(character: str) -> bool:
        is_control = unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        return is_control or unicodedata.bidirectional(character) in _DIRECTIONS

    return Text("".join(ascii(character)[1:-1] if steers(character) else character for character in cell))


def _cut(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…"


def comparison(title: str, groups: Sequence[Any]) -> None:
    """A row for each model in each group of an evaluation."""
    differences = ["Δ AUC (95%)", "Δ log loss (95%)"] if len(groups[0].models) > 1 else []
    headers = [_cut(title), "Model", "Rows", "Clicks", "AUC", "AUC, 95%", "Per-user AUC", "Log loss", "NE"]
    table(
        [*headers, "Predicted / observed", *differences, ""],
        (
            [
                _cut(group.name),
                _cut(name),
                f"{found.rows:,}",
                f"{found.clicks:,}",
                figure(found.auc),
                " to ".join(map(figure, found.auc_interval or [None])),
                *map(figure, (found.user_auc, found.log_loss, found.normalised_entropy)),
                figure(found.calibration, ".3f"),
                *(str(gap or "") for gap in (found.auc_difference, found.log_loss_difference) if differences),
                found.note,
            ]
            for group in groups
            for name, found in group.models.items()
        ),
    )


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
