"""Rows as counting needs them: when, how many, and in which cells. Pruned rows are kept in this form alone."""

import io
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from clickprior.arrays import Array, Tokens
from clickprior.counts.keys import Key, Keys, describe, sides_for
from clickprior_training.history.attachments import Attachments
from clickprior_training.history.reading import side_values
from clickprior_training.history.table import History

SCALARS = ("time", "click_time", "weight", "added_in", "clicked_in")


class Tallies(NamedTuple):
    time: Array
    click_time: Array  # infinite where there was no click
    weight: Array
    added_in: Array
    clicked_in: Array  # 0 where there was no click
    cells: Tokens  # [rows, keys]


def columns_for(keys: Sequence[Key]) -> list[str]:
    """The history's columns that `with_cells` needs."""
    holders = {name.split(".")[0] for key in keys for name in key if name not in ("user.id", "ad.id")}
    return [*SCALARS, "user_id", "ad_id", *sorted(holders)]


def with_cells(rows: pl.DataFrame, keys: Sequence[Key]) -> pl.DataFrame:
    """`SCALARS`, and for each key a column of the cells that the rows count in."""
    sides = sides_for(keys)
    cells = Keys(keys, *sides).cells(*(side_values(rows, side).tokens for side in sides))
    return rows.select(*SCALARS).with_columns(pl.Series(describe(key), cells[:, n]) for n, key in enumerate(keys))


def as_tallies(frame: pl.DataFrame, keys: Sequence[Key]) -> Tallies:
    """A key that came after a row was pruned has cell 0 for it, which is not counted."""
    names = list(map(describe, keys))
    cells = frame.with_columns(pl.lit(0, pl.UInt64).alias(name) for name in names if name not in frame.columns)
    filled = frame.with_columns(pl.col("click_time").fill_null(math.inf), pl.col("clicked_in").fill_null(0))
    scalars = {name: filled[name].to_numpy() for name in SCALARS}
    return Tallies(**scalars, cells=np.array(cells.select(names).to_numpy(order="c")))


class Pruned(Attachments):
    """Arrow files, each with the frame that `with_cells` gave."""

    def __init__(self, history: History) -> None:
        super().__init__(history, "pruned")

    def read(self, name: str) -> pl.DataFrame:
        with self.open(name) as file:
            return pl.read_ipc(file.read())

    def frames(self, after_time: float = -math.inf, after_batch: int = -1) -> Iterator[pl.DataFrame]:
        """Oldest first. A file with nothing after either limit is passed over."""
        spans = {name: [float(part) for part in name.split(".")[1].split("_")] for name in self.live()}
        for name, (_, last_time, last_batch) in sorted(spans.items(), key=lambda item: item[1]):
            if last_time >= after_time or last_batch > after_batch:
                yield self.read(name)

    def add(self, frame: pl.DataFrame) -> dict[str, int]:
        frame.write_ipc(content := io.BytesIO(), compression="zstd")
        span = frame.select(
            pl.min("time").floor().alias("first"),
            pl.max_horizontal("time", "click_time").max().ceil(),
            pl.max_horizontal("added_in", "clicked_in").max(),
        )
        return self.attach(f"{'_'.join(str(int(part)) for part in span.row(0))}.arrow", content.getbuffer())
