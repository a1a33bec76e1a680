"""Numba compilation, cached on disk where that can be written."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, UserProvidedCacheLocator
from xxhash import xxh3_64_hexdigest

# Numba notices a change to a kernel's own file, but not to the kernels it calls. A folder for each state
# of the kernels' files, and for bounds checking, means that an upgrade never runs stale machine code.
_modules = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*/*.py"))]
_sources = b"".join(text for text in _modules if b"clickprior.jit" in text)
_sources += os.environ.get("NUMBA_BOUNDSCHECK", "").encode()
_caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
CACHES = _caches / "clickprior" if _caches.is_absolute() else None
"""A user without a home has none: Numba's other places are shared, or would not be named by the sources."""
numba.config.CACHE_DIR = str(CACHES / xxh3_64_hexdigest(_sources)) if CACHES else ""


class _Folder(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (UserProvidedCacheLocator,)


class _Cache(FunctionCache):  # type: ignore[misc]
    """A full disk costs a compilation at the next start, and nothing else."""

    _impl_class = _Folder

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


# Multiplications may be fused with additions, but NaN and infinity keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "nsz"}, "_nrt": False}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a loop that Python calls."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # the folder cannot be written
        compiled._cache = _Cache(function)
    return cast(Function, compiled)


def step[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a piece that only kernels call. No kernel allocates, so none pays for reference counts."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(**_OPTIONS, **options)(function))
