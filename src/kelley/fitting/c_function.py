"""A graph as a C function that nutpie can call, cached by the graph's structure.

Arrays reach the function through a table of addresses and shapes, so one compilation serves any
data. On a cache hit PyTensor's rewriting and Numba's compiling are both skipped.
"""

import ast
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
from pytensor.link.numba.dispatch.basic import numba_njit

from kelley.kernels.cache_lock import locked_cache_writes
from kelley.kernels.compiled import source_digest

_DOUBLES = types.CPointer(types.double)
_LOGP = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)
_EXPAND = types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr)
_ARGUMENTS = _LOGP.args
_HEADER = 4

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
    value, slope = graph(arrays)
    check = value.item()
    carray(logp_at, 1)[0] = check
    for at in range(size):
        point[at] = gradient[at] = slope[at]
        check += slope[at]
    if table[2]:
        np.dot(leading, root, carray(gradient_at, table[2]))
    # Reading `point` here keeps its memory alive for `leading` and the parameters.
    check += point[0]
    return 0 if np.isfinite(check) else 3
"""
_CALL_SOURCE = """
def call(size, position_at, gradient_at, logp_at, table_at):
    address = carray(table_at, 4, np.int64)[3]
    return call_at(address, (size, position_at, gradient_at, logp_at, table_at))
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


@intrinsic
def _call_at(_: Any, address: Any, arguments: Any) -> Any:
    """Call a compiled `logp`, giving 1 if it raises."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        kind = context.call_conv.get_function_type(types.int64, _ARGUMENTS)
        function, values = builder.inttoptr(given[0], kind.as_pointer()), given[1]
        status, result = context.call_conv.call_function(
            builder, function, types.int64, _ARGUMENTS, cgutils.unpack_tuple(builder, values)
        )
        return builder.select(status.is_error, result.type(1), result)

    return types.int64(address, arguments), generate


def logp_function(
    parameters: Sequence[Variable],
    data: Sequence[Variable],
    key: str | None,
    compile_graph: Callable[[], Any],
) -> Any:
    """Load or compile the function, for `address_table`.

    `compile_graph` gives the Python function `(*parameters, *data) -> (logp, gradient)`. It is
    inlined, since Numba would optimise all of its code again in each function that called it.
    """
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
        function = _compile(source, "logp", _LOGP, names, key, _native)
    if function is None:
        graph = numba_njit(_taking_a_tuple(compile_graph()), inline="always")
        function = _compile(source, "logp", _LOGP, names | {"graph": graph}, key, _native)
    if key is not None:
        _loaded[key] = function
    return function


@cache
def calling_function() -> Any:
    """The C function, which calls whichever `logp_function` its table names."""
    names = {"np": np, "carray": numba.carray, "call_at": _call_at}
    return _compile(_CALL_SOURCE, "call", _LOGP, names, f"call{source_digest('fitting')}")


@cache
def copy_function() -> Any:
    """What nutpie stores for each draw: the position itself."""
    return _compile(_EXPAND_SOURCE, "expand", _EXPAND, {}, source_digest("fitting"))


def address_table(
    function: Any,
    centre: np.ndarray,
    root: np.ndarray,
    shapes: Sequence[tuple[int, ...]],
    arrays: Sequence[np.ndarray],
) -> np.ndarray:
    """The caller keeps the arrays alive, and in C order. `root` acts on the leading coordinates."""
    [compiled] = function.overloads.values()
    address = compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name)
    table, offset = [centre.ctypes.data, root.ctypes.data, len(root), address], 0
    for shape in shapes:
        table += [offset, *shape]
        offset += centre.itemsize * int(np.prod(shape))
    for array in arrays:
        table += [array.ctypes.data, *array.shape]
    return np.array(table, np.int64)


def _taking_a_tuple(function: Any) -> Callable:
    """PyTensor's generated function, with its arguments as one. Numba cannot inline many."""
    module: Any = ast.parse(function.__source__)
    [definition] = module.body
    names = "".join(f"{argument.arg}, " for argument in definition.args.args)
    definition.body[:0] = ast.parse(f"({names}) = all_arguments").body
    definition.args.args = [ast.arg("all_arguments")]
    return compile_numba_function_src(ast.unparse(module), definition.name, function.__globals__)


def _native(signature: Any, **options: Any) -> Any:
    return numba_njit([signature], **options)


def _compile(
    source: str,
    name: str,
    signature: Any,
    names: dict[str, Any],
    key: str | None,
    decorator: Callable = numba.cfunc,
) -> Any:
    function = compile_numba_function_src(
        source, name, {"__name__": __name__, **names}, cache_key=key
    )
    is_cached = key is not None and pytensor.config.numba__cache
    compiler = decorator(signature, cache=is_cached, error_model="numpy")
    with warnings.catch_warnings(), locked_cache_writes():
        warnings.filterwarnings("ignore", ".*Cannot cache compiled function", numba.NumbaWarning)
        return compiler(function)
