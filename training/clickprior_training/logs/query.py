"""The rows of `[log] sql`, written once to a scratch file."""

import re
import weakref
from collections import Counter
from collections.abc import Collection, Iterator
from functools import lru_cache

import duckdb

from clickprior.errors import InputError
from clickprior_training.config import LogConfig
from clickprior_training.logs.engine import connect, scratch_path, scratch_space
from clickprior_training.logs.files import File, Frame, find_files, version_of
from clickprior_training.logs.query_inputs import arguments
from clickprior_training.logs.query_text import NAME, QueryText, identifier, literal

_SPELT_OUT = re.compile(r"U?HUGEINT|UUID|DECIMAL\(.*\)")  # as text, these keep every digit


class Result:
    """A Parquet file, which is removed when nothing holds this any more."""

    def __init__(self) -> None:
        self.path = scratch_path().with_suffix(".parquet")
        weakref.finalize(self, self.path.unlink, missing_ok=True)


class QueryRows(File):
    """A command may read its log several times. The query runs again only if a file has changed."""

    def __init__(self, log: LogConfig, expected: Collection[str] = ()) -> None:
        assert log.sql
        versions = tuple((path, version_of(path)) for path in query_paths(log.sql))
        self._result = _run(log.sql, tuple(log.time_columns), log.time_zone, versions)
        self._stored = File(str(self._result.path), expected)
        super().__init__(self._stored.path, expected)
        self.path = NAME

    def frames(self, columns: Collection[str], vectors: Collection[str] = ()) -> Iterator[Frame]:
        for name in columns:
            self.require(name)
        for frame in self._stored.frames(columns, vectors):
            yield Frame(self, frame.rows)


def query_paths(sql: str) -> list[str]:
    return find_files([pattern for read in QueryText(sql).reads for pattern in read.patterns])


@lru_cache(maxsize=1)
def _run(sql: str, time: tuple[str, ...], time_zone: str, versions: tuple[tuple[str, str], ...]) -> Result:
    query, result = QueryText(sql), Result()
    try:
        with scratch_space(), connect(path for path, _ in versions) as connection:
            # With more threads, ties, sums and the likes of any_value() differ from run to run.
            connection.execute(f"SET threads = 1; SET TimeZone = {literal(time_zone)}")
            select = query.rewritten(lambda read: arguments(connection, query, read, find_files(read.patterns)))
            types = _column_types(connection, select)
            connection.execute(f"CREATE VIEW clickprior_log AS {select}")
            rows = f"SELECT {_selection(types)} FROM clickprior_log {_order(query, types, time)}"
            connection.execute(f"COPY ({rows}) TO {literal(str(result.path))} (FORMAT parquet)")
    except (duckdb.Error, OSError) as error:
        raise InputError(f"{NAME}: {_explained(error)}") from None
    return result


def _column_types(connection: duckdb.DuckDBPyConnection, select: str) -> dict[str, str]:
    described = connection.execute(f"DESCRIBE {select}").fetchall()
    name, count = Counter(name.lower() for name, *_ in described).most_common(1)[0]
    if count > 1:
        raise InputError(f"{NAME}: gives {count} columns called {name!r}. Rename one with AS, or join with USING.")
    return {name: kind for name, kind, *_ in described}


def _selection(types: dict[str, str]) -> str:
    return ", ".join(
        f"{identifier(name)}{'::VARCHAR' if _SPELT_OUT.fullmatch(kind) else ''} AS {identifier(name)}"
        for name, kind in types.items()
    )


def _order(query: QueryText, types: dict[str, str], time: tuple[str, ...]) -> str:
    """A join gives the rows that matched first, and so the clicks. A hash of the row favours neither outcome."""
    if query.is_ordered or not query.combines:
        return ""
    times = [identifier(name) for wanted in time for name in types if name.lower() == wanted.lower()]
    return "ORDER BY " + ", ".join([*times, f"hash({', '.join(map(identifier, types))})"])


def _explained(error: Exception) -> str:
    """Without the engine's quotation of the rewritten query, and its advice to skip rows."""
    said = re.split(r"\n\s*(?:LINE \d+:|Possible (?:fixes|[Ss]olution)|The search space|Try )", str(error))[0]
    said = " ".join(said.split())[:1000].rstrip(".") + "."
    if file := re.search(r"^\s*file = (.*)", str(error), re.MULTILINE):
        return f"{file[1]}: {said} Correct the line, or give read_csv the file's delim and quote."
    if "sniffing" in said:
        return f"{said} Check that every line has as many columns as the header, and that the file is UTF-8."
    if isinstance(error, duckdb.BinderException) and "VARCHAR" in said:
        return f"{said} To calculate with a column of text, cast it, as in `price::DOUBLE` or `time::TIMESTAMPTZ`."
    return said
