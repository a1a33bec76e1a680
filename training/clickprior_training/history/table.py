"""The history's Delta table: a row for each impression, by day. Each commit is a numbered *batch*."""

import math
import os
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction, WriterProperties, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError

from clickprior import files
from clickprior.errors import InputError, Unavailable
from clickprior.settings import Settings
from clickprior_training.history import turns

FORMAT_VERSION = 1
COLUMNS = pl.Schema(
    {
        "id": pl.String,  # of the event; an imported row has none
        "time": pl.Float64,  # Unix seconds, as are all times here
        "click_time": pl.Float64,
        "weight": pl.Float64,
        "position": pl.Int32,
        "user_id": pl.String,
        "ad_id": pl.String,
        "user": pl.String,  # these three are JSON objects without the id
        "context": pl.String,
        "ad": pl.String,  # with the pair's values
        "score": pl.Float64,
        "model_version": pl.String,
        "received": pl.Float64,
        "closes": pl.Float64,  # until then, the event's id means this row
        "source": pl.String,  # EVENTS, or the import that brought it
        "added_in": pl.Int64,  # a batch
        "clicked_in": pl.Int64,
        "row": pl.Int64,  # its place in the batch
        "day": pl.String,
    }
)
EVENTS = "events"
INHERITED = 0
"""The batch of the rows whose counts came with a store of format 1. It is the commit that makes the table."""
KEY = ("added_in", "row")
ORDER = ("time", *KEY)
SLICE_ROWS = 500_000

DIVERGED, REWRITTEN = "diverged", "rewritten"
"""Marks. The first: the batch changed something that no service has counted, so older stores need a rebuild.
The second: it changed or removed rows, so older snapshots are wrong too."""

PRUNED_BEFORE = "pruned_before"
"""A mark: a time."""

LONG_WORK_SECONDS = 2.0
_ATTEMPTS = 20
_INDEXED = ("time", "click_time", "received", "closes", "added_in", "clicked_in")
"""Only these have their ranges in the table's log, which therefore never holds an id."""
_PROPERTIES = {
    "delta.dataSkippingStatsColumns": ",".join(_INDEXED),
    "delta.logRetentionDuration": "interval 1 days",
}
WRITER = WriterProperties(compression="ZSTD", compression_level=1, max_row_group_size=131_072)


class Overtaken(Unavailable):
    """Another writer committed first. Open the history again, and repeat the work."""

    def __init__(self, url: str) -> None:
        super().__init__(f"{url}: another process changed it meanwhile. Run the command again.")
        self.url = url


class Edit(NamedTuple):
    """A change to rows that are in the history."""

    groups: pl.DataFrame  # the `day` and `added_in` of every row that changes
    apply: Callable[[pl.DataFrame], pl.DataFrame]  # to some rows of those groups


def patiently[Result](work: Callable[[], Result]) -> Result:
    """Repeat work that opens the history, until no other writer gets in its way."""
    with ExitStack() as turn:
        for _ in range(_ATTEMPTS):
            started = time.monotonic()
            try:
                return work()
            except Overtaken as lost:
                if (seconds := time.monotonic() - started) > LONG_WORK_SECONDS:
                    turns.ask_for_turn(lost.url, 3 * seconds + 10)
                    turn.callback(turns.end_turn, lost.url)
            time.sleep(random.random())
        return work()


def as_batch(rows: pl.DataFrame, source: str, batch: int) -> pl.DataFrame:
    number = pl.lit(batch, pl.Int64)
    clicked_in = pl.when(pl.col("click_time").is_not_null()).then(number)
    return rows.with_columns(source=pl.lit(source), added_in=number, clicked_in=clicked_in)


