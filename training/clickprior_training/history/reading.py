"""The history's rows as the arrays that counting and training take."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl
from msgspec import json

from clickprior.arrays import Array, take
from clickprior.attributes.fields import Column, Fields, Side, SideValues, Source
from clickprior_training.history.content import Content
from clickprior_training.history.distinct import distinct, id_tokens
from clickprior_training.history.table import History
from clickprior_training.logs.files import FRAME_ROWS
from clickprior_training.logs.rows import Rows, as_positions

READ = ("time", "click_time", "weight", "position", "user_id", "ad_id", "user", "context", "ad")
"""The columns that `as_rows` needs."""


def rows_between(
    history: History, fields: Fields, start: float = -math.inf, stop: float = math.inf, window_seconds: float = math.inf
) -> Iterator[Rows]:
    """In time order, from `start` and before `stop`, with the catalogue's texts and vectors."""
    where = (pl.col("time") >= start) & (pl.col("time") < stop)
    among = (pl.col("max.time") >= start) & (pl.col("min.time") < stop)
    of_users, of_ads = (Content(history, side, where) for side in (fields.viewer_side, fields.ad_side))
    is_wide = any(side.vectors or side.has_text for side in fields.sides)
    for whole in history.in_time_order(where, [*READ, "id"], among):
        for frame in whole.iter_slices(FRAME_ROWS if is_wide else whole.height):
            rows = as_rows(frame, fields, window_seconds)
            yield rows._replace(viewer=of_users.added_to(rows.viewer, frame), ad=of_ads.added_to(rows.ad, frame))


def as_rows(frame: pl.DataFrame, fields: Fields, window_seconds: float = math.inf) -> Rows:
    """An event's click after the window is counted, as the service counted it, but is not a label."""
    time, click_time = frame["time"].to_numpy(), frame["click_time"].fill_null(math.inf).to_numpy()
    in_time = (click_time - time <= window_seconds) | frame["id"].is_null().to_numpy()
    return Rows(
        time=time,
        click_time=click_time,
        label=(np.isfinite(click_time) & in_time).astype(np.float32),
        weight=frame["weight"].to_numpy(),
        position=as_positions(frame["position"].cast(pl.Float64).to_numpy()),
        number=np.zeros(frame.height, np.int64),
        viewer=side_values(frame, fields.viewer_side),
        ad=side_values(frame, fields.ad_side),
        pair=side_values(frame, fields.pair_side),
    )


def side_values(frame: pl.DataFrame, side: Side) -> SideValues:
    """A value that its field cannot read is missing: the row may be older than the field."""
    kinds = side.tokens[side.has_id :], side.numbers, side.lists, side.vectors
    parts = [
        _read(frame, holder, Side(*(_held_by(holder, columns) for columns in kinds)))
        for holder in dict.fromkeys(column.holder for column in side.columns)
    ] or [take(side.missing, np.zeros(frame.height, np.int64))]
    ids = [id_tokens(frame[f"{column.source}_id"], column)[:, None] for column in side.tokens[: side.has_id]]
    longest = max(part.items.shape[2] for part in parts)

    def padded(lists: Array) -> Array:
        return np.pad(lists, [(0, 0), (0, 0), (0, longest - lists.shape[2])])

    return SideValues(
        np.hstack([*ids, *(part.tokens for part in parts)]),
        np.hstack([part.numbers for part in parts]),
        np.hstack([padded(part.items) for part in parts]),
        np.hstack([padded(part.weights) for part in parts]),
        np.hstack([part.vectors for part in parts]),
    )


def _held_by(holder: Source, columns: tuple[Column, ...]) -> tuple[Column, ...]:
    return tuple(column for column in columns if column.holder == holder)


def _read(frame: pl.DataFrame, holder: Source, side: Side) -> SideValues:
    """Each distinct object is decoded once."""
    objects, codes = distinct(frame[holder]) if side.columns else (["{}"], np.zeros(frame.height, np.int64))
    records = json.decode(f"[{','.join(text or '{}' for text in objects)}]")
    return take(side.read([{holder: record} for record in records], stored=True), codes)
