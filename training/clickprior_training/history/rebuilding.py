"""Writing all that follows from the history as a new generation of a store, beside the one in use."""

import math
import time

import numpy as np
import polars as pl

from clickprior.counts.cells import EXPIRES, IDLE_SECONDS, LIFETIME
from clickprior.counts.counting import Counts, Events
from clickprior.counts.packing import pack
from clickprior.counts.records import Records
from clickprior.events.buckets import Buckets
from clickprior.events.impressions import Packer
from clickprior.events.state import EventState, Stage
from clickprior.store import totals
from clickprior.store.base import ANYTHING, CompareAndSet
from clickprior.store.generations import Draft
from clickprior_training.history.counting import all_counts
from clickprior_training.history.states import packed_impressions, state_columns, version_records
from clickprior_training.history.table import History
from clickprior_training.progress import Progress

VALUES_PER_COMMIT = 1000
MOST_VERSIONS = 5000
"""Senders may make names up, so only the versions with the most impressions keep their totals."""
_DAY_SECONDS = 86_400


async def write_draft(draft: Draft, history: History, progress: Progress) -> None:
    counts = all_counts(history, draft.keys, progress)
    await _write_counts(draft, counts, history, progress)
    await _write_totals(draft, counts, history)
    await _write_open_states(draft, history)


async def _write_counts(draft: Draft, counts: Counts, history: History, progress: Progress) -> None:
    """Without the cells that had expired by the newest impression, and those of dead ads and campaigns."""
    held, expired_before = counts.records.names(), counts.total["last"][0] - IDLE_SECONDS
    dead_before = _start_of_recent_traffic(counts, history)
    with progress("Writing", len(held)) as advance:
        for start in range(0, len(held), VALUES_PER_COMMIT):
            part = held[start : start + VALUES_PER_COMMIT]
            cells, sizes = counts.records.cells(part)
            alive = cells["last"] >= np.where(cells["kind"] & EXPIRES, expired_before, dead_before)
            names, sizes = np.unique(part.repeat(sizes)[alive], return_counts=True)
            records = zip(draft.names.records(names), pack(cells[alive], sizes), strict=True)
            await draft.write([CompareAndSet(name, ANYTHING, value, int(IDLE_SECONDS)) for name, value in records])
            advance(len(part))


def _start_of_recent_traffic(counts: Counts, history: History) -> float:
    """Only days with traffic make an ad idle, so an old log's ads are still there when live traffic begins."""
    used = counts.records.arrays
    seen = used.pool["last"][used.headers["start"][used.headers["size"] > 0]]  # pruned days are known by these alone
    days = np.union1d(seen // _DAY_SECONDS, history.files["max.time"].to_numpy() // _DAY_SECONDS)
    recent = int(IDLE_SECONDS // _DAY_SECONDS)
    return float(days[-recent] * _DAY_SECONDS) if len(days) > recent else -math.inf


async def _write_totals(draft: Draft, counts: Counts, history: History) -> None:
    if counts.total["impressions"].any():
        total = totals.as_record(totals.TRAFFIC.like(counts.total))
        await draft.write([CompareAndSet(draft.names.records([totals.TOTAL])[0], ANYTHING, total)])
    records = _version_totals(history)
    held = records.names()
    impressions = records.arrays.pool["impressions"][records.headers_of(held)["start"], LIFETIME]
    kept = held[np.argsort(-impressions, kind="stable")[:MOST_VERSIONS]]
    values = zip(draft.names.records(kept), records.packed(kept), strict=True)
    await draft.write([CompareAndSet(name, ANYTHING, value, int(IDLE_SECONDS)) for name, value in values])


def _version_totals(history: History) -> Records:
    records, columns = Records(), ["click_time", "score", "model_version"]
    scored, of_events = pl.col("score").is_not_null(), pl.col("max.received").is_not_null()
    for rows in history.in_time_order(scored, columns, among=of_events):
        clicked = rows.filter(pl.col("click_time").is_not_null())
        for own, clicks in ((rows, np.zeros(rows.height)), (clicked, np.ones(clicked.height))):
            nobody = np.zeros(own.height, np.uint64)
            events = Events(own["time"].to_numpy(), 1 - clicks, clicks, nobody, nobody[:, None])
            records.add(*totals.for_versions(events, version_records(own), own["score"].to_numpy()))
    return records


async def _write_open_states(draft: Draft, history: History) -> None:
    now, packer, buckets = time.time(), Packer(draft.keys), Buckets(draft.store)
    for rows in history.in_time_order(pl.col("closes") > now, state_columns(draft.keys), pl.col("max.closes") > now):
        for part in rows.iter_slices(VALUES_PER_COMMIT):
            own = part["closes"].to_list(), part["click_time"].is_not_null().to_list()
            routes = draft.names.routes(part["id"].to_list())
            states = {
                route: EventState(impression, closes, clicked, built_in=Stage.CLICKED if clicked else Stage.SHOWN)
                for route, impression, closes, clicked in zip(
                    routes, packed_impressions(part, packer), *own, strict=True
                )
            }
            found, _ = await buckets.find(routes)
            await draft.write(found.writes(states, now))
            await buckets.tidy(found.untidy(states, now), now)
