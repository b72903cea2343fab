"""Array types, and the decorator for the few loops that NumPy cannot express."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray
from xxhash import xxh32_hexdigest

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Singles = NDArray[np.float32]

AHEAD = 16
"""How many keys ahead a kernel asks for memory, so that a large table is hardly slower."""

_PACKAGE = Path(__file__).parents[2]
_INCLUDED = ("limits.py", "model/tables/*.py", "model/terms/*.py", "model/tokens/*.py")
"""The files whose code or constants a kernel in another file may hold."""
_SOURCES = xxh32_hexdigest(
    b"".join(path.read_bytes() for files in _INCLUDED for path in sorted(_PACKAGE.glob(files)))
)
_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile a loop at its first use, and keep the machine code for later runs.

    Kernels do not check bounds: their callers size every array.
    """
    if numba.config.DISABLE_JIT:  # Hashes overflow on purpose, and NumPy would warn of each.
        return np.errstate(all="ignore")(function)
    # Numba names its cache after the function, and renews it only if the function's own file has
    # changed. So the name must cover the other files too.
    function.__qualname__ += f"_{_SOURCES}"
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # Nowhere to write: compile in each process instead.
        compiled.enable_caching()
    return cast(_Function, compiled)


def inline(function: _Function) -> _Function:
    """A part of a kernel.

    It cannot make arrays, and so counts no references to them, which would double a lookup's cost.
    """
    return cast(_Function, numba.njit(function, forceinline=True, _nrt=False, error_model="numpy"))


def _prefetch(_: Any, matrix: Any, row: Any, column: Any) -> tuple[Any, Any]:
    """In a kernel, `prefetch(matrix, row, column)` starts bringing a cell into the cache.

    It is only a hint, so the cell need not exist. A flat array has no column to heed.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: list[Any]) -> None:
        array = context.make_array(matrix)(context, builder, arguments[0])
        cell = cgutils.get_item_pointer(
            context, builder, matrix, array, arguments[1:][: matrix.ndim]
        )
        # For reading, in every level of the cache, as data.
        given = [builder.bitcast(cell, cgutils.voidptr_t), *map(ir.IntType(32), (0, 3, 1))]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in given])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch"), given)

    return numba.void(matrix, numba.intp, numba.intp), generate


prefetch: Callable[[NDArray[Any], int, int], None] = (
    (lambda *_: None) if numba.config.DISABLE_JIT else intrinsic(_prefetch)
)


def grown(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    """A copy of a larger shape, with zeros in the new places."""
    larger = np.zeros(shape, array.dtype)
    larger[tuple(slice(length) for length in array.shape)] = array
    return larger


def log(values: Floats) -> Floats:
    """The logarithm, with log 0 = −∞ as an ordinary answer."""
    return np.asarray(np.log(values, out=np.full(values.shape, -np.inf), where=values > 0))


def log_sum(logs: Floats) -> Floats:
    """log Σ exp along each row, as a column. No row may be −∞ throughout."""
    top = logs.max(axis=1, keepdims=True)
    return np.asarray(top + np.log(np.exp(logs - top).sum(axis=1, keepdims=True)))
