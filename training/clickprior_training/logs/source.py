"""Where a config's log comes from."""

from collections.abc import Collection, Iterator

from clickprior_training.config import LogConfig
from clickprior_training.logs.files import File, find_files
from clickprior_training.logs.query import QueryRows, query_paths


def log_files(log: LogConfig, expected: Collection[str] = ()) -> Iterator[File]:
    """The log's parts, in order. `expected` names help to find a header."""
    if log.sql:
        return iter([QueryRows(log, expected)])
    return (File(path, expected, log.columns) for path in find_files(log.paths))


def log_paths(log: LogConfig) -> list[str]:
    """Every file whose change would change the log."""
    return query_paths(log.sql) if log.sql else find_files(log.paths)
