"""Events as rows: each impression once, with its first click, by the rule that the live counter follows.

An id means one impression from when its first event is received until that event's `closes`.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from clickprior_training.history.matching import OBJECTS
from clickprior_training.history.table import KEY, History

EVENT = pl.Schema(
    {
        **dict.fromkeys(["type", "id"], pl.String),
        **dict.fromkeys(["timestamp", "received", "closes"], pl.Float64),
        "sure": pl.Boolean,
        **dict.fromkeys(["user_id", "ad_id", *OBJECTS], pl.String),
        "position": pl.Int64,
        "score": pl.Float64,
        "model_version": pl.String,
    }
)
"""A line of the tail."""
RETRY_SECONDS = 3600.0
"""A store that is current may still have forgotten an id this recent: it was logged, and the commit was lost."""
_CONTENT = ("user_id", "ad_id", *OBJECTS)
_LIFE = ("id", "life")


class Settled(NamedTuple):
    impressions: pl.DataFrame  # new ones, as events with a `click_time`
    clicks: pl.DataFrame  # on rows of the history: their key and `day`, with a `click_time`
    waiting: pl.DataFrame  # clicks without an impression
    copies_differ: bool  # a store may have counted another copy than the one that is kept


def settle(events: pl.DataFrame, history: History) -> Settled:
    everything = pl.concat([_open_rows(events, history), events], how="diagonal").with_row_index("place")
    is_plain = everything["id"].hash().is_unique() & (everything["type"] == "impression")  # most are
    lives = _lives(everything.filter(~is_plain))

    shown = lives.filter(pl.col("type") != "click").sort(pl.col("added_in").is_null(), "received", "place")
    kept = shown.unique(_LIFE, keep="first")
    clicks = lives.filter(type="click").sort("received", "place").unique(_LIFE, keep="first")
    joined = kept.join(clicks.select(*_LIFE, clicked_at="timestamp"), on=_LIFE, how="left")
    has_click, is_known = pl.col("clicked_at").is_not_null(), pl.col("added_in").is_not_null()
    joined = joined.with_columns(click_time=pl.when(has_click).then(pl.max_horizontal("clicked_at", "timestamp")))
    impressions = pl.concat([everything.filter(is_plain), joined.filter(~is_known)], how="diagonal")
    return Settled(
        impressions=impressions.select(*EVENT, "click_time", "place").sort("timestamp", "place"),
        clicks=joined.filter(is_known, has_click, ~pl.col("clicked")).select(*KEY, "day", "click_time"),
        waiting=clicks.join(kept, on=_LIFE, how="anti").select(*EVENT),
        copies_differ=shown.select(*_LIFE, *_CONTENT).n_unique() > kept.height,
    )


def _lives(events: pl.DataFrame) -> pl.DataFrame:
    """The events, each with `life`: how many times its id had closed before it came."""
    left = events.sort("received", "place")
    found = [left.clear().with_columns(life=pl.lit(0))]
    while left.height:
        first_closes = pl.col("closes").first().over("id")
        within = (pl.col("received") < first_closes) | (pl.col("closes") == first_closes)
        found.append(left.filter(within).with_columns(life=pl.lit(len(found) - 1)))
        left = left.filter(~within)
    return pl.concat(found)


def _open_rows(events: pl.DataFrame, history: History) -> pl.DataFrame:
    """The history's rows that these events may repeat or click, as events.

    A store that is sure gives such an event the `closes` of its row, so most files need no look.
    """
    held = history.files.filter(pl.col("max.closes") >= events["received"].min())
    if events["sure"].all():
        closes = np.sort(events["closes"].to_numpy())
        first = np.searchsorted(closes, held["min.closes"].to_numpy() - RETRY_SECONDS)
        held = held.filter(first < np.searchsorted(closes, held["max.closes"].to_numpy() + RETRY_SECONDS))
    rows = history.rows().clear() if held.is_empty() else history.rows_in(held)
    rows = rows.filter(pl.col("closes") >= events["received"].min())
    as_event = {"type": pl.lit("row"), "timestamp": pl.col("time"), "clicked": pl.col("click_time").is_not_null()}

    def found(*more: str) -> pl.DataFrame:
        own = rows.select("id", "received", "closes", *KEY, "day", *more, **as_event)
        return own.join(events.lazy().select("id"), on="id", how="semi").collect()

    narrow = found()
    is_repeated = (
        narrow.height and "impression" in events.select("id", "type").join(narrow, on="id", how="semi")["type"]
    )
    return found(*_CONTENT) if is_repeated else narrow
