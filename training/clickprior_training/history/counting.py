"""The counts that follow from the history, at any moment: a snapshot, and what came after it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from clickprior.arrays import Array, join, take
from clickprior.counts.counting import Counts, Events
from clickprior.counts.keys import USER, Key, Keys, sides_for
from clickprior_training.history import snapshots
from clickprior_training.history.snapshots import NOTHING, Cells, Cut, Purpose, Snapshot, Snapshots
from clickprior_training.history.table import INHERITED, History
from clickprior_training.history.tallies import Pruned, Tallies, as_tallies, columns_for, with_cells
from clickprior_training.progress import Progress, quiet
from clickprior_training.replay.replay import Arrivals, Opening

LOOK_BACK_ROWS = 500_000
"""The store's snapshot stays this far behind the newest row, so that a first retraining can start from it."""
ROWS_WORTH_A_SNAPSHOT = {"store": 1_000_000, "replay": 50_000}
_CELLS_OF_A_SMALL_SNAPSHOT = 500_000
"""A larger one takes longer to write, and so is worth it only after more rows."""


def opening(history: History, keys: Keys, time: float, progress: Progress = quiet) -> Opening:
    """For a replay of the rows from `time` on. The next one can start from here."""
    waiting = (pl.col("time") < time) & (pl.col("click_time") >= time)
    among = (pl.col("min.time") < time) & (pl.col("max.click_time") >= time)
    rows = history.in_time_order(waiting, columns_for(keys.names), among)
    tallies = (as_tallies(with_cells(frame, keys.names), keys.names) for frame in rows)
    late_clicks = list(_arrivals(tallies, Cut(time, history.batch), math.inf))
    counts = counts_before(history, keys, time, progress, keep_for="replay")
    return Opening(counts, late_clicks, partial(counts_before, history, keys, time))


def opening_as_served(
    history: History,
    keys: Keys,
    time: float,
    unseen_seconds: float,
    is_replayed: Callable[[pl.DataFrame], Array],
    progress: Progress = quiet,
) -> Opening:
    """As `opening`, but it writes nothing, and the events of the last `unseen_seconds` are still to arrive.

    Of those, it leaves out the rows that the replay has under a slightly later time.
    """
    seen = time - unseen_seconds
    waiting = (pl.col("time") < time) & (pl.max_horizontal("time", "click_time") >= seen)
    among = (pl.col("min.time") < time) & (pl.max_horizontal("max.time", "max.click_time") >= seen)
    rows = history.in_time_order(waiting, [*columns_for(keys.names), "user_id", "ad_id"], among)
    others = (frame.filter(~is_replayed(frame)) for frame in rows)
    tallies = (as_tallies(with_cells(frame, keys.names), keys.names) for frame in others if frame.height)
    arriving = list(_arrivals(tallies, Cut(seen, history.batch), math.inf))
    return Opening(counts_before(history, keys, seen, progress), arriving, partial(counts_before, history, keys, seen))


def all_counts(history: History, keys: Sequence[Key], progress: Progress = quiet) -> Counts:
    """What a store has to hold."""
    keep_up(history, keys, progress)
    return counts_before(history, Keys(keys, *sides_for(keys)), math.inf, progress)


def keep_up(history: History, keys: Sequence[Key], progress: Progress = quiet) -> None:
    """Move the store's snapshot on, if it has fallen far behind."""
    time = time_back(history, math.inf, LOOK_BACK_ROWS)
    newest = Snapshots(history).newest(keys, math.inf)
    since = newest.header.cut.time if newest else -math.inf
    behind = history.files.filter(pl.col("max.time") > since)["num_records"].sum() - LOOK_BACK_ROWS
    if time > since and behind >= (ROWS_WORTH_A_SNAPSHOT["store"] if newest else 0):
        counts_before(history, Keys(keys, *sides_for(keys)), time, progress, keep_for="store")


def time_back(history: History, before: float, rows: int) -> float:
    """The time from which about so many rows come before `before`, or minus infinity if there are no more than that."""
    whole = history.files.filter(pl.col("max.time") < before).sort("min.time", descending=True)
    enough = whole.filter(pl.col("num_records").cum_sum() > rows)
    start = enough["min.time"][0] if enough.height else -math.inf
    times = history.rows().filter(pl.col("time") >= start, pl.col("time") < before).select("time").collect()["time"]
    return float(times.top_k(rows).min()) if len(times) > rows else -math.inf  # type: ignore[arg-type]


