"""A config's log in the history's columns, on a scratch disk, from where it is read back in time order."""

import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from clickprior.attributes.fields import Group, Source
from clickprior_training.config import Config
from clickprior_training.history.catalogue import Collector
from clickprior_training.history.table import SLICE_ROWS
from clickprior_training.history.tombstones import Tombstones
from clickprior_training.logs import columns, vectors
from clickprior_training.logs.files import Frame
from clickprior_training.logs.reader import LogReader
from clickprior_training.logs.rows import NO_POSITION, Rows
from clickprior_training.progress import Progress

_SAMPLE_EVERY = 1000


class StagedLog:
    """It leaves out erased users' rows and those before `start`. A log without times has only its catalogue."""

    def __init__(self, config: Config, erased: Tombstones, start: float, progress: Progress) -> None:
        self._config, self._reader = config, LogReader(config)
        self._folder = TemporaryDirectory(prefix="clickprior-")
        self.scratch = Path(self._folder.name)
        self._from_tables: dict[tuple[Source, str], pl.Series] = {}
        self.ads = Collector("ad", config.ad, self._reader.tables.get("ad"))
        self.users = Collector("user", config.user, self._reader.tables.get("user"))
        self.is_aggregated = bool(config.required_log.impressions)
        self.size = self.read = self.too_old = 0
        self._sample = [np.empty(0)]
        with progress("Reading", None) as advance:
            for frame, rows in self._reader.frames():
                for collector in (self.ads, self.users):
                    collector.add(frame, rows.time)
                if config.log and config.log.time:
                    self._keep(self._as_history_rows(frame, rows), erased, start)
                self.read += len(rows.time)
                advance(len(rows.time))

    def _keep(self, rows: pl.DataFrame, erased: Tombstones, start: float) -> None:
        rows = rows.filter(erased.erased_at(rows["user_id"]).is_null())
        kept = rows.filter(pl.col("time") >= start).sort("time", "row")
        self.too_old += rows.height - kept.height
        if kept.height:
            kept.write_parquet(self.scratch / f"rows-{self.read}.parquet", compression="lz4", row_group_size=16_384)
            self._sample.append(kept["time"].to_numpy()[::_SAMPLE_EVERY].copy())
            self.size += kept.height

    def rows(self) -> pl.LazyFrame:
        return pl.scan_parquet(sorted(self.scratch.glob("rows-*.parquet")))

    def slices(self) -> Iterator[pl.DataFrame]:
        """In time order. Each starts at a whole second."""
        step = SLICE_ROWS // _SAMPLE_EVERY
        starts = np.unique(np.sort(np.concatenate(self._sample))[step::step] // 1).tolist()
        for start, stop in pairwise([-math.inf, *starts, math.inf]):
            found = self.rows().filter(pl.col("time") >= start, pl.col("time") < stop).collect()
            if found.height:
                yield found.sort("time", "row")

    def _as_history_rows(self, frame: Frame, rows: Rows) -> pl.DataFrame:
        config, size = self._config, len(rows.time)
        nothing = pl.repeat(None, size, dtype=pl.String, eager=True)
        user_ids = columns.user_ids(frame, config.user.id) if config.user.id else nothing
        ad_ids = columns.texts(frame, config.ad.id) if config.ad.id else nothing
        values = {
            source: [self._values(frame, rows, source, group, name) for name in _in_rows(frame, group)]
            for source, group in config.groups.items()
        }
        return pl.DataFrame(
            {
                "time": rows.time,
                "click_time": pl.Series(rows.click_time).replace(math.inf, None),
                "weight": rows.weight,
                "position": pl.Series(rows.position, dtype=pl.Int32).replace(NO_POSITION, None),
                "user_id": user_ids,
                "ad_id": ad_ids,
                "user": _objects(values["user"], size),
                "context": _objects(values["context"], size),
                "ad": _objects([*values["ad"], *values["pair"]], size),
                "row": np.arange(self.read, self.read + size),
            }
        )

    def _values(self, frame: Frame, rows: Rows, source: Source, group: Group, name: str) -> pl.Series:
        """A value in the log wins over the side table's, whose texts and vectors go to the catalogue alone."""
        table = self._reader.tables.get(source)
        if table is None or name not in table.names or name in group.content:
            return _attribute(frame, group, name)
        if (source, name) not in self._from_tables:
            self._from_tables[source, name] = _attribute(table.frame, group, name)
        ids = (rows.viewer if source == "user" else rows.ad).tokens[:, 0]
        tabled = self._from_tables[source, name].gather(table.rows(np.ascontiguousarray(ids)))
        return _attribute(frame, group, name).fill_null(tabled) if name in frame.rows.columns else tabled


def _in_rows(frame: Frame, group: Group) -> list[str]:
    return sorted(group.names - group.content.difference(frame.names))


def _attribute(frame: Frame, group: Group, name: str) -> pl.Series:
    if name in group.numbers:
        return pl.Series(name, columns.numbers(frame, name).clip(-1e308, 1e308), nan_to_null=True)
    if name in group.categories:
        return columns.texts(frame, name).alias(name)
    if name in group.vectors:
        return vectors.as_json(frame[name])
    return frame[name].cast(pl.String).replace("", None)


def _objects(values: list[pl.Series], size: int) -> pl.Series:
    if not values:
        return pl.repeat("{}", size, eager=True)
    return pl.DataFrame(values).to_struct().struct.json_encode()
