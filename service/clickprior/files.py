"""Writing files so that they survive a crash, on a local disk or in object storage."""

import os
import secrets
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from clickprior.errors import InputError


def locate(url: str) -> tuple[Any, str, bool]:
    """The file system, the path in it, and whether it is local. Listings are never cached: others write here."""
    try:
        system, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"{url}: {error}. For S3, install clickprior's `s3` extra.") from None
    return system, path, isinstance(system, LocalFileSystem)


def sync(path: Path) -> None:
    """Make a file's bytes, or a folder's names, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace(path: Path, content: bytes | memoryview) -> None:
    """Readers see the old content or the new, never a mixture."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    draft.write_bytes(content)
    sync(draft)
    draft.replace(path)
    sync(path.parent)
