"""Which rows of a log a store has counted already, so that a log which has grown adds only its new rows."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from clickprior.errors import InputError
from clickprior.store.metadata import Span
from clickprior_training.logs.rows import Rows, identities
from clickprior_training.logs.sorted_log import SortedLog
from clickprior_training.replay.replay import CHUNK_ROWS


def bits(places: Iterable[int]) -> int:
    return sum(1 << place for place in set(places))


def span_of(log: SortedLog, rows: range) -> Span:
    digest = sum(int(identities(chunk).sum()) for chunk in log.chunks(rows.start, rows.stop, CHUNK_ROWS)) % 2**64
    times = log.time_of(rows.start), log.time_of(rows.stop - 1)
    return Span(first_time=times[0], last_time=times[1], rows=len(rows), digest=digest, keys=[])


class Coverage:
    """`owed` cuts the log into ranges, each with a bit for every wanted key that has not counted it."""

    def __init__(
        self, log: SortedLog, spans: list[Span], places: list[int], overlap: str | None, counted: bool
    ) -> None:
        self._log, self._places, self._wanted = log, places, bits(places) if counted else 0
        self._found: list[tuple[range, Span]] = []
        spans = sorted((s for s in spans if self._wanted & bits(s.keys)), key=lambda s: (s.first_time, s.last_time))
        missing = []
        for span in spans:
            if rows := self._find(span):
                self._found.append((rows, span))
            else:
                missing.append(span)
        covered = [(rows, bits(span.keys)) for rows, span in self._found]
        self._subtract(covered)
        for span in missing:
            inside = range(log.rows_until(span.first_time), self._first_at(span.last_time))
            if overlap == "skip":
                touched = range(self._first_at(span.first_time), log.rows_until(span.last_time))
                covered.append((touched, bits(span.keys)))
            elif overlap is None and any(
                owed & bits(span.keys) and max(rows.start, inside.start) < min(rows.stop, inside.stop)
                for rows, owed in self.owed
            ):
                raise InputError(_ambiguous(span))
        self._subtract(covered)
        self.owed_rows = sum(len(rows) for rows, owed in self.owed if owed)
        self.owes_everything = all(owed == bits(places) for _, owed in self.owed)

    def _subtract(self, covered: list[tuple[range, int]]) -> None:
        cuts = sorted({0, self._log.size, *(end for rows, _ in covered for end in (rows.start, rows.stop))})
        self.owed = [(range(start, stop), self._wanted) for start, stop in pairwise(cuts)]
        for known, keys in covered:
            self.owed = [(rows, owed & ~keys if rows.start in known else owed) for rows, owed in self.owed]

    def _first_at(self, time: float) -> int:
        return self._log.rows_until(np.nextafter(time, -np.inf))

    def _find(self, span: Span) -> range | None:
        """A span starts with the first row of its time, or right after another span that ends at that time."""
        first, after = self._first_at(span.first_time), self._log.rows_until(span.first_time)
        for start in sorted({first, *(rows.stop for rows, _ in self._found)}):
            rows = range(start, start + span.rows)
            if (
                first <= start < after
                and rows.stop <= self._log.size
                and span_of(self._log, rows).digest == span.digest
            ):
                return rows
        return None

    def chunks(self) -> Iterator[Rows]:
        for rows, owed in self.owed if self._wanted else []:
            for chunk in self._log.chunks(rows.start, rows.stop, CHUNK_ROWS):
                yield chunk._replace(owed=np.full(len(chunk.time), owed, np.uint64))

    def spans_after(self, spans: list[Span]) -> list[Span]:
        """The ledger's spans once this log is in. The earlier ones stay, since their logs may come again."""
        if not self.owed_rows:
            return spans
        return [*spans, span_of(self._log, range(self._log.size)).model_copy(update={"keys": self._places})]


def _ambiguous(span: Span) -> str:
    first, last = (f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}" for time in (span.first_time, span.last_time))
    return (
        f"The store was backfilled with {span.rows:,} rows from {first} to {last}, and this log has other rows for "
        "that period, or only some of them. Pass --overlap skip if it is the same traffic, or --overlap add if not."
    )
