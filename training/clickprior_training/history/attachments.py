"""Files beside the table that belong to a batch. One counts only once a commit has marked it."""

import io
import secrets
from collections.abc import Iterable
from pathlib import Path

from clickprior import files
from clickprior_training.history.table import History

_LIVE, _DEAD = 1, 2


class Folder:
    """One folder of the history. A file in it appears whole or not at all."""

    def __init__(self, history: History, name: str) -> None:
        self._history = history
        self._system, self._path, self._local = files.locate(f"{history.url}/{name}")

    def names(self) -> list[str]:
        return sorted(path.rsplit("/", 1)[1] for path in self._system.find(self._path))

    def size_bytes(self) -> int:
        return sum(info["size"] for info in self._system.find(self._path, detail=True).values())

    def open(self, name: str) -> io.BufferedIOBase:
        return self._system.open(f"{self._path}/{name}")  # type: ignore[no-any-return]

    def write(self, name: str, content: memoryview) -> None:
        if self._local:
            Path(self._path).mkdir(parents=True, exist_ok=True)
            files.replace(Path(self._path, name), content)
        else:
            self._system.pipe_file(f"{self._path}/{name}", bytes(content))

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            try:
                self._system.rm_file(f"{self._path}/{name}")
            except FileNotFoundError:  # another process removed it
                continue


class Attachments(Folder):
    def live(self) -> list[str]:
        return [name for name in self.names() if self._history.mark(name) == _LIVE]

    def attach(self, suffix: str, content: memoryview) -> dict[str, int]:
        """Returns the mark with which the next batch takes the file in."""
        name = f"{self._history.batch + 1:012}-{secrets.token_hex(4)}.{suffix}"
        self.write(name, content)
        return {name: _LIVE}

    @staticmethod
    def detach(name: str) -> dict[str, int]:
        return {name: _DEAD}

    def sweep(self) -> None:
        """Remove what was detached, or was meant for a batch that another writer took."""
        past = [name for name in self.names() if int(name.lstrip(".").split("-")[0]) <= self._history.batch]
        self.remove(name for name in past if self._history.mark(name) != _LIVE)
