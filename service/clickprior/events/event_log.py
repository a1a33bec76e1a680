"""The history's tail: what the service has acknowledged and no fold has taken yet, as JSON Lines."""

import fcntl
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec.json import Encoder

from clickprior import files
from clickprior.errors import InputError, Unavailable

FORMAT = "v2"
_MIGRATED_FORMAT = "v1"
_OPEN, _SEALED = ".jsonl", ".sealed.jsonl"
_lines = Encoder().encode_lines
Topic = Literal["events", "ads", "users"]


class SealedFile(NamedTuple):
    """No writer will append to it again."""

    path: str
    size: int


class Waiting(NamedTuple):
    size_bytes: int = 0
    since: float | None = None  # when the oldest file was begun


class EventLog:
    """On a disk, a writer appends to its own file for an hour or until it is sealed. On S3, each write is an object."""

    def __init__(self, url: str, topic: Topic) -> None:
        self._system, root, self._local = files.locate(url)
        self._folder = f"{root}/{topic}"
        self._file: int | None = None
        self._path, self._hour = Path(), 0

    def write(self, records: Sequence[Any]) -> None:
        """Returns once the records are durable. One thread at a time may call it."""
        content = _lines(records)
        try:
            if self._local:
                self._append(content)
            else:
                self._system.pipe_file(self._new_path(), content)
        except Exception as error:  # each file system has errors of its own
            self.close()  # the file may end in half a line, so nothing more goes after it
            reason = getattr(error, "strerror", None) or type(error).__name__
            raise Unavailable(f"The event log cannot be written ({reason}).") from None

    def _new_path(self) -> str:
        return f"{self._folder}/{FORMAT}/{time.time_ns()}-{secrets.token_hex(4)}{_OPEN}"

    def _append(self, content: bytes) -> None:
        while True:
            with _locked(file := self._own_file()):
                if self._path.exists():  # or else it has been sealed
                    left = memoryview(content)
                    while left:
                        left = left[os.write(file, left) :]
                    os.fsync(file)
                    return
            self.close()

    def _own_file(self) -> int:
        hour = int(time.time() // 3600)
        if self._file is None or hour != self._hour:
            self.close()
            self._path, self._hour = Path(self._new_path()), hour
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o640)
            for folder in self._path.parents[:3]:
                files.sync(folder)
        return self._file

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            os.close(file)

    def seal(self) -> list[SealedFile]:
        """Every file with anything that was acknowledged before this call, oldest first."""
        if self._local:
            for path in self._sizes():
                if not path.endswith(_SEALED):
                    _take_from_writer(path)
        sizes = self._sizes()
        return [SealedFile(path, size) for path, size in sizes.items() if path.endswith(_SEALED) or not self._local]

    def content(self, file: SealedFile) -> bytes:
        """A last line without its end was never acknowledged. `FileNotFoundError` if another fold has removed it."""
        content: bytes = self._system.cat_file(file.path)
        return content[: content.rfind(b"\n") + 1]

    def remove(self, sealed: Iterable[SealedFile]) -> None:
        paths = [file.path for file in sealed]
        if self._local:
            for path in paths:
                Path(path).unlink(missing_ok=True)
            if paths:
                files.sync(Path(self._folder, FORMAT))
        elif paths:
            with suppress(FileNotFoundError):
                self._system.rm(paths)

    def waiting(self) -> Waiting:
        sizes = self._sizes()
        begun = (Path(path).name.partition("-")[0] for path in sizes)
        return Waiting(sum(sizes.values()), min((int(ns) / 1e9 for ns in begun if ns.isdigit()), default=None))

    def waiting_bytes(self) -> int:
        return self.waiting().size_bytes

    def _sizes(self) -> dict[str, int]:
        """Of today's format, oldest first."""
        sizes = {}
        for path, size in sorted(self._listing()):
            own_format = path.removeprefix(f"{self._folder}/").partition("/")[0]
            if own_format == FORMAT:
                sizes[path] = size
            elif own_format != _MIGRATED_FORMAT:
                raise InputError(f"{self._folder}: has files in another format than {FORMAT}. Upgrade clickprior.")
        return sizes

    def _listing(self) -> Iterator[tuple[str, int]]:
        if not self._local:
            found = self._system.find(self._folder, detail=True)
            yield from ((path, info["size"]) for path, info in found.items() if path.endswith(_OPEN))
            return
        for path in Path(self._folder).rglob(f"*{_OPEN}"):
            with suppress(FileNotFoundError):  # another fold has just taken it
                yield str(path), path.stat().st_size


@contextmanager
def _locked(file: int) -> Iterator[None]:
    fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)


def _take_from_writer(path: str) -> None:
    with suppress(FileNotFoundError), open(path, "rb") as file, _locked(file.fileno()):
        os.rename(path, path.removesuffix(_OPEN) + _SEALED)
