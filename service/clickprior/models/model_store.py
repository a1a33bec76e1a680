"""The folder of versions, and the pointer that says which are in use."""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import orjson
from pydantic import BaseModel, Field, ValidationError

from clickprior import files
from clickprior.errors import ModelError
from clickprior.models.manifest import MANIFEST, METRICS, NAME_PATTERN, Manifest, Name

POINTER = "pointer.json"


class Pointer(BaseModel):
    format_version: Literal[1] = 1
    live: Name | None = None
    earlier: list[Name] = []  # live before, oldest first: rollback takes the last
    shadow: Name | None = None
    shadow_share: float = Field(0.1, ge=0, le=1)
    canary: Name | None = None
    canary_share: float = Field(0.0, ge=0, le=1)

    def roles(self, version: str) -> list[str]:
        """A version that has any must be kept."""
        named = {
            "live": self.live,
            f"canary {self.canary_share:.0%}": self.canary,
            f"shadow {self.shadow_share:.0%}": self.shadow,
            "rollback target": self.earlier[-1] if self.earlier else None,
        }
        return [role for role, holder in named.items() if holder == version]

    def promoted(self, version: str) -> "Pointer":
        earlier = [name for name in [*self.earlier, self.live] if name and name != version][-20:]
        ended = {role: None for role in ("shadow", "canary") if getattr(self, role) == version}
        return self.model_copy(update={"live": version, "earlier": earlier, **ended})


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
            return Pointer.model_validate_json(self._system.cat_file(f"{self._root}/{POINTER}"))
        except FileNotFoundError:
            return Pointer()
        except (OSError, ValidationError):
            raise ModelError(
                f"{self.url}/{POINTER} cannot be read. Run `clickprior models promote VERSION` to write it again."
            ) from None

    def point(self, pointer: Pointer) -> None:
        content = pointer.model_dump_json(indent=1).encode()
        if self._local:
            files.replace(Path(self._root, POINTER), content)
        else:
            self._system.pipe_file(f"{self._root}/{POINTER}", content)

    def manifest(self, version: str) -> Manifest:
        with refusing(version):
            return Manifest.parse(self._system.cat_file(self._path(version, MANIFEST)))

    def metrics(self, version: str) -> Any:
        with refusing(version):
            return orjson.loads(self._system.cat_file(self._path(version, METRICS)))

    def copy(self, version: str, manifest: Manifest, folder: Path) -> None:
        """Copy a version out, and verify the copy."""
        with refusing(version):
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
        yield
    except FileNotFoundError as error:
        missing = Path(error.filename or str(error)).name
        reason = "there is no such version" if missing == MANIFEST else f"{missing} is missing"
        raise ModelError(f"Version {version} is refused: {reason}. See `clickprior models list`.") from None
    except (OSError, ValueError, ModelError) as error:
        raise ModelError(f"Version {version} is refused: {error}.") from None