def counts_before(
    history: History, keys: Keys, time: float, progress: Progress = quiet, keep_for: Purpose | None = None
) -> Counts:
    """Of every impression and click that happened before `time`."""
    counts, cut = _start(history, keys, time, progress)
    counted = _count(counts, _tallies(history, keys.names, cut, time), cut, time, progress)
    dearness = max(1, counts.records.extent / _CELLS_OF_A_SMALL_SNAPSHOT) if keep_for == "replay" else 1
    if keep_for and counted >= dearness * ROWS_WORTH_A_SNAPSHOT["replay"]:
        Snapshots(history).keep(keep_for, counts, time)
    return counts


def _start(history: History, keys: Keys, time: float, progress: Progress) -> tuple[Counts, Cut]:
    base = snapshots.inherited(history)
    if base and base.header.cut.time > time:
        base = None  # it knows what came later
    with suppress(FileNotFoundError):  # another process has just replaced it
        found = Snapshots(history).newest(keys.names, time)
        if found and (base is None or found.header.cut.time >= base.header.cut.time):
            return found.cells().as_counts(keys, keys.names), found.header.cut
    if base:
        return _inherited_counts(history, base, keys, progress), Cut(math.inf, INHERITED)
    return Counts(keys), NOTHING


def _inherited_counts(history: History, base: Snapshot, keys: Keys, progress: Progress) -> Counts:
    """A key that the old store did not count gets its past from such of that store's rows as the history has."""
    counts = base.cells().as_counts(keys, base.header.keys)
    if new_keys := [key for key in keys.names if key not in base.header.keys]:
        own = (take(part, part.added_in == INHERITED) for part in _tallies(history, keys.names, NOTHING, math.inf))
        early = (part._replace(click_time=np.where(part.clicked_in, math.inf, part.click_time)) for part in own)
        _count(again := Counts(keys), early, NOTHING, math.inf, progress)
        added = Cells.of(again).of_keys(keys, new_keys)
        counts.records.add(added.records, added.cells)
    return counts


def _tallies(history: History, keys: Sequence[Key], cut: Cut, stop: float) -> Iterator[Tallies]:
    """The rows before `stop` of which the cut lacks anything, and perhaps others."""

    def lacking(start: str) -> pl.Expr:
        later = [pl.col(f"{start}{name}") >= cut.time for name in ("time", "click_time")]
        return pl.any_horizontal(*later, *(pl.col(f"{start}{name}") > cut.batch for name in ("added_in", "clicked_in")))

    where, among = lacking("") & (pl.col("time") < stop), lacking("max.") & (pl.col("min.time") < stop)
    whole = (with_cells(frame, keys) for frame in history.in_time_order(where, columns_for(keys), among))
    return (as_tallies(frame, keys) for frame in chain(Pruned(history).frames(*cut), whole))


def _count(counts: Counts, tallies: Iterable[Tallies], cut: Cut, stop: float, progress: Progress) -> int:
    counted = 0
    with progress("Counting", None) as advance:
        for due in _arrivals(tallies, cut, stop):
            counts.count(due.events, itemise=False)
            counted += len(due.at)
            advance(len(due.at))
    return counted


def _arrivals(tallies: Iterable[Tallies], cut: Cut, stop: float) -> Iterator[Arrivals]:
    """The impressions and clicks before `stop` that the cut lacks, in the order in which they happened."""
    held: list[Arrivals] = []
    for part in filter(lambda part: len(part.time), tallies):

        def wanted(at: Array, batch: Array, weight: Array = part.weight) -> Array:
            return (at < stop) & ((at >= cut.time) | (batch > cut.batch)) & (weight > 0)

        none = np.zeros_like(part.weight)
        shown = Events(part.time, part.weight, none, part.cells[:, USER].copy(), part.cells)
        clicks = Arrivals(part.click_time, shown._replace(impressions=none, clicks=part.weight))
        impressions = take(Arrivals(part.time, shown), wanted(part.time, part.added_in))
        arrivals = join([*held, impressions, take(clicks, wanted(part.click_time, part.clicked_in))])
        arrivals = take(arrivals, np.argsort(arrivals.at, kind="stable"))
        due = int(np.searchsorted(arrivals.at, part.time.max(), "right"))
        held = [take(arrivals, slice(due, None))]
        yield take(arrivals, slice(due))
    yield from held