def _day_of(seconds: pl.Expr) -> pl.Expr:
    return (seconds // 86_400).cast(pl.Int32).cast(pl.Date).cast(pl.String)


def storage_options(url: str) -> dict[str, str] | None:
    """Credentials and the endpoint come from the AWS_* variables. An endpoint in plain HTTP has to be allowed."""
    plain = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://")
    return {"aws_allow_http": "true"} if plain and "://" in url else None


@contextmanager
def reaching(url: str) -> Iterator[None]:
    try:
        yield
    except CommitFailedError as error:
        raise Overtaken(url) from error
    except (DeltaError, OSError, pl.exceptions.ComputeError) as error:
        reason = "The disk is full" if "No space left" in str(error) else str(error).strip().splitlines()[0]
        raise Unavailable(f"{url}: cannot be read or written. ({reason})") from error


class History:
    """The table as it stood when this was made. One that is not there yet is empty."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.table_url = f"{url}/impressions"
        self.table: DeltaTable | None = None
        system, path, _ = files.locate(self.table_url)
        with reaching(url):
            try:
                if system.exists(f"{path}/_delta_log"):
                    self.table = DeltaTable(self.table_url, storage_options=storage_options(url))
            except TableNotFoundError:  # its first commit was cut short
                pass
        if (version := self.mark("format") or FORMAT_VERSION) != FORMAT_VERSION:
            raise InputError(f"{url}: has format {version}, and this clickprior reads {FORMAT_VERSION}. Upgrade.")

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.history_url)

    def created(self) -> History:
        """This history, with its table made if it had none."""
        if self.table:
            return self
        with reaching(self.url):
            DeltaTable.create(
                self.table_url,
                _ARROW_SCHEMA,
                mode="ignore",
                partition_by="day",
                configuration=_PROPERTIES,
                storage_options=storage_options(self.url),
                commit_properties=CommitProperties(app_transactions=[Transaction("format", FORMAT_VERSION)]),
            )
        return History(self.url).synced(self)

    @property
    def id(self) -> str | None:
        """Tells this history from any other, a deleted one at the same place included."""
        return str(self.table.metadata().id) if self.table else None

    @property
    def batch(self) -> int:
        """The newest."""
        return self.table.version() if self.table else INHERITED

    def mark(self, name: str) -> int | None:
        """The number that was last committed under this name."""
        return self.table.transaction_version(name) if self.table else None

    def rows(self) -> pl.LazyFrame:
        if not self.table or self.files.is_empty():
            return pl.LazyFrame(schema=COLUMNS)
        return pl.scan_delta(self.table, storage_options=storage_options(self.url)).select(*COLUMNS)

    def rows_in(self, held: pl.DataFrame) -> pl.LazyFrame:
        """Those of some of the `files`."""
        paths = [f"{self.table_url}/{path}" for path in held["path"]]
        options = storage_options(self.url)
        return pl.scan_parquet(
            paths, hive_partitioning=True, hive_schema={"day": pl.String}, glob=False, storage_options=options
        )

    @cached_property
    def files(self) -> pl.DataFrame:
        """Each file's `path`, `day`, `size_bytes` and `num_records`, with `min.time`, `max.closes` and the like."""
        ranges = {f"{end}.{name}": COLUMNS[name] for name in _INDEXED for end in ("min", "max")}
        wanted = pl.Schema({"path": pl.String, "day": pl.String, "size_bytes": pl.Int64, "num_records": pl.Int64})
        wanted.update(ranges)
        if not self.table or not self.table.file_uris():
            return pl.DataFrame(schema=wanted)
        found = pl.DataFrame(self.table.get_add_actions(flatten=True)).rename({"partition.day": "day"})
        return pl.concat([pl.DataFrame(schema=wanted), found], how="diagonal_relaxed").select(*wanted)

    @property
    def size(self) -> int:
        return int(self.files["num_records"].sum())

    def in_time_order(
        self, where: pl.Expr | None = None, columns: Iterable[str] = COLUMNS, among: pl.Expr | None = None
    ) -> Iterator[pl.DataFrame]:
        """A slice at a time. `among` says which of `files` may hold such rows, and so spares a look at the others."""
        rows = self.rows() if where is None else self.rows().filter(where)
        rows = rows.select(*dict.fromkeys([*columns, *ORDER]))
        for start, stop in _slices(self.files if among is None else self.files.filter(among)):
            with reaching(self.url):
                found = rows.filter(pl.col("time") >= start, pl.col("time") < stop).collect()
            if found.height:
                yield found.sort(*ORDER)

    def commit(
        self, added: Iterable[pl.DataFrame] = (), edit: Edit | None = None, marks: Mapping[str, int] | None = None
    ) -> History:
        """Write batch `self.batch + 1`, all of it or nothing, or raise `Overtaken`. `added` rows need no `day`."""
        assert self.table
        marks = {"batch": self.batch + 1, **(marks or {})}  # two writers of one mark conflict
        transactions = [Transaction(name, number) for name, number in marks.items()]
        frames = (frame.with_columns(day=_day_of(pl.col("time"))) for frame in added)
        mode = {"mode": "append"}
        if edit and edit.groups.height:
            groups = edit.groups.group_by("day").agg(pl.col("added_in").unique()).rows()
            of_days = [f"(day = '{day}' AND added_in IN ({', '.join(map(str, batches))}))" for day, batches in groups]
            mode = {"mode": "overwrite", "predicate": _any_of([*of_days, f"added_in = {self.batch + 1}"])}
            frames = chain(map(edit.apply, self._rows_of(edit.groups)), frames)  # type: ignore[assignment]
        batches = (batch for frame in frames for batch in _as_arrow(frame).to_batches())
        with reaching(self.url):
            write_deltalake(  # type: ignore[call-overload]
                DeltaTable(self.table_url, self.batch, storage_options(self.url)),
                pa.RecordBatchReader.from_batches(_ARROW_SCHEMA, batches),
                writer_properties=WRITER,
                commit_properties=CommitProperties(max_commit_retries=0, app_transactions=transactions),
                **mode,
            )
        return History(self.url).synced(self)

    def inherit(self, added: Iterable[pl.DataFrame]) -> History:
        """Add rows to batch `INHERITED`. They come in several commits, and their keys must differ."""
        apart = pl.col("row") + ((self.batch + 1) << 40)
        return self.commit((rows.with_columns(apart) for rows in added), marks={REWRITTEN: self.batch + 1})

    def _rows_of(self, groups: pl.DataFrame) -> Iterator[pl.DataFrame]:
        days, batches = groups["day"].unique().to_list(), groups["added_in"]
        where = pl.col("day").is_in(days) & pl.col("added_in").is_between(batches.min(), batches.max())
        among = pl.col("day").is_in(days) & (pl.col("max.added_in") >= batches.min())
        for rows in self.in_time_order(where, among=among):
            if (own := rows.join(groups, on=["day", "added_in"], how="semi", maintain_order="left")).height:
                yield own

    def synced(self, earlier: History) -> History:
        """Delta Lake leaves new files in the page cache, and what they replace is about to be deleted."""
        _, root, local = files.locate(self.table_url)
        if local:
            written = [Path(root, path) for path in set(self.files["path"]) - set(earlier.files["path"])]
            written += [Path(root, f"_delta_log/{batch:020}.json") for batch in range(earlier.batch, self.batch + 1)]
            for path in [*written, *{path.parent for path in written}, Path(root)]:
                files.sync(path)
        return self


_ARROW_SCHEMA = pl.DataFrame(schema=COLUMNS).to_arrow(compat_level=pl.CompatLevel.oldest()).schema


def _as_arrow(frame: pl.DataFrame) -> pa.Table:
    whole = pl.concat([pl.DataFrame(schema=COLUMNS), frame], how="diagonal_relaxed").select(*COLUMNS).cast(COLUMNS)
    return whole.to_arrow(compat_level=pl.CompatLevel.oldest())


def _any_of(conditions: list[str]) -> str:
    """As a balanced tree, since SQL parsers recurse."""
    if len(conditions) == 1:
        return conditions[0]
    half = len(conditions) // 2
    return f"({_any_of(conditions[:half])} OR {_any_of(conditions[half:])})"


def _slices(held: pl.DataFrame) -> Iterator[tuple[float, float]]:
    """Periods of about `SLICE_ROWS` rows: several small days together, or a part of a large one."""
    days = held.group_by("day").agg(pl.sum("num_records"), pl.min("min.time"), pl.max("max.time")).sort("day")
    start, rows = -math.inf, 0
    for _, size, first, last in days.rows():
        if rows and rows + size > SLICE_ROWS:
            yield start, first
            start, rows = first, 0
        parts = math.ceil(size / SLICE_ROWS)
        for part in range(1, parts):
            stop = first + (last - first) * part / parts
            yield start, stop
            start = stop
        rows += size // parts
    if days.height:
        yield start, math.inf
