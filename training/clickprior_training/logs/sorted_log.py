"""Rows in time order, kept on disk, so that a log of any length takes the same memory."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from clickprior.arrays import Array, join, take
from clickprior.attributes.fields import SideValues
from clickprior_training.logs.engine import connect, scratch_space
from clickprior_training.logs.rows import Rows
from clickprior_training.parallel import threads
from clickprior_training.progress import Progress, quiet

RUN_ROWS = 262_144
_SORT_MEMORY = "128MB"
_ALIGNMENT = 8


class _Run:
    """Rows in a file, one array after another, so that any range of them can be mapped without a copy."""

    def __init__(self, path: Path, rows: Rows) -> None:
        self.path, self.size = path, len(rows.time)
        self._layout = []
        parts: list[Any] = [*rows[: -len(rows.sides)], *chain.from_iterable(rows.sides)]
        with path.open("wb") as stream:  # np.save would not say that a write failed because the disk is full
            for part in parts:
                self._layout.append((part.shape, part.dtype, stream.tell()))
                stream.write(np.ascontiguousarray(part).data)
                stream.write(bytes(-part.nbytes % _ALIGNMENT))

    def rows(self, wanted: slice = slice(None)) -> Rows:
        """The file stays mapped for as long as any of the arrays lives."""
        content = np.memmap(self.path, mode="r")
        parts: list[Any] = [np.ndarray(shape, dtype, content, start)[wanted] for shape, dtype, start in self._layout]
        first, width = Rows._fields.index("viewer"), len(SideValues._fields)
        parts[first:] = (SideValues(*parts[start : start + width]) for start in range(first, len(parts), width))
        return Rows(*parts)


class SortedLog:
    """Rows with equal times keep the order in which they were read."""

    def __init__(self, source: Iterable[Rows], progress: Progress = quiet) -> None:
        self._folder = TemporaryDirectory(prefix="clickprior-")
        self.scratch = Path(self._folder.name)  # private, and removed with the log
        self._runs: list[_Run] = []
        self._written = self.size = 0
        self.clicks, self.first_time, self.last_time = 0, np.inf, -np.inf
        with scratch_space():
            if not self._write_runs(source, progress):
                self._merge(progress)

    def _write_runs(self, source: Iterable[Rows], progress: Progress) -> bool:
        """Each run is sorted, on another core while the next is read. Returns whether they also follow each other."""
        with progress("Reading", None) as advance:
            in_order = True
            for follows, size in threads.mapped(self._add_run, _groups(source, RUN_ROWS), threads=1):
                in_order &= follows
                advance(size)
        return in_order

    def _add_run(self, pieces: list[Rows]) -> tuple[bool, int]:
        """Returns whether it follows the earlier runs in time, and its size."""
        rows = _joined(pieces)
        rows = rows._replace(number=np.arange(self.size, self.size + len(rows.time)))
        if (np.diff(rows.time) < 0).any():
            rows = take(rows, np.argsort(rows.time, kind="stable"))
        follows = bool(rows.time[0] >= self.last_time)
        self.size += len(rows.time)
        self.first_time = min(self.first_time, float(rows.time[0]))
        self.last_time = max(self.last_time, float(rows.time[-1]))
        self.clicks += int(rows.label.sum(dtype=np.int64))
        self._runs.append(self._write(rows))
        return follows, len(rows.time)

    def _write(self, rows: Rows) -> _Run:
        self._written += 1
        return _Run(self.scratch / f"{self._written}.run", rows)

    def _merge(self, progress: Progress) -> None:
        """Each run is read once, from its start to its end, as the engine calls for its rows."""
        unmerged, self._runs = self._runs, []
        stops = np.zeros(len(unmerged), np.int64)
        with progress("Sorting", self.size) as advance:
            for runs in _runs_by_time(unmerged):
                starts, stops = stops, stops + np.bincount(runs, minlength=len(unmerged))
                rows = join([unmerged[run].rows(slice(starts[run], stops[run])) for run in np.unique(runs)])
                places = np.empty(len(runs), np.int64)
                places[np.argsort(runs, kind="stable")] = np.arange(len(runs))
                self._runs.append(self._write(take(rows, places)))
                advance(len(runs))
        for run in unmerged:
            run.path.unlink()

    def truncate(self, size: int) -> None:
        """Forget the rows from `size` on."""
        self.clicks -= sum(int(rows.label.sum(dtype=np.int64)) for rows in self._pieces(size, self.size))
        self.size, self.last_time = size, self.time_of(size - 1)

    def chunks(self, start: int, stop: int, size: int) -> Iterator[Rows]:
        return regroup(self._pieces(start, min(stop, self.size)), size)

    def _pieces(self, start: int, stop: int) -> Iterator[Rows]:
        for run in self._runs:
            if start < run.size and stop > max(start, 0):
                yield run.rows(slice(max(start, 0), stop))
            start, stop = start - run.size, stop - run.size

    def rows_until(self, time: float) -> int:
        """How many rows are at or before this time."""
        return min(self.size, sum(int(run.rows().time.searchsorted(time, "right")) for run in self._runs))

    def time_of(self, row: int) -> float:
        return float(next(self._pieces(row, row + 1)).time[0])


def regroup(source: Iterable[Rows], size: int) -> Iterator[Rows]:
    """The same rows in groups of `size`, but for the last."""
    return map(_joined, _groups(source, size))


def _groups(source: Iterable[Rows], size: int) -> Iterator[list[Rows]]:
    held: list[Rows] = []
    room = size
    for rows in source:
        while len(rows.time):
            held.append(take(rows, slice(room)))
            rows, room = take(rows, slice(room, None)), room - len(held[-1].time)
            if not room:
                yield held
                held, room = [], size
    if held:
        yield held


def _joined(pieces: list[Rows]) -> Rows:
    """Empties the list, whose pieces would otherwise stay in memory beside their copy."""
    rows = join(pieces)
    pieces.clear()
    return rows


def _runs_by_time(runs: list[_Run]) -> Iterator[Array]:
    """For all rows in time order, the run that each is in. Only the times go through the engine."""
    schema = pa.schema({"time": pa.float64(), "run": pa.int32()})
    times = (np.array(run.rows().time) for run in runs)
    batches = (pa.record_batch([own, np.full(len(own), run, np.int32)], schema=schema) for run, own in enumerate(times))
    with connect() as connection:
        connection.execute(f"SET threads = 1; SET memory_limit = '{_SORT_MEMORY}'")
        connection.register("times", pa.RecordBatchReader.from_batches(schema, batches))
        for batch in connection.sql("SELECT run FROM times ORDER BY time, run").to_arrow_reader(RUN_ROWS):
            yield batch["run"].to_numpy()
