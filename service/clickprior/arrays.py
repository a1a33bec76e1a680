"""Names for the array types, room for caches, and slicing and joining of tuples of arrays that share a first axis."""

import math
import mmap
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Tokens = NDArray[np.uint64]
Floats = NDArray[np.float32]
_HUGE_PAGE_BYTES = 2 << 20


def reserved(dtype: DTypeLike, *shape: int) -> Array:
    """Zeros that take memory only where they are written, and give it back when they are dropped.

    After a few swaps, malloc would take a cache's arrays from its heap, which it fills at once and seldom shrinks.
    """
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if size_bytes < _HUGE_PAGE_BYTES // 8:
        return np.zeros(shape, dtype)
    memory = mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only some systems have huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype).reshape(shape)


def take[Bundle: tuple[Any, ...]](bundle: Bundle, rows: slice | Array) -> Bundle:
    """The given rows of every array in a named tuple, at any depth."""
    return type(bundle)(*(take(part, rows) if isinstance(part, tuple) else _rows(part, rows) for part in bundle))


def _rows(array: Array, rows: slice | Array) -> Array:
    return array[rows] if isinstance(rows, slice) or rows.dtype == bool else array.take(rows, axis=0)


def join[Bundle: tuple[Any, ...]](bundles: Sequence[Bundle]) -> Bundle:
    """Named tuples end to end. Lists of different lengths are padded with zeros."""
    columns = zip(*bundles, strict=True)
    return type(bundles[0])(*(join(parts) if isinstance(parts[0], tuple) else _stack(parts) for parts in columns))


def _stack(parts: Sequence[Array]) -> Array:
    if parts[0].ndim == 3:
        width = max(part.shape[2] for part in parts)
        parts = [widened(part, width) for part in parts]
    return np.concatenate(parts)


def widened(lists: Array, width: int) -> Array:
    """[rows, lists, items], padded with zeros."""
    if lists.shape[2] == width:
        return lists
    wider = np.zeros((*lists.shape[:2], width), lists.dtype)
    wider[:, :, : lists.shape[2]] = lists
    return wider
