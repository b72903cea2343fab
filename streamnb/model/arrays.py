"""Array types, and the decorator for the few loops that NumPy cannot express."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile a loop at its first use, and keep the machine code for later runs.

    Kernels do not check bounds: their callers size every array.
    """
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # Nowhere to write: compile in each process instead.
        compiled.enable_caching()
    return cast(_Function, compiled)


def inline(function: _Function) -> _Function:
    """A part of a kernel. Keep it in that kernel's file, or a change leaves stale machine code.

    It cannot make arrays, and so counts no references to them, which would double a lookup's cost.
    """
    return cast(_Function, numba.njit(function, forceinline=True, _nrt=False, error_model="numpy"))


def grown(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    """A copy of a larger shape, with zeros in the new places."""
    larger = np.zeros(shape, array.dtype)
    larger[tuple(slice(length) for length in array.shape)] = array
    return larger


def log(values: Floats) -> Floats:
    """The logarithm, with log 0 = −∞ as an ordinary answer."""
    logs: Floats = np.log(values, out=np.full(values.shape, -np.inf), where=values > 0)
    return logs


def log_sum(logs: Floats) -> Floats:
    """log Σ exp along each row, as a column. No row may be −∞ throughout."""
    top = logs.max(axis=1, keepdims=True)
    sums: Floats = top + np.log(np.exp(logs - top).sum(axis=1, keepdims=True))
    return sums
