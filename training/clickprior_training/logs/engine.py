"""DuckDB as the logs use it: offline, in bounded memory, and with scratch space of its own."""

import errno
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import fsspec

from clickprior.errors import InputError

MEMORY_LIMIT = "1GB"


def locate(url: str) -> tuple[Any, str]:
    """The file system of a path or URL, and the path within it. Its listings are never remembered."""
    system, path = fsspec.url_to_fs(url, use_listings_cache=False)
    return system, path


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Only its owner can read it, and it goes when the process ends."""
    return tempfile.TemporaryDirectory(prefix="clickprior-")


def scratch_path() -> Path:
    """A name in the scratch folder that nothing has yet."""
    return Path(_scratch().name, uuid.uuid4().hex)


def connect(urls: Iterable[str] = ()) -> duckdb.DuckDBPyConnection:
    """A database of its own, which can read local files and the file systems that `urls` are on."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": str(scratch_path()),
        }
    )
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    for protocol in {url.partition("://")[0] for url in urls if "://" in url} - {"file"}:
        connection.register_filesystem(fsspec.filesystem(protocol, use_listings_cache=False))
    return connection


@contextmanager
def scratch_space() -> Iterator[None]:
    """Says which disk is full, when the work inside fills it."""
    try:
        yield
    except (OSError, duckdb.Error) as error:
        signs = ("No space left on device", "Disk quota exceeded", "max_temp_directory_size")
        if getattr(error, "errno", None) != errno.ENOSPC and not any(sign in str(error) for sign in signs):
            raise
        raise InputError(
            f"{tempfile.gettempdir()}: the scratch disk is full. Free some of it, or set TMPDIR to a larger one."
        ) from None
