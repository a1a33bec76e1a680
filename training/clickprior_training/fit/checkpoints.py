"""Where an interrupted fitting had got to, kept so that the same command goes on from there."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from clickprior import files
from clickprior_training.parallel import ranks

SAVE_EVERY_SECONDS = 15.0
Tensors = dict[str, dict[str, Tensor]]


class CurvePoint(BaseModel):
    """A point on the learning curve."""

    epochs: float
    training_loss: float
    validation_loss: float


class Cursor(BaseModel):
    """How far fitting has got."""

    epoch: int = 0
    windows: int = 0  # done in this epoch
    losses: list[float] = []  # since the last point on the curve
    curve: list[CurvePoint] = []


class CheckpointFile:
    """The first rank alone keeps the file. Without a path, nothing is kept."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._saved_at = path if ranks.rank() == 0 else None, time.monotonic()

    def of(self, part: str) -> CheckpointFile:
        """For one of a run's fittings."""
        return CheckpointFile(self._path and self._path.with_stem(f"{self._path.stem}-{part}"))

    def load(self) -> tuple[Cursor, Tensors] | None:
        arrays = {}
        if self._path and self._path.exists():
            with np.load(self._path, allow_pickle=False) as file:
                arrays = dict(file)
        if not (arrays := ranks.gather(arrays)[0]):
            return None
        cursor, tensors = Cursor.model_validate_json(str(arrays.pop("position"))), Tensors()
        for name, array in arrays.items():
            group, _, own = name.partition(":")
            tensors.setdefault(group, {})[own] = torch.from_numpy(array)
        return cursor, tensors

    def save(self, cursor: Cursor, tensors: Tensors) -> None:
        if self._path and time.monotonic() - self._saved_at >= SAVE_EVERY_SECONDS:
            started = time.monotonic()
            arrays: Any = {
                f"{group}:{name}": t.cpu().numpy() for group, own in tensors.items() for name, t in own.items()
            }
            self._path.parent.mkdir(parents=True, exist_ok=True)
            np.savez(draft := self._path.with_suffix(".draft.npz"), position=cursor.model_dump_json(), **arrays)
            files.sync(draft)
            draft.replace(self._path)
            self._saved_at = time.monotonic() + 10 * (time.monotonic() - started)  # a large model is saved less often

    def discard(self) -> None:
        """With those of its parts."""
        for path in self._path.parent.glob(f"{self._path.stem}*") if self._path else ():
            path.unlink()
