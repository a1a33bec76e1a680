"""Giving a store the events that joined the history after its position. It has counted most of them already."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter

import polars as pl
from msgspec import DecodeError, json

from clickprior.events.event_log import EventLog
from clickprior.events.impressions import Packer
from clickprior.events.increments import Target
from clickprior.events.logged import Logged
from clickprior.events.recounting import Arrival, recount
from clickprior.events.state import EventState, Stage
from clickprior.store.base import Store
from clickprior.store.metadata import Metadata
from clickprior_training.history.states import packed_impressions, state_columns
from clickprior_training.history.table import DIVERGED, History, reaching
from clickprior_training.history.tallies import Pruned
from clickprior_training.progress import Progress

ARRIVALS_PER_COMMIT = 500
_decode_events = json.Decoder(Logged).decode_lines


def can_catch_up(history: History, position: int) -> bool:
    """Only by the states of ids that are still open can a store tell what it has counted."""
    if not (history.mark(DIVERGED) or 0) <= position <= history.batch:
        return False
    if position == history.batch:
        return True
    if next(Pruned(history).frames(math.inf, position), None) is not None:
        return False
    closed = pl.col("closes").is_null() | (pl.col("closes") <= time.time())
    with reaching(history.url):
        return history.rows().filter(_after(position), closed).select("time").head(1).collect().is_empty()


async def catch_up(
    store: Store, metadata: Metadata, history: History, position: int, tail: EventLog, progress: Progress
) -> int:
    """Returns how many impressions the store lacked. Raises `Diverged` if only a rebuild can make it right."""
    target = Target(store, metadata.names, metadata.keys)
    lacked = 0
    for rows in history.in_time_order(_after(position), state_columns(metadata.keys), _after(position, "max.")):
        arrivals = sorted(_arrivals(rows, target.packer, position), key=attrgetter("time"))
        with progress("Catching up", len(arrivals)) as advance:
            for part in _parts(arrivals):
                lacked += await recount(target, part)
                advance(len(part))
    if not metadata.caught_up or lacked:
        for part in _parts(list(_waiting_clicks(tail))):
            await recount(target, part)
    return lacked


def _after(position: int, of_files: str = "") -> pl.Expr:
    return (pl.col(f"{of_files}added_in") > position) | (pl.col(f"{of_files}clicked_in") > position)


def _arrivals(rows: pl.DataFrame, packer: Packer, position: int) -> Iterator[Arrival]:
    own = rows.select("id", "closes", "time", "click_time", "added_in").iter_rows()
    for impression, row in zip(packed_impressions(rows, packer), own, strict=True):
        event_id, closes, shown_at, clicked_at, added_in = row
        built_in = Stage.SHOWN if added_in <= position else Stage.NOTHING
        if not built_in:
            yield Arrival(event_id, EventState(impression, closes), shown_at)
        if clicked_at is not None:
            yield Arrival(event_id, EventState(impression, closes, True, built_in), max(shown_at, clicked_at))


def _waiting_clicks(tail: EventLog) -> Iterator[Arrival]:
    """One that is passed over is counted all the same, by the catch-up that follows its impression's fold."""
    for file in tail.seal():
        with suppress(FileNotFoundError, DecodeError):
            for event in _decode_events(tail.content(file)):
                if event.type == "click":
                    yield Arrival(event.id, EventState(b"", event.closes, clicked=True), event.timestamp)


def _parts(arrivals: list[Arrival]) -> Iterator[list[Arrival]]:
    return (arrivals[start : start + ARRIVALS_PER_COMMIT] for start in range(0, len(arrivals), ARRIVALS_PER_COMMIT))
