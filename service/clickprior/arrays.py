"""Names for the array types, and slicing and joining of tuples of arrays that share their first axis."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tokens = NDArray[np.uint64]
Floats = NDArray[np.float32]
Bundle = TypeVar("Bundle", bound=tuple[Any, ...])


def take(bundle: Bundle, rows: slice | Array) -> Bundle:
    """The given rows of every array in a named tuple, at any depth."""
    return type(bundle)(*(take(part, rows) if isinstance(part, tuple) else _rows(part, rows) for part in bundle))


def _rows(array: Array, rows: slice | Array) -> Array:
    return array[rows] if isinstance(rows, slice) or rows.dtype == bool else array.take(rows, axis=0)


def join(bundles: Sequence[Bundle]) -> Bundle:
    """Named tuples end to end. Lists of different lengths are padded with zeros."""
    columns = zip(*bundles, strict=True)
    return type(bundles[0])(*(join(parts) if isinstance(parts[0], tuple) else _stack(parts) for parts in columns))


def _stack(parts: Sequence[Array]) -> Array:
    if parts[0].ndim == 3:
        width = max(part.shape[2] for part in parts)
        parts = [
            part if part.shape[2] == width else np.pad(part, [(0, 0), (0, 0), (0, width - part.shape[2])])
            for part in parts
        ]
    return np.concatenate(parts)


def grown(array: Array, size: int) -> Array:
    """The array if it has this many rows, or else a copy with room to spare."""
    if size <= len(array):
        return array
    larger = np.zeros((2 * size, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
