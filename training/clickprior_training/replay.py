"""A log played through the counts in time order, so that each row knows only what a service would have."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from clickprior.core.arrays import Array, join, take
from clickprior.core.counting import Counts, Events, Readings
from clickprior.core.keys import HISTORY, USER, Keys
from clickprior_training.logs.rows import Rows
from clickprior_training.logs.sorted_log import SortedLog

CHUNK_ROWS = 65_536


class Window(NamedTuple):
    """Rows, with what each of them knew."""

    rows: Rows
    readings: Readings


class _Pending(NamedTuple):
    arrival: Array
    events: Events


class Replay:
    """A cursor over a log. Going back starts again from the first row."""

    def __init__(self, log: SortedLog, keys: Keys, delay_seconds: float) -> None:
        self.log, self.keys, self.delay_seconds = log, keys, delay_seconds
        self._restart()

    def _restart(self) -> None:
        self.counts, self.position = Counts(self.keys), 0
        self._pending: list[_Pending] = []

    def seek(self, position: int) -> None:
        if position < self.position:
            self._restart()
        for rows in self.log.chunks(self.position, position, CHUNK_ROWS):
            self.play(rows, read=False)

    def windows(self, start: int, stop: int, size: int = CHUNK_ROWS) -> Iterator[Window]:
        self.seek(start)
        for rows in self.log.chunks(start, stop, size):
            yield Window(rows, self.play(rows))

    def play(self, rows: Rows, *, read: bool = True) -> Readings:
        """Play the next rows. Their own events wait until they would have arrived."""
        cells = self.keys.cells(rows.viewer.tokens, rows.ad.tokens)
        none = np.zeros_like(rows.weight)
        shown = Events(rows.time, rows.weight, none, cells[:, USER].copy(), cells)
        clicks = _Pending(rows.click_time, shown._replace(impressions=none, clicks=rows.weight))
        counted = rows.weight > 0
        pending = join([*self._pending, take(_Pending(rows.time, shown), counted), take(clicks, counted & (rows.label > 0))])
        pending = take(pending, np.argsort(pending.arrival, kind="stable"))
        # With no delay, a row still must not see its own moment, where its own label is.
        seen = np.searchsorted(pending.arrival + self.delay_seconds, rows.time, "right" if self.delay_seconds else "left")
        self._pending = [take(pending, slice(seen[-1], None))]
        self.position += len(rows.time)
        history_parts = self.keys.viewer_parts(rows.viewer.tokens)[:, HISTORY].copy()
        return self.counts.replay(take(pending.events, slice(seen[-1])), shown, seen if read else seen[:0], history_parts)

    def finish(self) -> Counts:
        """The counts once every event of the log has arrived."""
        self.seek(self.log.size)
        while self._pending:
            self.counts.count(self._pending.pop().events)
        return self.counts
