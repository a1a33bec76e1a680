"""Rows in time order, kept on disk, so that a log of any length takes the same memory."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from clickprior.arrays import Array, join, take
from clickprior.attributes.fields import SideValues
from clickprior_training.logs.engine import connect, scratch_space
from clickprior_training.logs.rows import Rows
from clickprior_training.progress import Progress, quiet

RUN_ROWS = 262_144
_SORT_MEMORY = "128MB"


class SortedLog:
    """Rows with equal times keep the order in which they were read."""

    def __init__(self, source: Iterable[Rows], progress: Progress = quiet) -> None:
        self._folder = TemporaryDirectory(prefix="clickprior-")
        self.scratch = Path(self._folder.name)  # private, and removed with the log
        self._runs: list[tuple[Path, int]] = []
        self._written = self.size = 0
        self.clicks, self.first_time, self.last_time = 0, np.inf, -np.inf
        with scratch_space():
            if not self._write_runs(source, progress):
                self._merge(progress)

    def _write_runs(self, source: Iterable[Rows], progress: Progress) -> bool:
        """Each run is sorted. Returns whether they also follow each other in time."""
        in_order = True
        with progress("Reading", None) as advance:
            for rows in regroup(source, RUN_ROWS):
                rows = rows._replace(number=np.arange(self.size, self.size + len(rows.time)))
                rows = take(rows, np.argsort(rows.time, kind="stable"))
                self.size += len(rows.time)
                in_order &= bool(rows.time[0] >= self.last_time)
                self.first_time = min(self.first_time, float(rows.time[0]))
                self.last_time = max(self.last_time, float(rows.time[-1]))
                self.clicks += int(rows.label.sum(dtype=np.int64))
                self._runs.append(self._write(rows))
                advance(len(rows.time))
        return in_order

    def _write(self, rows: Rows) -> tuple[Path, int]:
        parts = [*rows[:-3], *rows.viewer, *rows.ad, *rows.pair]
        packed = np.empty(len(rows.time), [(f"f{i}", part.dtype, part.shape[1:]) for i, part in enumerate(parts)])
        for index, part in enumerate(parts):
            packed[f"f{index}"] = part
        self._written += 1
        path = self.scratch / f"{self._written}.npy"
        with path.open("wb") as stream:  # np.save would not say that a write failed because the disk is full
            np.lib.format.write_array_header_1_0(stream, np.lib.format.header_data_from_array_1_0(packed))
            stream.write(packed.view(np.uint8).data)
        return path, len(packed)

    def _merge(self, progress: Progress) -> None:
        """Each run is read once, from its start to its end, as the engine calls for its rows."""
        paths, self._runs = [path for path, _ in self._runs], []
        stops = np.zeros(len(paths), np.int64)
        with progress("Sorting", self.size) as advance:
            for runs in _runs_by_time(paths):
                starts, stops = stops, stops + np.bincount(runs, minlength=len(paths))
                rows = join([_read(paths[run], slice(starts[run], stops[run])) for run in np.unique(runs)])
                places = np.empty(len(runs), np.int64)
                places[np.argsort(runs, kind="stable")] = np.arange(len(runs))
                self._runs.append(self._write(take(rows, places)))
                advance(len(runs))
        for path in paths:
            path.unlink()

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
    first, width = Rows._fields.index("viewer"), len(SideValues._fields)
    parts[first:] = (SideValues(*parts[start : start + width]) for start in range(first, len(parts), width))
    return Rows(*parts)


def _runs_by_time(paths: list[Path]) -> Iterator[Array]:
    """For all rows in time order, the run that each is in. Only the times go through the engine."""
    schema = pa.schema({"time": pa.float64(), "run": pa.int32()})
    times = (np.array(np.load(path, "r")["f0"]) for path in paths)
    batches = (pa.record_batch([own, np.full(len(own), run, np.int32)], schema=schema) for run, own in enumerate(times))
    with connect() as connection:
        connection.execute(f"SET threads = 1; SET memory_limit = '{_SORT_MEMORY}'")
        connection.register("times", pa.RecordBatchReader.from_batches(schema, batches))
        for batch in connection.sql("SELECT run FROM times ORDER BY time, run").to_arrow_reader(RUN_ROWS):
            yield batch["run"].to_numpy()
