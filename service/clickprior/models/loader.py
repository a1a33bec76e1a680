"""Loading versions from private copies, so that nothing done to the model store can reach a running model."""

import fcntl
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from clickprior import files
from clickprior.attributes.values import token
from clickprior.errors import ModelError
from clickprior.models.manifest import MANIFEST, Manifest
from clickprior.models.model import Model
from clickprior.models.model_store import ModelStore, refusing

KEPT_COPIES = 4


class Loader:
    """Copies are named by their checksum, so all the workers of a machine map the same pages."""

    def __init__(self, store: ModelStore, folder: Path, threads: int = 1) -> None:
        self.store, self._folder, self._threads = store, folder, threads
        self._last_good = folder / f"last-good-{token(store.location):x}"

    def load(self, version: str) -> Model:
        manifest = self.store.manifest(version)
        copy = self._folder / f"{version}@{manifest.checksum[:16]}"
        with refusing(version):
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self._folder / "lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # one worker copies, and the others check its copy
                if not _intact(copy, manifest):
                    self._copy(version, manifest, copy)
            copy.touch()
            return Model(version, manifest, copy, self._threads)

    def _copy(self, version: str, manifest: Manifest, copy: Path) -> None:
        for abandoned in self._folder.glob(".copy-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        with TemporaryDirectory(prefix=".copy-", dir=self._folder) as parent:
            (draft := Path(parent, "version")).mkdir()
            self.store.copy(version, manifest, draft)
            draft.rename(copy)

    def remember(self, live: Model) -> None:
        """Note the version that is serving."""
        with suppress(OSError):
            files.replace(self._last_good, live.folder.name.encode())

    def tidy(self, in_use: Sequence[Model]) -> None:
        """Drop the copies that were loaded longest ago."""
        with suppress(OSError):
            for copy in sorted(self._folder.glob("*@*"), key=lambda path: -path.stat().st_mtime)[KEPT_COPIES:]:
                if all(copy != model.folder for model in in_use):
                    shutil.rmtree(copy)

    def last_good(self) -> Model:
        with refusing("that served last"):
            copy = self._folder / self._last_good.read_text()
            manifest = Manifest.parse((copy / MANIFEST).read_bytes())
            manifest.verify(copy)
            return Model(copy.name.split("@")[0], manifest, copy, self._threads)


def _intact(copy: Path, manifest: Manifest) -> bool:
    if not copy.exists():
        return False
    try:
        manifest.verify(copy)
    except OSError, ModelError:
        shutil.rmtree(copy, ignore_errors=True)
        return False
    return True


@contextmanager
def borrowed(store: ModelStore, version: str | None = None, threads: int = 1) -> Iterator[Model]:
    """A version, by default the live one, for the length of one command."""
    if (version := version or store.pointer().live) is None:
        raise ModelError(f"{store.url} has no live version. Run `clickprior train CONFIG`, or check --model-store.")
    with TemporaryDirectory(prefix="clickprior-") as folder:
        yield Loader(store, Path(folder), threads).load(version)
