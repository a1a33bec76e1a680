"""Numba compilation, cached on disk."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from xxhash import xxh3_64_hexdigest

# Numba notices a change to a kernel's own file, but not to the kernels it calls. A folder for each state
# of the kernels' files, and for bounds checking, means that an upgrade never runs stale machine code.
_modules = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*/*.py"))]
_sources = b"".join(text for text in _modules if b"clickprior.jit" in text)
_sources += os.environ.get("NUMBA_BOUNDSCHECK", "").encode()
_caches = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
numba.config.CACHE_DIR = str(_caches / "clickprior" / xxh3_64_hexdigest(_sources))


# Multiplications may be fused with additions, but NaN and infinity keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "nsz"}, "_nrt": False}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a loop that Python calls."""
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def step[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a piece that only kernels call. No kernel allocates, so none pays for reference counts."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(**_OPTIONS, **options)(function))
