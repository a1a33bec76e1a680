"""Events into records, and records into readings. Replay and the service run these same loops."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from clickprior.arrays import Array, Floats, Tokens, take
from clickprior.counts import cells, influence, tastes
from clickprior.counts.cells import CELL, READING
from clickprior.counts.keys import AD, HISTORY, USER, Keys, kind_of
from clickprior.counts.records import RecordArrays, Records, add, find, find_or_create, index_of, is_older
from clickprior.counts.tastes import NO_TASTES, TASTE, Tastes
from clickprior.jit import kernel, step

# What a user did with one ad of their history: float32 [HISTORY_COUNTS]. These are its offsets.
SEEN, CLICKED, EXPECTED, AGE, HISTORY_COUNTS = range(5)
RECALLED_ADS = 50
"""The network reads this many of a user's latest ads."""
_SLICE_EVENTS = 8192


class Events(NamedTuple):
    """Impressions and clicks, in the order in which they arrive."""

    time: Array  # of the impression, for a click too
    impressions: Array
    clicks: Array
    user: Tokens  # the name of the user's record, or 0
    cells: Tokens  # [events, keys]


class Readings(NamedTuple):
    """What rows knew when they were scored."""

    counts: Floats  # [rows, keys, READING]
    history: Tokens  # [rows, RECALLED_ADS]: the ads' id tokens, padded with 0
    history_counts: Floats  # [rows, RECALLED_ADS, HISTORY_COUNTS]
    total: Floats  # [rows, READING]: of all traffic
    tastes: Floats  # [rows, TASTE]

    @classmethod
    def blank(cls, rows: int, keys: int, viewers: int, ads: int = RECALLED_ADS) -> Readings:
        return cls(
            np.zeros((rows, keys, READING), np.float32),
            np.zeros((viewers, ads), np.uint64),
            np.zeros((viewers, ads, HISTORY_COUNTS), np.float32),
            np.zeros((viewers, READING), np.float32),
            np.zeros((rows, TASTE), np.float32),
        )

    def with_viewers(self, viewers: slice | Array) -> Readings:
        """The same counts and tastes, with the rest taken from these rows."""
        return take(self, viewers)._replace(counts=self.counts, tastes=self.tastes)


class Added(NamedTuple):
    """Events as the cells that they added."""

    cells: Array  # [events, keys]
    total: Array  # [events]: to the total over all traffic, unless the event has no cell for the ad

    @classmethod
    def blank(cls, events: int, keys: int) -> Added:
        return cls(np.zeros((events, keys), CELL), np.zeros(events, CELL))


class _Reads(NamedTuple):
    """Rows to read for, each at the moment when so many events have been counted."""

    after_events: Array
    time: Array
    cells: Tokens
    history_hashes: Tokens


class _State(NamedTuple):
    records: RecordArrays
    total: Array  # one CELL
    keys: Array  # KEY
    nothing: Array  # one CELL of zeros
    tastes: Tastes
    system: Floats  # scratch


class Counts:
    """Records, with the total over all traffic that expected clicks are smoothed towards."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self.records = Records(int(keys.table["personal"].sum()))
        self.total = np.zeros(1, CELL)

    def save(self, folder: Path) -> None:
        """As scratch files, for this process alone."""
        shutil.rmtree(folder, ignore_errors=True)  # counts that were restored from them keep the old files
        folder.mkdir()
        self.records.save(folder)
        np.save(folder / "total.npy", self.total)

    def restore(self, folder: Path) -> None:
        self.records.restore(folder)
        self.total = np.load(folder / "total.npy")

    def count(self, events: Events, *, itemise: bool = True) -> Added:
        """Count the events. Unless `itemise`, what is returned is only scratch space."""
        added = Added.blank(len(events.time) if itemise else 1, len(self.keys.names))
        no_reads = _Reads(np.empty(0, np.int64), events.time, events.cells, events.user)
        self._run(events, added, no_reads, Readings.blank(0, 0, 0), NO_TASTES)
        return added

    def replay(
        self,
        events: Events,
        rows: Events,
        seen: Array,
        history_hashes: Tokens,
        ads: int = RECALLED_ADS,
        known: Tastes = NO_TASTES,
    ) -> Readings:
        """Count the events, reading for each row at the moment when it has seen `seen[row]` of them."""
        readings = Readings.blank(len(seen), len(self.keys.names), len(seen), ads)
        scratch = Added.blank(1, len(self.keys.names))
        self._run(events, scratch, _Reads(seen, rows.time, rows.cells, history_hashes), readings, known)
        return readings

    def _run(self, events: Events, added: Added, reads: _Reads, readings: Readings, known: Tastes) -> None:
        """A slice of the events at a time, because room has to be reserved for the worst that each could need."""
        first_row = 0
        for start in range(0, max(len(events.time), 1), _SLICE_EVENTS):
            stop = min(start + _SLICE_EVENTS, len(events.time))
            own_events = take(events, slice(start, stop))
            own_added = take(added, slice(start, stop)) if len(added.total) > 1 else added
            rows = slice(first_row, int(np.searchsorted(reads.after_events, stop, "right")))
            own_reads = take(reads, rows)._replace(after_events=reads.after_events[rows] - start)
            self.records.reserve(own_events.cells.size, own_events.cells.size, users=stop - start)
            state = _State(
                self.records.arrays, self.total, self.keys.table, np.zeros(1, CELL), known, tastes.new_system()
            )
            _replay(state, own_events, own_added, own_reads, take(readings, rows))
            first_row = rows.stop


@kernel
def _replay(state: _State, events: Events, added: Added, reads: _Reads, readings: Readings) -> None:
    row = 0
    for event in range(len(events.time) + 1):
        while row < len(reads.after_events) and reads.after_events[row] == event:
            _read(state, reads, row, readings)
            row += 1
        if event < len(events.time):
            place = min(event, len(added.total) - 1)
            _describe(state, events, event, added.cells[place], added.total[place])
            _add(state, events.user[event], added.cells[place], added.total[place])


@step
def _read(state: _State, reads: _Reads, row: int, readings: Readings) -> None:
    headers, pool = state.records.headers, state.records.pool
    names, now = reads.cells[row], reads.time[row]
    user = find(headers, names[USER])
    for key in range(len(state.keys)):
        header = user if state.keys[key].personal else find(headers, names[key])
        index = index_of(header, pool, names[key])
        if index >= 0:
            cells.read(pool[index], now, readings.counts[row, key])
    cells.read(state.total[0], now, readings.total[row])
    read_history(user, pool, state.keys[HISTORY], reads.history_hashes[row], now, readings, row)
    if state.tastes.precision and user.size:
        tastes.infer(user, pool, state.keys[HISTORY], reads.history_hashes[row], now, state.tastes, state.system)
        tastes.read(state.system, state.tastes, state.keys[AD], names[AD], readings.tastes[row])


class _Rates(NamedTuple):
    """The smoothed click rates of an event's user, of its ad, and of the two together."""

    user: float
    ad: float
    both: float


