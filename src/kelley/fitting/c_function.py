"""A graph as a C function that nutpie can call, cached by the graph's structure.

Arrays reach the function through a table of addresses and shapes, so one compilation serves any
data. On a cache hit PyTensor's rewriting and Numba's compiling are both skipped.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np
import pytensor.link.numba.dispatch
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from pytensor.graph.basic import Variable
from pytensor.link.numba.cache import compile_numba_function_src

from kelley.kernels.cache_lock import locked_cache_writes
from kelley.kernels.compiled import source_digest

_DOUBLES = types.CPointer(types.double)
_LOGP = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)
_EXPAND = types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr)
_HEADER = 3

# A positive return value tells nutpie that the point is bad but sampling can go on.
_LOGP_SOURCE = """
def logp(size, position_at, gradient_at, logp_at, table_at):
    table = carray(table_at, {length}, np.int64)
    position, gradient = carray(position_at, size), carray(gradient_at, size)
    centre = carray(pointer(table[0]), size, np.float64)
    root = carray(pointer(table[1]), (table[2], table[2]), np.float64)
    point = position.copy()
    start = np.int64(point.ctypes.data)
    leading = carray(pointer(start), table[2], np.float64)
    if table[2]:
        np.dot(root, carray(position_at, table[2]), leading)
    for at in range(size):
        point[at] += centre[at]
    arrays = ({arguments})
    try:
        value, slope = graph(*arrays)
    except Exception:
        return 1
    check = value.item()
    carray(logp_at, 1)[0] = check
    for at in range(size):
        point[at] = gradient[at] = slope[at]
        check += slope[at]
    if table[2]:
        np.dot(leading, root, carray(gradient_at, table[2]))
    # Reading `point` here keeps its memory alive for `leading` and `arrays`.
    check += point[0]
    return 0 if np.isfinite(check) else 3
"""
_EXPAND_SOURCE = """
def expand(size, expanded, position_at, result_at, table_at):
    for at in range(size):
        result_at[at] = position_at[at]
    return 0
"""
_loaded: dict[str, Any] = {}


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(address), generate


def logp_function(
    parameters: Sequence[Variable],
    data: Sequence[Variable],
    key: str | None,
    compile_graph: Callable[[], Any],
) -> Any:
    """Load or compile the function. `compile_graph` gives Numba's `(logp, gradient)` function."""
    if key in _loaded:
        return _loaded[key]
    arguments, at = [], _HEADER
    for position, variable in enumerate([*parameters, *data]):
        address = f"start + table[{at}]" if position < len(parameters) else f"table[{at}]"
        shape = "".join(f"table[{at + 1 + axis}], " for axis in range(variable.ndim))
        arguments.append(f"carray(pointer({address}), ({shape}), np.{np.dtype(variable.dtype)}), ")
        at += 1 + variable.ndim
    source = _LOGP_SOURCE.format(length=at, arguments="".join(arguments))
    names = {"np": np, "carray": numba.carray, "pointer": _pointer}
    function = None
    # Only a cache miss looks `graph` up and fails, so only a miss pays for building it.
    with suppress(numba.TypingError):
        function = _compile(source, "logp", _LOGP, names, key)
    if function is None:
        function = _compile(source, "logp", _LOGP, names | {"graph": compile_graph()}, key)
    if key is not None:
        _loaded[key] = function
    return function


@cache
def copy_function() -> Any:
    """What nutpie stores for each draw: the position itself."""
    return _compile(_EXPAND_SOURCE, "expand", _EXPAND, {}, source_digest("fitting"))


def address_table(
    centre: np.ndarray,
    root: np.ndarray,
    shapes: Sequence[tuple[int, ...]],
    arrays: Sequence[np.ndarray],
) -> np.ndarray:
    """The caller keeps the arrays alive, and in C order. `root` acts on the leading coordinates."""
    table, offset = [centre.ctypes.data, root.ctypes.data, len(root)], 0
    for shape in shapes:
        table += [offset, *shape]
        offset += centre.itemsize * int(np.prod(shape))
    for array in arrays:
        table += [array.ctypes.data, *array.shape]
    return np.array(table, np.int64)


def _compile(source: str, name: str, signature: Any, names: dict[str, Any], key: str | None) -> Any:
    function = compile_numba_function_src(
        source, name, {"__name__": __name__, **names}, cache_key=key
    )
    is_cached = key is not None and pytensor.config.numba__cache
    compiler = numba.cfunc(signature, cache=is_cached, error_model="numpy")
    with warnings.catch_warnings(), locked_cache_writes():
        warnings.filterwarnings("ignore", ".*Cannot cache compiled function", numba.NumbaWarning)
        return compiler(function)
