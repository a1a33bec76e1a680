"""The description of a version, and the checks that its files must pass."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints, ValidationError
from xxhash import xxh3_128

from clickprior.errors import ModelError
from clickprior.features.inputs import FeatureSpec

FORMAT_VERSION = 2
MANIFEST, METRICS, REPORT = "manifest.json", "metrics.json", "report.html"
VIEWER_GRAPH, AD_GRAPH, GRAPH, VOCABULARY = "viewer.onnx", "ad.onnx", "model.onnx", "vocabulary.npy"
AD_VECTORS = "ad_vectors.npy"
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,127}$"
Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
"""A version's or a file's name, which cannot lead out of its folder."""


class Lineage(BaseModel):
    """What the next retraining needs to know of the rows that a version has learnt."""

    founding_rows: int = 0  # that the last training afresh had
    founding_batch: int = 0  # the history's newest then, or 0 if that training read a log
    history: str | None = None  # the id of the history that it was trained on, if it was not trained on a log
    batch: int | None = None  # the newest that this history had
    chose_keys: bool = False  # the count keys in its config were chosen by training, and not given
    gaps: list[tuple[float, float]] = []  # periods that were passed over, because their clicks had not come


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION  # that it was stored in: reading brings the rest up to date, but not this
    features: FeatureSpec
    config: dict[str, Any]
    learnt_until: float  # the time of the newest row that the weights have seen
    read_until: float  # of the newest row that training had, which may have been kept for the gate
    parent: str | None = None  # the version that training continued from
    trained_at: float | None = None
    lineage: Lineage = Lineage()
    position_terms: list[float] = []  # what each slot adds to the logit of a score that was given no position
    missing_shares: dict[str, float] = {}  # of the training rows, for each field such as "context.site"
    checksums: dict[Name, str] = {}  # XXH3-128 of every other file
    checksum: str = ""  # of all the above

    def write(self, folder: Path) -> None:
        """Seal the folder as it stands."""
        self.checksums = {path.name: _file_digest(path) for path in sorted(folder.iterdir()) if path.name != MANIFEST}
        self.checksum = _digest(self.model_dump(mode="json"))
        (folder / MANIFEST).write_text(json.dumps(self.model_dump(mode="json"), indent=1))

    @classmethod
    def parse(cls, content: bytes) -> Manifest:
        try:
            plain = json.loads(content)
            if plain["format_version"] not in range(1, FORMAT_VERSION + 1):
                raise ModelError(
                    f"it has format {plain['format_version']}, and this clickprior reads 1 to {FORMAT_VERSION}; upgrade"
                )
            manifest = cls.model_validate(_upgraded(plain))
        except ValueError, ValidationError, KeyError, TypeError:
            raise ModelError(f"{MANIFEST} is not a valid manifest") from None
        if manifest.checksum != _digest(plain):
            raise ModelError(f"{MANIFEST} does not match its checksum")
        return manifest

    def verify(self, folder: Path) -> None:
        for name, checksum in self.checksums.items():
            if _file_digest(folder / name) != checksum:
                raise ModelError(f"{name} does not match its checksum: it is incomplete or has been changed")


def _upgraded(plain: dict[str, Any]) -> dict[str, Any]:
    """A stored manifest under today's names. What format 1 lacks has defaults that leave its scores as they were."""
    if plain["format_version"] > 1:
        return plain
    features = dict(plain["features"])
    features["count_unit"] = features.pop("grain", 1.0)
    features["reads_missing"] = True
    return plain | {"features": features}


def _digest(plain: dict[str, Any]) -> str:
    """Stored checksums are of the standard library's spacing, escapes and digits, which no other encoder gives."""
    return xxh3_128(json.dumps(plain | {"checksum": ""}, sort_keys=True).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()
