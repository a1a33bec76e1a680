"""The arguments with which a query reads its files, so that no row is skipped and no value is respelt."""

import glob
import re
from collections import deque
from collections.abc import Collection, Mapping

from duckdb import DuckDBPyConnection

from clickprior.errors import InputError
from clickprior_training.logs.files import File
from clickprior_training.logs.query_text import QueryText, Read, identifier, literal, literals

_EVERY_FORMAT = {"union_by_name": "true", "hive_types_autocast": "false"}
_PLAIN_CSV = {"header": "true", "skip": "0", "comment": "''", "quote": literal('"'), "escape": literal('"')}
_DEFAULTS = {
    "parquet": _EVERY_FORMAT,
    "csv": _EVERY_FORMAT | _PLAIN_CSV | {"all_varchar": "true"},
    "json": _EVERY_FORMAT | {"sample_size": "-1", "maximum_sample_files": "-1"},
}
_NAMING = {"columns", "names", "column_names"}
_TYPING = {"columns", "types", "dtypes", "column_types", "all_varchar", "auto_type_candidates"}
_DELIMITER = re.compile(r"[,;|\t]")
_ARCHIVE = re.compile(r"(.*\.(?:zip|tar|tgz|tar\.\w+))(::|$)", re.IGNORECASE)
_ID = re.compile(r"(^|[\W_])(id|ID|Id)$|[a-z](Id|ID)$")
_GUESSED_IN_JSON = re.compile(r"\b(UUID|JSON|DATE|TIME(STAMP\w*)?( WITH TIME ZONE)?)(?=[,)\[]|$)")

_ISO = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?"
_TIMES = {
    "DATE": r"regexp_full_match(@, '\d{4}-\d\d-\d\d')",
    "TIMESTAMP": f"regexp_full_match(@, '{_ISO}')",
    "TIMESTAMPTZ": rf"regexp_full_match(@, '{_ISO}(Z|[+-]\d\d(:?\d\d)?)')",
}
_NUMBERS = {
    "BIGINT": "try_cast(@ AS BIGINT)::VARCHAR = @",
    "DOUBLE": "try_cast(@ AS DOUBLE)::VARCHAR IN (@, @ || '.0')",
    **{f"DECIMAL(18, {n})": f"try_cast(@ AS DECIMAL(18, {n}))::VARCHAR = @" for n in range(1, 7)},
}
_TESTS = _NUMBERS | _TIMES
"""For each type, whether the text `@` loses nothing by becoming one."""


def arguments(connection: DuckDBPyConnection, query: QueryText, read: Read, files: list[str]) -> str:
    """What takes the place of the call's patterns. The query's own options win."""
    if archive := next(filter(None, map(_ARCHIVE.match, files)), None):
        raise InputError(f"{archive[1]}: a query cannot read an archive. Unpack it; .gz and .zst files may stay.")
    own = read.options | ({"header", "union_by_name"} if read.options & _NAMING else set())
    defaults = [f"{name} = {value}" for name, value in _DEFAULTS[read.format].items() if name not in own]

    def reading(paths: list[str]) -> str:
        return ", ".join([literals([glob.escape(path) for path in paths]), *defaults])

    plain = reading(files)
    if read.format == "parquet":
        return plain
    described = _described(connection, query.call(read, plain))
    if read.format == "csv" and any(map(_DELIMITER.search, described)):
        for file in files:
            _refuse_uncut(file, _described(connection, query.call(read, reading([file]))).keys() - _partitions(file))
    if read.options & _TYPING:
        return plain
    added = _partitions(files[0]) | (read.options & {"filename"})
    types = {name: _GUESSED_IN_JSON.sub("VARCHAR", kind) for name, kind in described.items() if name not in added}
    texts = [name for name, kind in types.items() if kind == "VARCHAR" and not _ID.search(name)]
    option, wanted = ("types", _TESTS) if read.format == "csv" else ("columns", _TIMES)
    as_text = query.call(read, f"{plain}, {option} = {_struct(types)}")
    return f"{plain}, {option} = {_struct(types | _lossless_types(connection, as_text, texts, wanted))}"


def _described(connection: DuckDBPyConnection, call: str) -> dict[str, str]:
    return {name: kind for name, kind, *_ in connection.execute(f"DESCRIBE FROM {call}").fetchall()}


def _partitions(path: str) -> set[str]:
    return set(re.findall(r"/([^/=]+)=(?=[^/]*/)", path))


def _refuse_uncut(path: str, names: set[str]) -> None:
    """Where lines differ in their number of columns, the engine reads each as one value and says nothing."""
    names -= {"filename"}
    if len(names) == 1 and _DELIMITER.search(min(names)):
        file = File(path)
        deque(file.frames(file.names[:1]), maxlen=0)  # its refusal names the line
        raise InputError(f"{path}: not every line has as many columns as the first. Correct it, or set delim or skip.")


def _lossless_types(
    connection: DuckDBPyConnection, call: str, names: list[str], kinds: Collection[str]
) -> dict[str, str]:
    """The first type that fits every value of a column. The first rows rule most out, which saves time."""
    fitting = [(name, kind) for name in names for kind in kinds]
    for rows, when_empty in ((f"(FROM {call} LIMIT 2000)", True), (call, False)):
        if fitting:
            tests = ", ".join(_fits(identifier(name), kind) for name, kind in fitting)
            (found,) = connection.execute(f"SELECT {tests} FROM {rows}").fetchall()
            fitting = [pair for pair, fits in zip(fitting, found, strict=True) if fits or (fits is None and when_empty)]
    return dict(reversed(fitting))


def _fits(column: str, kind: str) -> str:
    return f"bool_and(coalesce({_TESTS[kind].replace('@', column)}, false)) FILTER ({column} IS NOT NULL)"


def _struct(types: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in types.items()) + "}"
