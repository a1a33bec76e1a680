"""The durable log of what the service has acknowledged: JSON Lines, in files that each have one writer."""

import os
import secrets
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import DecodeError
from msgspec.json import Encoder, decode

from clickprior import files
from clickprior.errors import InputError, Unavailable

FORMAT = "v1"
_lines = Encoder().encode_lines
Topic = Literal["events", "ads", "users"]


class EventLog:
    """On a disk, a writer appends to one file an hour. In object storage, each write is an object."""

    def __init__(self, url: str, topic: Topic) -> None:
        self._system, root, self._local = files.locate(url)
        self._folder = f"{root}/{topic}"
        self._file: int | None = None
        self._hour = 0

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
        day = time.strftime("%Y-%m-%d", time.gmtime())
        return f"{self._folder}/{FORMAT}/{day}/{time.time_ns()}-{secrets.token_hex(4)}.jsonl"

    def _append(self, content: bytes) -> None:
        hour = int(time.time() // 3600)
        if self._file is None or hour != self._hour or not os.fstat(self._file).st_nlink:
            self.close()
            path = Path(self._new_path())
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file, self._hour = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o640), hour
            for folder in path.parents[:4]:
                files.sync(folder)
        left = memoryview(content)
        while left:
            left = left[os.write(self._file, left) :]
        os.fsync(self._file)

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            os.close(file)

    def files(self) -> dict[str, int]:
        """Each file with its size now. Reading these gives the same records however the log grows."""
        found = {path: info["size"] for path, info in sorted(self._system.find(self._folder, detail=True).items())}
        found = {path: size for path, size in found.items() if path.endswith(".jsonl")}
        if any(not path.startswith(f"{self._folder}/{FORMAT}/") for path in found):
            raise InputError(f"{self._folder}: has files in another format than {FORMAT}. Upgrade clickprior.")
        return found

    def read(self, sizes: dict[str, int] | None = None) -> Iterator[dict[str, Any]]:
        """A last line without its end was never acknowledged, and is passed over."""
        for path, size in (self.files() if sizes is None else sizes).items():
            with self._system.open(path) as file:
                for number, line in enumerate(file, 1):
                    if (size := size - len(line)) < 0 or not line.endswith(b"\n"):
                        break
                    try:
                        yield decode(line)
                    except (DecodeError, UnicodeError):
                        raise InputError(
                            f"{path}, line {number}: is damaged. Restore it, or delete the line."
                        ) from None
