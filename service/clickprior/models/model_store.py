"""The folder of versions, and the pointer that says which are in use."""

import errno
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson
from pydantic import ValidationError

from clickprior import files
from clickprior.errors import ModelError, as_os_errors
from clickprior.models.manifest import MANIFEST, METRICS, NAME_PATTERN, Manifest
from clickprior.models.pointer import Pointer as Pointer
from clickprior.models.swapping import swap_in_bucket, swap_on_disk

POINTER = "pointer.json"


class DamagedPointer(ModelError):
    """It was read, and its content is not a pointer."""


class ModelStore:
    def __init__(self, url: str) -> None:
        self.url = url
        self._system, self._root, self._local = files.locate(url)
        self.location: str = self._system.unstrip_protocol(self._root)

    def _path(self, version: str, name: str = "") -> str:
        if not re.fullmatch(NAME_PATTERN, version):
            raise ModelError("that is not a version's name")
        return f"{self._root}/{version}/{name}"

    def versions(self) -> list[str]:
        """Oldest first."""
        return sorted(
            n for path in self._system.glob(f"{self._root}/*/{MANIFEST}") if (n := path.split("/")[-2])[0] != "."
        )

    def pointer(self) -> Pointer:
        try:
            with as_os_errors():
                return self._parsed(self._system.cat_file(f"{self._root}/{POINTER}"))
        except FileNotFoundError:
            return Pointer()
        except OSError as error:
            raise ModelError(f"{self.url}/{POINTER} cannot be read: {error}. Check it, and try again.") from None

    def _parsed(self, content: bytes | None) -> Pointer:
        try:
            return Pointer() if content is None else Pointer.model_validate_json(content)
        except ValidationError as invalid:
            where = f"{self.url}/{POINTER}"
            if any(error["loc"] == ("format_version",) and type(error["input"]) is int for error in invalid.errors()):
                raise ModelError(f"{where} has the format of another release. Upgrade clickprior.") from None
            advice = "Run `clickprior models promote VERSION` to write it again."
            raise DamagedPointer(f"{where} is damaged. {advice}") from None

    def change(self, edit: Callable[[Pointer], Pointer], *, mend: bool = False) -> Pointer:
        """A compare-and-swap: if another writer comes first, `edit` is called again, on what that one wrote.

        With `mend`, a damaged pointer counts as an empty one. One that cannot be read never does.
        """
        after = Pointer()

        def edit_content(content: bytes | None) -> bytes | None:
            nonlocal after
            try:
                before, damaged = self._parsed(content), False
            except DamagedPointer:
                if not mend:
                    raise
                before, damaged = Pointer(), True
            after = edit(before).dated(before, time.time())
            return after.model_dump_json(indent=1).encode() if damaged or after != before else None

        try:
            if self._local:
                swap_on_disk(Path(self._root, POINTER), edit_content)
            else:
                with as_os_errors():
                    swap_in_bucket(self._system, f"{self._root}/{POINTER}", edit_content)
        except OSError as error:
            raise ModelError(f"{self.url}/{POINTER} cannot be changed: {error}. Check it, and try again.") from None
        return after

    def point(self, pointer: Pointer) -> None:
        """Whatever it said before. To keep any of that, use `change`."""
        self.change(lambda _: pointer, mend=True)

    def manifest(self, version: str) -> Manifest:
        with refusing(version):
            return Manifest.parse(self._system.cat_file(self._path(version, MANIFEST)))

    def metrics(self, version: str) -> Any:
        with refusing(version):
            return orjson.loads(self._system.cat_file(self._path(version, METRICS)))

    def copy(self, version: str, manifest: Manifest, folder: Path) -> None:
        """Copy a version out, and verify the copy."""
        for name in [*manifest.checksums, MANIFEST]:
            if self._local and Path(self._path(version, name)).is_symlink():
                raise ModelError(f"{name} is a link, and a version's files must be its own")
            self._system.get_file(self._path(version, name), str(folder / name))
        manifest.verify(folder)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A folder to build a version in. Nothing sees it until it is published."""
        if self._local:
            Path(self._root).mkdir(parents=True, exist_ok=True)
            for abandoned in Path(self._root).glob(".draft-*"):
                with suppress(OSError):
                    if abandoned.stat().st_mtime < time.time() - 86_400:
                        shutil.rmtree(abandoned)
        with TemporaryDirectory(prefix=".draft-", dir=self._root if self._local else None) as parent:
            (folder := Path(parent, "version")).mkdir()
            yield folder

    def publish(self, folder: Path) -> str:
        """One rename on a disk. In object storage the manifest goes last, and a version is nothing without it."""
        version = folder.name
        paths = sorted(folder.iterdir(), key=lambda path: path.name == MANIFEST)
        if self._local:
            for path in [*paths, folder]:
                files.sync(path)
            folder.rename(self._path(version))
            files.sync(Path(self._root))
        else:
            for path in paths:
                self._system.put_file(str(path), self._path(version, path.name))
        return version

    def remove(self, version: str) -> None:
        self._system.rm_file(self._path(version, MANIFEST))
        self._system.rm(self._path(version), recursive=True)


@contextmanager
def refusing(version: str) -> Iterator[None]:
    """Say which version an error is about."""
    try:
        with as_os_errors():
            yield
    except FileNotFoundError as error:
        missing = Path(error.filename or str(error)).name
        reason = "there is no such version" if missing == MANIFEST else f"{missing} is missing"
        raise ModelError(f"Version {version} is refused: {reason}. See `clickprior models list`.") from None
    except (OSError, ValueError, ModelError) as error:
        reason = str(error)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            reason = f"it cannot be copied ({os.strerror(error.errno)}). Check --data-dir and --model-store"
        raise ModelError(f"Version {version} is refused: {reason}.") from None