@step
def _describe(state: _State, events: Events, event: int, new: Array, total: Any) -> None:
    """Write one event as a cell for each key, and one for the total."""
    names, time = events.cells[event], events.time[event]
    impressions, clicks = events.impressions[event], events.clicks[event]
    header = find(state.records.headers, names[USER])
    user, pair = _cell(state, header, names[USER], time), _cell(state, header, names[HISTORY], time)
    ad = _cell(state, find(state.records.headers, names[AD]), names[AD], time)
    rates = _rates(state.total[0], user, ad, time)
    for key in range(len(state.keys)):
        new[key].name, new[key].kind = names[key], kind_of(state.keys[key])
        cells.fill(new[key], time, impressions, clicks, impressions * _expected_rate(state.keys[key], rates))
    cells.fill(total, time, impressions, clicks, impressions * rates.both)

    present, wanted = influence.present_shares(pair), influence.wanted_shares(pair, user, new[HISTORY])
    if wanted.clicks < 1 or present.clicks != 1 or present.impressions != 1:
        for key in range(len(state.keys)):
            if not state.keys[key].personal:
                influence.weigh(new[key], pair, present, wanted, _expected_rate(state.keys[key], rates))
        influence.weigh(total, pair, present, wanted, rates.both)
        new[HISTORY].withheld_impressions = total.withheld_impressions
        new[HISTORY].withheld_clicks = total.withheld_clicks


@step
def _cell(state: _State, header: Any, name: Any, time: float) -> Any:
    index = index_of(header, state.records.pool, name)
    if index < 0 or cells.expired(state.records.pool[index], time):
        return state.nothing[0]
    return state.records.pool[index]


@step
def _rates(total: Any, user: Any, ad: Any, time: float) -> _Rates:
    overall = min(max(cells.settled_rate(total, time, 0.1, 2.0), 1e-6), 1 - 1e-6)
    strength = 2 / (overall * (1 - overall))
    user_rate = cells.settled_rate(user, time, overall, strength)
    ad_rate = cells.settled_rate(ad, time, overall, strength)
    odds = user_rate / (1 - user_rate) * ad_rate / (1 - ad_rate) * (1 - overall) / overall
    return _Rates(user_rate, ad_rate, odds / (1 + odds))


@step
def _expected_rate(key: Any, rates: _Rates) -> float:
    """An event is expected to do as well as the parties that are not in the key usually do."""
    if key.personal:
        return rates.ad
    return rates.user if key.by_ad else rates.both


@step
def _add(state: _State, user: Any, new: Array, total: Any) -> None:
    for key in range(len(state.keys)):
        if new[key].name != 0:
            record = user if state.keys[key].personal else new[key].name
            add(state.records, find_or_create(state.records, record), new[key])
    if new[AD].name != 0:
        cells.merge(state.total[0], total)


@step
def read_history(user: Any, pool: Array, key: Any, viewer_hash: Any, now: float, readings: Readings, row: int) -> None:
    """List the latest ads in a user's record. An ad's token is what is left of a cell's name without the rest."""
    ads, counts = readings.history[row], readings.history_counts[row]
    if not len(ads):
        return
    for place in range(_choose_latest(user, pool, kind_of(key), now, ads)):
        cell = pool[ads[place]]
        ads[place] = cell.name - viewer_hash - key.kind
        counts[place, SEEN] = cell.impressions[0]
        counts[place, CLICKED] = min(cell.clicks[0], cell.impressions[0])
        counts[place, EXPECTED] = cell.expected[0]
        counts[place, AGE] = now - cell.last


@step
def _choose_latest(user: Any, pool: Array, kind: Any, now: float, chosen: Tokens) -> int:
    """Write where in the pool the latest cells of this kind are, and return how many. Newer ones tend to lie last."""
    found, oldest = 0, -1
    for index in range(user.start + user.size - 1, user.start - 1, -1):
        cell = pool[index]
        if cell.kind != kind or cell.impressions[0] <= 0 or cells.expired(cell, now):
            continue
        if found < len(chosen):
            chosen[found] = index
            found += 1
            continue
        if oldest < 0:
            oldest = 0
            for place in range(1, found):
                if is_older(pool[chosen[place]], pool[chosen[oldest]]):
                    oldest = place
        if is_older(pool[chosen[oldest]], cell):
            chosen[oldest], oldest = index, -1
    return found
