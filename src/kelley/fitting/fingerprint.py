"""A key that two graphs share only if they compile to the same machine code."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.scalar.basic import ScalarOp

from kelley.kernels.compiled import source_digest

_TRUSTED = ("pytensor", "pymc", "kelley")
# Besides the kernels, these decide what code a graph becomes.
_SOURCES = (
    "fitting/c_function.py",
    "fitting/target.py",
    "graph/joined_arrays.py",
    "graph/observed.py",
)


class _OpaqueError(Exception):
    """Part of the graph could change its meaning without changing its description."""


def fingerprint(inputs: Sequence[Variable], outputs: Sequence[Variable], *extra: Any) -> str | None:
    """None where the graph holds something whose code cannot be vouched for, like a user's Op."""
    try:
        description = repr((_environment(), _describe(extra), _describe_graph(inputs, outputs)))
    except _OpaqueError:
        return None
    settings = (pytensor.config.numba__fastmath, pytensor.config.floatX)
    return hashlib.sha256(f"{description}{settings}".encode()).hexdigest()


@cache
def _environment() -> tuple[Any, ...]:
    package = Path(__file__).parent.parent
    own = hashlib.sha256(b"".join((package / name).read_bytes() for name in _SOURCES)).hexdigest()
    libraries = [version(name) for name in ("pymc", "pytensor", "numba", "numpy", "scipy")]
    return (sys.version, own, source_digest(), *libraries)


def _describe_graph(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Any]:
    numbers = {variable: at for at, variable in enumerate(inputs)}

    def refer(variable: Variable) -> Any:
        if isinstance(variable, Constant):
            return (_describe(variable.type), _describe(variable.data))
        if variable not in numbers:
            raise _OpaqueError
        return numbers[variable]

    lines: list[Any] = [_describe(variable.type) for variable in inputs]
    for node in toposort(outputs, blockers=inputs):
        types = [_describe(output.type) for output in node.outputs]
        lines.append((_describe(node.op), list(map(refer, node.inputs)), types))
        for output in node.outputs:
            numbers[output] = len(numbers)
    return [*lines, list(map(refer, outputs))]


def _describe(thing: Any) -> Any:
    match thing:
        case None | bool() | int() | float() | str():
            return repr(thing)
        case np.ndarray() | np.generic() if thing.dtype != object:
            return (thing.dtype.str, thing.shape, hashlib.sha256(thing.tobytes()).hexdigest())
        case tuple() | list():
            return list(map(_describe, thing))
        case Mapping():
            return sorted(map(_describe, thing.items()))
        case slice():
            return ("slice", _describe((thing.start, thing.stop, thing.step)))
        case type():
            return (thing.__module__, thing.__qualname__)
    kind = type(thing)
    if kind.__module__.partition(".")[0] not in _TRUSTED:
        raise _OpaqueError
    if isinstance(thing, OpFromGraph):
        return (_describe(kind), _describe_graph(thing.inner_inputs, thing.inner_outputs))
    is_plain = hasattr(thing, "__props__") or isinstance(thing, ScalarOp)
    if isinstance(thing, HasInnerGraph) or not is_plain:
        raise _OpaqueError
    properties = [getattr(thing, name) for name in getattr(thing, "__props__", ())]
    return (_describe(kind), _describe(properties))
