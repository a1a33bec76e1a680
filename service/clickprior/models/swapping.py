"""Changing one small file without losing another writer's change: under a lock on a disk, conditionally on S3."""

import errno
import fcntl
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from clickprior import files

ATTEMPTS = 30
_CONFLICTS = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}

Edit = Callable[[bytes | None], bytes | None]
"""From the content, or None if there is no file, to the new content, or None to leave it. It may be called again."""


class _Seen(NamedTuple):
    content: bytes | None
    condition: dict[str, str]  # under which a PUT replaces just this content


def swap_on_disk(path: Path, edit: Edit) -> None:
    """The lock is the kernel's, so it ends with its process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}-lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            content = None
        if (changed := edit(content)) is not None:
            files.replace(path, changed)


def swap_in_bucket(system: Any, path: str, edit: Edit) -> None:
    sent = None
    for attempt in range(ATTEMPTS):
        try:
            seen = _read(system, path)
            if sent is not None and seen.content == sent:  # only the answer was lost, and the client's repeat refused
                return
            if (sent := edit(seen.content)) is not None:
                system.pipe_file(path, sent, **seen.condition)
            return
        except OSError as error:
            if not _is_conflict(error):
                raise
        time.sleep(random.uniform(0, 0.02 * (attempt + 1)))
    raise OSError("others keep changing it")


def _read(system: Any, path: str) -> _Seen:
    try:
        with system.open(path, "rb") as file:  # it reads the content that its ETag names, or fails
            return _Seen(file.read(), {"IfMatch": file.details.get("ETag")})
    except FileNotFoundError:
        return _Seen(None, {"IfNoneMatch": "*"})


def _is_conflict(error: OSError) -> bool:
    response = getattr(error.__cause__, "response", None) or {}
    return error.errno == errno.EBUSY or response.get("Error", {}).get("Code") in _CONFLICTS
