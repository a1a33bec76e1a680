"""A config's log, with its side tables, as rows in the order of its files."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from clickprior.arrays import Array
from clickprior.attributes.fields import Column, Side, SideValues, Source
from clickprior.errors import InputError
from clickprior.schemas import CLOCK_SLACK_SECONDS
from clickprior_training.config import Config
from clickprior_training.logs import aggregated, columns, vectors
from clickprior_training.logs.files import Frame
from clickprior_training.logs.rows import Rows, as_positions
from clickprior_training.logs.side_table import SideTable
from clickprior_training.logs.sizes import sized_by_files
from clickprior_training.logs.source import log_files
from clickprior_training.logs.times import Clock, moment

logger = logging.getLogger("clickprior")


class LogReader:
    def __init__(self, config: Config) -> None:
        """Its own `config` has the size of every vector."""
        self.config = sized_by_files(config)
        self.fields = self.config.fields
        self._vectors = [column for side in self.fields.sides for column in side.vectors]
        self.ids: dict[Source, str | None] = {"user": config.user.id, "ad": config.ad.id}
        self.tables: dict[Source, SideTable] = {}
        for source in self.ids:
            if (party := getattr(config, source)).table:
                id_name = party.table_id or party.id
                own = [column for column in self._vectors if column.source == source]
                self.tables[source] = SideTable(party.table, id_name, Column(source, "id"), sorted(party.names), own)
        self._from_tables: dict[Column, tuple[Array, ...]] = {}
        self._clock = Clock(config.required_log.time_format, config.time_zone)
        self._labels = columns.Labels()
        self.repeats: list[Array] = []  # of an aggregated log: which rows so far are a file's row for the second time
        self._unmatched = dict.fromkeys(self.tables, 0)

    def __iter__(self) -> Iterator[Rows]:
        return (rows for _, rows in self.frames())

    def frames(self) -> Iterator[tuple[Frame, Rows]]:
        """Each piece of the log as the file has it, with the config's columns only, beside the same piece as rows."""
        log, count = self.config.required_log, 0
        for frame in self._file_frames():
            count += frame.rows.height
            if log.impressions:
                found = aggregated.outcomes(frame, log.label, log.impressions)
                frame = Frame(frame.file, frame.rows[found.row])
                self.repeats.append(np.diff(found.row, prepend=-1) == 0)
                yield frame, self._rows(frame, found.clicked, found.impressions)
            else:
                yield frame, self._rows(frame, self._labels.read(frame, log.label) == 1, np.ones(frame.rows.height))
        if not count:
            raise InputError(f"{log.name}: has no rows.")
        count += sum(map(np.count_nonzero, self.repeats))
        for source, unmatched in self._unmatched.items():
            problem = f"{unmatched:,} of {count:,} rows have a {source} id that {self.tables[source].path} lacks"
            if unmatched == count:
                raise InputError(f"{problem}. Check that both files spell ids alike, leading zeros included.")
            if unmatched:
                logger.info("%s; their attributes count as missing.", problem)

    def _file_frames(self) -> Iterator[Frame]:
        """An attribute that only some parts have, as a new feature is only in the new days, is empty in the others."""
        log = self.config.required_log
        roles = (log.label, log.impressions, *log.time_columns, log.click_time, log.weight, log.position)
        needed = [name for name in (*roles, *self.ids.values()) if name]
        attributes = [(source, name) for source, group in self.config.groups.items() for name in group.names]
        own = {name: self.tables.get(source) for source, name in attributes}
        own = {name: table for name, table in own.items() if not (table and name in table.names)}
        expected, unseen = [*needed, *own], set(own)
        for file in log_files(log, expected):
            lacking = [name for name in own if not file.spelling(name)]
            if unseen := unseen.intersection(lacking):
                for other in log_files(log, expected):
                    unseen = {name for name in unseen if not other.spelling(name)}
                for name in sorted(unseen):
                    file.require(name, *([table.frame.file] if (table := own[name]) else []))
            empty = [pl.lit(None, pl.String).alias(name) for name in lacking]
            wanted = {*needed, *(name for _, name in attributes if file.spelling(name))}
            for frame in file.frames(wanted, [column.name for column in self._vectors]):
                yield vectors.checked(Frame(file, frame.rows.with_columns(empty)), self._vectors)

    def _rows(self, frame: Frame, label: Array, impressions: Array) -> Rows:
        log, size = self.config.required_log, frame.rows.height
        time = np.zeros(size)
        if log.time:
            time = self._clock.seconds(frame, log.time)
            frame.refuse_any(log.time_columns[0], np.isnan(time), "is no time. Give the row one, or remove it.")
            self._refuse_future(frame, log.time_columns[0], time)
        click_time = np.where(label, time, np.inf)
        if log.time and log.click_time:
            clicked = Frame(frame.file, frame.rows.filter(pl.Series(label)))
            click_time[label] = np.fmax(self._clock.seconds(clicked, log.click_time), time[label])
            self._refuse_future(clicked, log.click_time, click_time[label])
        weight = impressions * np.where(label, 1.0, 1 / log.negative_sample_rate)
        if log.weight:
            given = columns.numbers(frame, log.weight)
            frame.refuse_any(log.weight, ~((given >= 0) & (given < 1e12)), "is not a weight. Use a number from 0 up.")
            weight *= given
        position = columns.numbers(frame, log.position) if log.position else np.full(size, np.nan)
        return Rows(
            time,
            click_time,
            label.astype(np.float32),
            weight,
            as_positions(position),
            np.zeros(size, np.int64),
            self._attributes(frame, self.fields.viewer_side),
            self._attributes(frame, self.fields.ad_side),
            self._attributes(frame, self.fields.pair_side),
        )

    def _refuse_future(self, frame: Frame, name: str, seconds: Array) -> None:
        """Such a row would freeze every decayed count that it touches, and hide new events from a retraining."""
        now = datetime.now(UTC).timestamp()
        problem = (
            f"is in the future, read in {self.config.time_zone}: it is now {moment(now)}. If the log is in local time, "
            'set [log] time_zone to its IANA name, such as "Asia/Tokyo". If not, correct the row.'
        )
        frame.refuse_any(name, seconds > now + CLOCK_SLACK_SECONDS, problem)

    def _attributes(self, frame: Frame, side: Side) -> SideValues:
        size = frame.rows.height
        ids, joined = self._ids(frame, side)
        read = partial(self._column, frame, joined)
        tokens = [read(c, lambda f, n, c=c: (columns.tokens(f, n, c),))[0] for c in side.tokens[side.has_id :]]
        numbers = [read(c, lambda f, n: (columns.numbers(f, n),))[0] for c in side.numbers]
        lists = [read(c, partial(columns.lists, column=c)) for c in side.lists]
        floats = [read(c, lambda f, n, c=c: (vectors.read(f, n, c),))[0] for c in side.vectors]
        items = np.zeros((size, len(lists), max([1, *(found.shape[1] for found, _ in lists)])), np.uint64)
        weights = np.zeros(items.shape, np.float32)
        for index, (found, shares) in enumerate(lists):
            items[:, index, : found.shape[1]], weights[:, index, : found.shape[1]] = found, shares
        return SideValues(
            np.hstack([ids, *(column[:, None] for column in tokens)]),
            np.array(numbers).reshape(-1, size).T,
            items,
            weights,
            np.hstack([np.empty((size, 0), np.float32), *floats]),
        )

    def _ids(self, frame: Frame, side: Side) -> tuple[Array, Array]:
        """The ids' tokens [rows, 1], or [rows, 0] for the pair, and each one's row in its side table."""
        size = frame.rows.height
        joined = np.zeros(size, np.int64)
        if not side.has_id:
            return np.empty((size, 0), np.uint64), joined
        source = side.tokens[0].source
        id_name = self.ids[source]
        ids = columns.tokens(frame, id_name, side.tokens[0]) if id_name else side.missing.tokens[:, 0].repeat(size)
        if source in self.tables:
            joined = self.tables[source].rows(ids)
            self._unmatched[source] += int((joined == 0).sum())
        return ids[:, None], joined

    def _column(self, frame: Frame, joined: Array, column: Column, parse: Any) -> tuple[Array, ...]:
        """A value in the log wins over the table's, as one in a request wins over the catalogue's."""
        table, name = self.tables.get(column.source), column.name
        if table is None or name not in table.names:
            return tuple(parse(frame, name))
        if name in frame.rows.columns:
            own, tabled = frame[name], table.frame[name].gather(joined)
            if not column.size:
                own, tabled = own.cast(pl.String).replace("", None), tabled.cast(pl.String)
            return tuple(parse(Frame(frame.file, frame.rows.with_columns(own.fill_null(tabled))), name))
        if column not in self._from_tables:
            self._from_tables[column] = parse(table.frame, name)
        return tuple(part[joined] for part in self._from_tables[column])
