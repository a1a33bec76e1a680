"""A log played through the counts in time order, so that each row knows only what a service would have."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, join, take
from clickprior.counts.counting import RECALLED_ADS, Counts, Events, Readings
from clickprior.counts.keys import ALWAYS, HISTORY, USER, Key, Keys
from clickprior.counts.tastes import NO_TASTES, Tastes
from clickprior_training.logs.rows import Rows
from clickprior_training.logs.sorted_log import SortedLog

CHUNK_ROWS = 65_536


class Window(NamedTuple):
    """Rows, with what each of them knew."""

    rows: Rows
    readings: Readings


class Shard(NamedTuple):
    """The users that one of several processes replays."""

    rank: int
    world_size: int


EVERYONE = Shard(0, 1)


class Arrivals(NamedTuple):
    """Events, with the time at which each happened."""

    at: Array
    events: Events


class Opening(NamedTuple):
    """Where a replay stands before its first row."""

    counts: Counts
    late_clicks: Sequence[Arrivals]  # on earlier impressions, in order
    counts_again: Callable[[], Counts]  # since the replay changes `counts`


class Delivery(NamedTuple):
    arrived: Arrivals  # by the time of the last row
    shown: Events  # the rows as impressions
    seen: Array  # how many of the arrived events each row sees


class DelayQueue:
    """Holds each event until it would have reached the service."""

    def __init__(self, keys: Keys, delay_seconds: float, held: Sequence[Arrivals] = ()) -> None:
        self._keys, self._delay_seconds = keys, delay_seconds
        self._held = list(held)

    def deliver(self, rows: Rows, foreign: Array | None = None) -> Delivery:
        """The events that arrive by the last row, the rows as impressions, and how many events each row sees.

        `foreign` rows belong to another rank's users, whose crosses and history are not counted here.
        """
        cells = self._keys.cells(rows.viewer.tokens, rows.ad.tokens)
        if foreign is not None:
            cells[:, USER + 1 :] *= ~np.outer(foreign, self._keys.table["personal"][USER + 1 :])
        none, counted = np.zeros_like(rows.weight), rows.weight > 0
        shown = Events(rows.time, rows.weight, none, cells[:, USER].copy(), cells)
        clicks = Arrivals(rows.click_time, shown._replace(impressions=none, clicks=rows.weight))
        clicks = take(clicks, counted & np.isfinite(rows.click_time))
        arrivals = join([*self._held, take(Arrivals(rows.time, shown), counted), clicks])
        arrivals = take(arrivals, np.argsort(arrivals.at, kind="stable"))
        # With no delay, a row still must not see its own moment, where its own label is.
        seen = np.searchsorted(arrivals.at + self._delay_seconds, rows.time, "right" if self._delay_seconds else "left")
        self._held = [take(arrivals, slice(seen[-1], None))]
        return Delivery(take(arrivals, slice(seen[-1])), shown, seen)


class Replay:
    """A cursor over a log. Going back starts again from the first row, or from the bookmark."""

    def __init__(
        self,
        log: SortedLog,
        keys: Keys,
        delay_seconds: float,
        shard: Shard = EVERYONE,
        read_keys: Sequence[Key] = ALWAYS,
        opening: Opening | None = None,
    ) -> None:
        """Windows have only the users of `shard`. Without `read_keys`, nothing is counted."""
        self.log, self.keys, self.delay_seconds, self._shard = log, keys, delay_seconds, shard
        self._counting, self._history_ads = bool(read_keys), RECALLED_ADS * (ALWAYS[HISTORY] in read_keys)
        self.unlearnt: Sequence[tuple[float, float]] = ()  # rows of these periods are counted, and then weigh nothing
        self.tastes: Tastes = NO_TASTES  # of the model that the windows are for
        self._bookmark: tuple[int, DelayQueue] | None = None
        self._saved = log.scratch / f"replay-{id(self)}"
        self.counts, self._late_clicks, self._first_counts = opening or Opening(Counts(keys), [], lambda: Counts(keys))
        self.position, self._queue = 0, DelayQueue(keys, delay_seconds, self._late_clicks)

    def _restart(self) -> None:
        self.counts, self.position = self._first_counts(), 0
        self._queue = DelayQueue(self.keys, self.delay_seconds, self._late_clicks)

    def bookmark(self) -> None:
        """Going back to here or later will start from here. The counts wait on disk."""
        self._bookmark = self.position, copy.copy(self._queue)
        self.counts.save(self._saved)

    def seek(self, position: int) -> None:
        if self._bookmark and self._bookmark[0] <= position and not self._bookmark[0] <= self.position <= position:
            self.counts = Counts(self.keys)
            self.position, self._queue = self._bookmark[0], copy.copy(self._bookmark[1])
            self.counts.restore(self._saved)
        elif position < self.position:
            self._restart()
        for rows in self.log.chunks(self.position, position, CHUNK_ROWS):
            self.play(rows, np.zeros(len(rows.time), bool))

    def windows(self, start: int, stop: int, size: int = CHUNK_ROWS) -> Iterator[Window]:
        self.seek(start)
        return map(self.play, self.log.chunks(start, stop, size))

    def pick(self, places: Array) -> Window:
        """The rows at these places, which rise."""
        self.seek(int(places[0]))
        return join(
            [
                self.play(rows, np.isin(self.position + np.arange(len(rows.time)), places, kind="table"))
                for rows in self.log.chunks(self.position, int(places[-1]) + 1, CHUNK_ROWS)
            ]
        )

    def play(self, rows: Rows, wanted: Array | None = None) -> Window:
        """Play the next rows, and read for the wanted ones. Their own events wait until they would have arrived."""
        (rank, ranks), users, foreign = self._shard, rows.viewer.tokens[:, 0], None
        if ranks > 1:
            foreign = np.where(users == 0, rows.number.astype(np.uint64), users) % ranks != rank
            wanted = ~foreign if wanted is None else wanted & ~foreign
        self.position += len(rows.time)
        own = slice(None) if wanted is None else np.flatnonzero(wanted)
        chosen = take(rows, own)
        for start, stop in self.unlearnt:
            chosen = chosen._replace(weight=chosen.weight * ((chosen.time < start) | (chosen.time > stop)))
        if not self._counting:
            return Window(chosen, Readings.blank(len(chosen.time), len(self.keys.names), len(chosen.time), 0))
        arrivals, shown, seen = self._queue.deliver(rows, foreign)
        reads = take(shown, own)._replace(cells=self.keys.cells_to_read(chosen.viewer.tokens, chosen.ad.tokens))
        history_hashes = self.keys.viewer_hashes(chosen.viewer.tokens)[:, HISTORY].copy()
        readings = self.counts.replay(arrivals.events, reads, seen[own], history_hashes, self._history_ads, self.tastes)
        return Window(chosen, readings)
