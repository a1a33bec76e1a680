"""Which tokens deserve an embedding row. It goes from version to version, so that no run has to see all rows."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from clickprior.arrays import Array, Tokens, join, take
from clickprior.features.vocabulary import Vocabulary
from clickprior_training.replay.survey import TABLES

IDLE_SECONDS = 30 * 86_400
"""A token that has not been seen for this long gives up its row."""
HALF_LIFE_SECONDS = 7 * 86_400
LONGEST_PAUSE_SECONDS = 3600.0
"""A longer time without rows counts as this long, so that no id dies of a pause in all traffic."""
HOLDERS_LEAD = 2
"""In a full table, a token takes another's row only if it has lately been this many times as frequent."""
MOST_WAITING = 2_000_000


class Sightings(NamedTuple):
    """Of the tokens of one table."""

    token: Tokens
    lifetime_count: Array
    faded_count: Array
    idle_seconds: Array

    @classmethod
    def of(cls, tokens: Tokens, counts: Array) -> Sightings:
        counts = counts.astype(np.float32)
        return cls(tokens, counts, counts, np.zeros_like(counts))

    def aged(self, seconds: float) -> Sightings:
        faded_count = self.faded_count * 0.5 ** (seconds / HALF_LIFE_SECONDS)
        return self._replace(faded_count=faded_count, idle_seconds=self.idle_seconds + seconds)

    def merged(self, newer: Sightings) -> Sightings:
        both = join([self, newer])
        tokens, places = np.unique(both.token, return_inverse=True)
        idle_seconds = np.zeros(len(tokens), np.float32)
        idle_seconds[places[: len(self.token)]] = self.idle_seconds
        idle_seconds[places[len(self.token) :]] = 0
        count, faded_count = (
            np.bincount(places, own).astype(np.float32) for own in (both.lifetime_count, both.faded_count)
        )
        return Sightings(tokens, count, faded_count, idle_seconds)


class Seating(NamedTuple):
    """The tokens of one table that have rows."""

    tokens: Tokens
    rows: Array


class Census:
    def __init__(self) -> None:
        self.tables = {name: Sightings.of(np.empty(0, np.uint64), np.empty(0)) for name in TABLES}
        self.until = -math.inf  # the time of the newest row

    def save(self, path: Path) -> None:
        arrays = {f"{name}.{part}": array for name, own in self.tables.items() for part, array in own._asdict().items()}
        np.savez(path, until=self.until, **arrays)

    def restore(self, path: Path) -> None:
        with np.load(path, allow_pickle=False) as saved:
            self.tables = {name: Sightings(*(saved[f"{name}.{part}"] for part in Sightings._fields)) for name in TABLES}
            self.until = float(saved["until"])

    def pass_time(self, times: Array) -> float:
        """Move on through these rising times, and return how many seconds of traffic that was."""
        times = times[times > self.until]
        if not len(times):
            return 0.0
        self.until, earlier = float(times[-1]), self.until
        return float(np.diff(times, prepend=earlier).clip(max=LONGEST_PAUSE_SECONDS).sum())

    def note(self, table: str, tokens: Tokens, counts: Array, seconds: float) -> None:
        """Add the tokens of the last so many seconds, and forget those that have been idle for too long."""
        merged = self.tables[table].aged(seconds).merged(Sightings.of(tokens, counts))
        self.tables[table] = take(merged, merged.idle_seconds <= IDLE_SECONDS)

    def remove(self, table: str, tokens: Tokens) -> None:
        self.tables[table] = take(self.tables[table], ~np.isin(self.tables[table].token, tokens))

    def seat(self, table: str, vocabulary: Vocabulary, rows: range, min_count: int) -> Seating:
        """Give these rows to the tokens that have lately been most frequent. One that keeps a row keeps its own."""
        seen = self.tables[table]
        held = vocabulary.rows(seen.token)
        claim = np.where(held > 0, HOLDERS_LEAD, 1) * seen.faded_count
        ranked = np.argsort(-claim, kind="stable")
        eligible = (held > 0) | (seen.lifetime_count >= min_count)
        seated = ranked[eligible[ranked]][: len(rows)]

        given = held[seated]
        free = np.setdiff1d(np.arange(rows.start, rows.start + len(seated)), given)
        given[given == 0] = free[: np.count_nonzero(given == 0)]

        waiting = ranked[~np.isin(ranked, seated, kind="table")][:MOST_WAITING]
        self.tables[table] = take(seen, np.sort(np.concatenate([seated, waiting])))
        return Seating(seen.token[seated], given)
