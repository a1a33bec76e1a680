"""A sample of a whole log, in one pass and in bounded memory."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np
import polars as pl

from clickprior.arrays import Array
from clickprior.errors import InputError
from clickprior_training.logs.files import LINE, File, Frame
from clickprior_training.logs.times import Clock

SAMPLE_ROWS = 200_000
RUN_ROWS = 200
"""Neighbouring rows are drawn together, so that the candidates of a request stay together."""
REPEAT_ROWS, ROWS_OF_AN_ID = 50_000, 100
_PART, _ROW, _DRAW, _ID_DRAW = "\0part", "\0row", "\0draw", "\0id draw"


@dataclass
class Sample(Frame):
    """Rows from every part of a log, in its order. A column is null in the parts that lack it."""

    parts: list[File]
    log_rows: int
    repeats: dict[str, Sample] = field(default_factory=dict)
    """For an id column, many rows of a few ids. In a small share of a log's rows, few users would come twice."""

    @property
    def names(self) -> list[str]:
        return [name for name in self.rows.columns if name not in (LINE, _PART)]

    def refuse(self, column: str, row: int, problem: str) -> NoReturn:
        Frame(self.parts[self.rows[_PART][row]], self.rows).refuse(column, row, problem)

    def spelling(self, name: str) -> str | None:
        return next(filter(None, (part.spelling(name) for part in self.parts)), None)

    def require(self, name: str) -> str:
        return self.spelling(name) or self.file.require(name)

    def where(self, kept: pl.Series) -> Sample:
        return Sample(self.file, self.rows.filter(kept), self.parts, self.log_rows)

    def seconds(self, clock: Clock, time: Sequence[str]) -> Array:
        """Each part's times are read apart, as training reads them."""
        by_part = self.rows.select(LINE, _PART, *time).partition_by(_PART)
        return np.concatenate([clock.seconds(Frame(self.parts[rows[_PART][0]], rows), time) for rows in by_part])

    def having(self, name: str) -> Sample:
        """The rows of the parts that have this column."""
        having = [number for number, part in enumerate(self.parts) if part.spelling(name)]
        return self if len(having) == len(self.parts) else self.where(self.rows[_PART].is_in(having))


class _Lowest:
    """The rows with the lowest values in a column, of all that were added."""

    def __init__(self, size: int, column: str, admitted: pl.Expr | None = None) -> None:
        self._size, self._column = size, column
        self._admitted = pl.lit(True) if admitted is None else admitted
        self._held: list[pl.DataFrame] = []
        self._highest: float | None = None

    def add(self, rows: pl.DataFrame) -> None:
        if self._highest is not None:
            rows = _copied(rows.filter(pl.col(self._column) <= self._highest))
        self._held.append(rows)
        if sum(map(len, self._held)) > 1.25 * self._size or len(self._held) > 100:
            self._held = [_copied(self._lowest())]

    def _lowest(self) -> pl.DataFrame:
        rows = pl.concat(self._held, how="diagonal_relaxed").filter(self._admitted)
        if rows.height > self._size:
            rows = rows.sort(self._column, _ROW).head(self._size)
            self._highest = rows[self._column][-1]
        return rows

    def rows(self) -> pl.DataFrame:
        return self._lowest().sort(_ROW).drop(_ROW, _DRAW, _ID_DRAW, strict=False)


def _copied(rows: pl.DataFrame) -> pl.DataFrame:
    """Text that is picked from a frame would keep all of that frame's text in memory."""
    return rows.with_columns(pl.Series(text.name, text.to_arrow()) for text in rows.select(pl.col(pl.String)))


def sample(files: Iterable[File], ids_among: Callable[[list[str]], Iterable[str]] = lambda _: ()) -> Sample:
    """`ids_among` picks, from a part's names, the ids whose repeats are wanted. A log always gives the same sample."""
    random, runs = np.random.default_rng(0), _Lowest(SAMPLE_ROWS, _DRAW)
    few_of_each = pl.col(_DRAW).rank("ordinal").over(_ID_DRAW) <= ROWS_OF_AN_ID
    by_id: dict[str, _Lowest] = {}
    spellings: dict[str, str] = {}
    parts: list[File] = []
    log_rows, path = 0, ""
    for file in files:
        own = [name for name in file.names if name.strip()]
        names = [name if name in spellings.values() else spellings.get(name.strip().casefold(), name) for name in own]
        spellings = {name.strip().casefold(): name for name in names} | spellings
        path, rows_before, ids = file.path, log_rows, set(ids_among(names))
        for frame in file.frames(names):
            size = frame.rows.height
            rows = frame.rows.with_columns(pl.lit(len(parts)).alias(_PART), pl.Series(_ROW, log_rows + np.arange(size)))
            runs.add(rows.with_columns(pl.Series(_DRAW, random.random(size // RUN_ROWS + 1).repeat(RUN_ROWS)[:size])))
            for name in ids:
                id_draw = pl.col(name).cast(pl.String).hash().alias(_ID_DRAW)
                drawn = rows.with_columns(id_draw, pl.Series(_DRAW, random.random(size)))
                by_id.setdefault(name, _Lowest(REPEAT_ROWS, _ID_DRAW, few_of_each)).add(drawn)
            log_rows += size
        if log_rows > rows_before:
            parts.append(file)
    if not parts:
        raise InputError(f"{path}: has no rows.")
    repeats = {name: Sample(parts[0], lowest.rows(), parts, log_rows) for name, lowest in by_id.items()}
    return Sample(parts[0], runs.rows(), parts, log_rows, repeats)
