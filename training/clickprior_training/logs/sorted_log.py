"""Rows in time order, kept on disk, so that a log of any length takes the same memory."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from clickprior.arrays import Array, join, take
from clickprior.attributes.fields import SideValues
from clickprior.errors import InputError
from clickprior_training.logs.rows import Rows
from clickprior_training.progress import Progress, quiet

RUN_ROWS = 262_144
_SAMPLE_EVERY = 256
_DAY = 86_400


class SortedLog:
    """Rows with equal times keep the order in which they were read."""

    def __init__(self, source: Iterable[Rows], progress: Progress = quiet) -> None:
        self._folder = TemporaryDirectory(prefix="clickprior-")
        self.scratch = Path(self._folder.name)  # private, and removed with the log
        self._runs: list[tuple[Path, int]] = []
        self._written = self.size = 0
        self.clicks, self.first_time, self.last_time = 0, np.inf, -np.inf
        marks: list[tuple[float, int]] = []
        days, in_order = set(), True
        with progress("Reading", None) as advance:
            for rows in regroup(source, RUN_ROWS):
                rows = rows._replace(number=np.arange(self.size, self.size + len(rows.time)))
                rows = take(rows, np.argsort(rows.time, kind="stable"))
                self.size += len(rows.time)
                in_order &= rows.time[0] >= self.last_time
                self.first_time = min(self.first_time, float(rows.time[0]))
                self.last_time = max(self.last_time, float(rows.time[-1]))
                self.clicks += int(rows.label.sum(dtype=np.int64))
                days |= set(np.unique(rows.time // _DAY).tolist())
                marks += zip(rows.time[::_SAMPLE_EVERY].tolist(), rows.number[::_SAMPLE_EVERY].tolist(), strict=True)
                self._runs.append(self._write(rows))
                advance(len(rows.time))
        refuse_far_future(sorted(days))
        if not in_order:
            self._merge(sorted(marks)[:: max(1, RUN_ROWS // _SAMPLE_EVERY)], progress)

    def _write(self, rows: Rows) -> tuple[Path, int]:
        parts = [*rows[:-3], *rows.viewer, *rows.ad, *rows.pair]
        packed = np.empty(len(rows.time), [(f"f{i}", part.dtype, part.shape[1:]) for i, part in enumerate(parts)])
        for index, part in enumerate(parts):
            packed[f"f{index}"] = part
        self._written += 1
        np.save(path := self.scratch / f"{self._written}.npy", packed)
        return path, len(packed)

    def _merge(self, bounds: list[tuple[float, int]], progress: Progress) -> None:
        """Cut every sorted run at the same (time, number) bounds, and sort what falls between two of them."""
        cuts = []
        for path, size in self._runs:
            rows = _read(path, slice(None))
            cuts.append([*(_place(rows, *bound) for bound in bounds), size])
        merged = []
        with progress("Sorting", self.size) as advance:
            for index in range(len(bounds)):
                pieces = [
                    (path, slice(*cut[index : index + 2])) for (path, _), cut in zip(self._runs, cuts, strict=True)
                ]
                rows = join([_read(path, piece) for path, piece in pieces if piece.stop > piece.start])
                merged.append(self._write(take(rows, np.lexsort((rows.number, rows.time)))))
                advance(len(rows.time))
        for path, _ in self._runs:
            path.unlink()
        self._runs = merged

    def truncate(self, size: int) -> None:
        """Forget the rows from `size` on."""
        self.clicks -= sum(int(rows.label.sum(dtype=np.int64)) for rows in self._pieces(size, self.size))
        self.size, self.last_time = size, self.time_of(size - 1)

    def chunks(self, start: int, stop: int, size: int) -> Iterator[Rows]:
        return regroup(self._pieces(start, min(stop, self.size)), size)

    def _pieces(self, start: int, stop: int) -> Iterator[Rows]:
        for path, size in self._runs:
            if start < size and stop > max(start, 0):
                yield _read(path, slice(max(start, 0), stop))
            start, stop = start - size, stop - size

    def rows_until(self, time: float) -> int:
        """How many rows are at or before this time."""
        return min(self.size, sum(bisect_right(np.load(path, "r")["f0"], time) for path, _ in self._runs))

    def time_of(self, row: int) -> float:
        return float(next(self._pieces(row, row + 1)).time[0])


def regroup(source: Iterable[Rows], size: int) -> Iterator[Rows]:
    """The same rows in groups of `size`, but for the last."""
    held: list[Rows] = []
    room = size
    for rows in source:
        while len(rows.time):
            held.append(take(rows, slice(room)))
            rows, room = take(rows, slice(room, None)), room - len(held[-1].time)
            if not room:
                group, held, room = join(held), [], size
                yield group
    if held:
        yield join(held)


def _read(path: Path, rows: slice) -> Rows:
    packed: Any = np.load(path, mmap_mode="r")[rows]
    parts: list[Any] = [np.array(packed[name]) for name in packed.dtype.names]
    parts[-12:] = SideValues(*parts[-12:-8]), SideValues(*parts[-8:-4]), SideValues(*parts[-4:])
    return Rows(*parts)


def _place(rows: Rows, time: float, number: int) -> int:
    tied: Array = np.searchsorted(rows.time, [time, np.nextafter(time, np.inf)])
    return int(tied[0] + np.searchsorted(rows.number[tied[0] : tied[1]], number))


def refuse_far_future(days: list[float]) -> None:
    """One row from next year would decay every count that it touches to nothing."""
    today = datetime.now(UTC).timestamp() // _DAY
    for earlier, day in pairwise(days):
        if day > max(earlier, today) + 2:
            date = datetime.fromtimestamp(day * _DAY, UTC).date()
            raise InputError(f"The log has rows dated {date}, far in the future and after all others. Correct them.")
