"""The files that a path stands for, and their bytes. A member of an archive is named `ARCHIVE::MEMBER`."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import unquote

import duckdb
import fsspec
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from clickprior.errors import InputError
from clickprior_training.logs.engine import locate, scratch_space

_ARCHIVE = r"\.(zip|tar|tgz|tar\.(?:gz|bz2|xz|zst))"
_HIDDEN = re.compile(r"(^|/)(\.|~\$|_[^/=]*(/|$)|_[^/]*$)")
_NO_PART = re.compile(
    r"(/|~|_\$folder\$|\.(tmp|temp|crc|partial|inprogress|crdownload|_copying_))$"
    r"|(^|/)((readme|licen[cs]e)(\.(md|txt))?|thumbs\.db|desktop\.ini)$",
    re.IGNORECASE,
)
_DELTA_LOG = "/_delta_log/"
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, pa.ArrowException)


def find_files(patterns: Sequence[str]) -> list[str]:
    """Files, globs, folders, archives and Delta tables as a list of files, each once."""
    found: list[str] = []
    for pattern in patterns:
        with reading(pattern):
            found += [member for path in _matches(pattern) for member in _members(path)]
    return list(dict.fromkeys(found))


def _matches(pattern: str) -> list[str]:
    system, path = locate(pattern)
    spelt = system.unstrip_protocol if "://" in pattern else str
    if system.isdir(path):
        root, listed = path.rstrip("/"), system.find(path, detail=True)
    elif system.isfile(path):
        if system.size(path) == 0:
            raise InputError(f"{pattern}: is empty.")
        return [spelt(path)]
    else:
        root, listed = re.split(r"[*?\[]", path)[0].rpartition("/")[0], system.glob(path, detail=True)
        for name in [name for name, entry in listed.items() if entry["type"] == "directory"]:
            if "=" in name.rpartition("/")[2]:
                listed |= system.find(name, detail=True)
    tables = {name.partition(_DELTA_LOG)[0] for name in listed if _DELTA_LOG in name}
    within_tables = tuple(f"{table}/" for table in tables)
    sizes = {
        name: entry["size"]
        for name, entry in listed.items()
        if _is_part(name[len(root) :]) and not name.startswith(within_tables)
        if entry["type"] == "file" or (entry.get("islink") and system.isfile(name))
    }
    matches = [spelt(name) for name, size in sizes.items() if size != 0]
    matches += [name for table in tables if _is_part(table[len(root) :]) for name in _delta_files(spelt(table))]
    if not matches and (sizes or tables):
        raise InputError(f"{pattern}: has no rows.")
    if not matches:
        raise InputError(f"{pattern}: no such file. Paths in a config are relative to the config.")
    return sorted(matches)


def _is_part(relative: str) -> bool:
    return not (_HIDDEN.search(relative) or _NO_PART.search(relative))


def _delta_files(folder: str) -> list[str]:
    """The files of the table's current version."""
    try:
        table = DeltaTable(folder)
        files = [f"{folder}/{unquote(name)}" for name in table.get_add_actions().column("path").to_pylist()]
    except DeltaError as error:
        raise InputError(f"{folder}: cannot be read as a Delta table; check that it is whole. ({error})") from None
    metadata = table.metadata()
    if (
        "deletionVectors" in (table.protocol().reader_features or [])
        or metadata.configuration.get("delta.columnMapping.mode", "none") != "none"
        or any(set(metadata.partition_columns) - set(partition_values(file)) for file in files)
    ):
        raise InputError(
            f"{folder}: is a Delta table with deletion vectors, column mapping or hidden partitions. "
            "Export it as Parquet."
        )
    return files


def _members(path: str) -> list[str]:
    if not re.search(f"{_ARCHIVE}$", path, re.IGNORECASE):
        return [path]
    with _archive(path) as archive:
        if isinstance(archive, zipfile.ZipFile):
            names = [member.filename for member in archive.infolist() if member.file_size]
        else:
            names = [member.name for member in archive if member.isfile() and member.size]
    if not (members := sorted(f"{path}::{name}" for name in names if _is_part(name.removeprefix("./")))):
        raise InputError(f"{path}: is empty.")
    return members


def _split(path: str) -> tuple[str, str | None]:
    """The file that is stored, and the member within it."""
    found = re.fullmatch(f"(?P<archive>.*?{_ARCHIVE})::(?P<member>.*)", path, re.IGNORECASE)
    return (found["archive"], found["member"]) if found else (path, None)


@contextmanager
def _stored(path: str) -> Iterator[Any]:
    system, inner = locate(path)
    with system.open(inner, block_size=8 << 20) as stream:
        yield stream


@contextmanager
def _archive(path: str) -> Iterator[Any]:
    opener: Any = zipfile.ZipFile if path.lower().endswith(".zip") else lambda stream: tarfile.open(fileobj=stream)  # noqa: SIM115
    with _stored(path) as stream, opener(stream) as archive:
        yield archive


@contextmanager
def open_part(path: str) -> Iterator[Any]:
    """Its bytes, decompressed."""
    stored, member = _split(path)
    with ExitStack() as stack:
        stream = stack.enter_context(_archive(stored) if member else _stored(stored))
        if member:
            try:
                stream = stream.open(member) if isinstance(stream, zipfile.ZipFile) else stream.extractfile(member)
            except RuntimeError as error:  # a password, or a rare method of compression
                raise InputError(f"{stored}: cannot be read. Unpack it first. ({error})") from None
        if compression := fsspec.utils.infer_compression(path):
            stream = stack.enter_context(fsspec.compression.compr[compression](stream, mode="rb"))
        yield stream


def is_packed(path: str) -> bool:
    return bool(_split(path)[1] or fsspec.utils.infer_compression(path))


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Names the file when the work inside finds it damaged."""
    try:
        with scratch_space():
            yield
    except UnicodeError:
        raise InputError(f"{path}: is not all in one of UTF-8, UTF-16 and Windows-1252. Save it as UTF-8.") from None
    except (*_DAMAGE, duckdb.Error) as error:
        cause = str(error).partition("\n")[0][:300]
        raise InputError(f"{path}: cannot be read; check that it is whole, and yours to read. ({cause})") from None


def partition_values(path: str) -> dict[str, str | None]:
    """The columns that folders such as `day=2024-03-01` stand for."""
    pairs = [folder.split("=", 1) for folder in re.split("/|::", path)[:-1] if "=" in folder[1:]]
    return {
        unquote(name): None if text in ("", "__HIVE_DEFAULT_PARTITION__") else unquote(text) for name, text in pairs
    }


def version_of(path: str) -> str:
    """Changes whenever what `find_files` named does."""
    system, inner = locate(_split(path)[0])
    return str(system.ukey(inner))
