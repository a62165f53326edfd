"""A key that two graphs share only if they compile to the same machine code."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor.type_other import NoneTypeT

from kelley.kernels.compiled import source_digest

# These folders decide what code a graph becomes, and hold all of our Ops.
_FOLDERS = ("kernels", "graph", "fitting")
_TRUSTED = ("pytensor.", "pymc.", "kelley.graph.")
_LIBRARIES = ("pymc", "pytensor", "numba", "llvmlite", "numpy", "scipy")
_SETTINGS = ("numba__fastmath", "cast_policy", "optimizer_including", "optimizer_excluding")


class _OpaqueError(Exception):
    """Part of the graph could change its meaning without changing its description."""


def fingerprint(inputs: Sequence[Variable], outputs: Sequence[Variable], *extra: Any) -> str | None:
    """None where the graph holds something whose code cannot be vouched for, like a user's Op."""
    try:
        description = repr((_environment(), _describe(extra), _describe_graph(inputs, outputs)))
    except _OpaqueError:
        return None
    settings = [getattr(pytensor.config, name) for name in _SETTINGS]
    return hashlib.sha256(f"{description}{settings}".encode()).hexdigest()


@cache
def _environment() -> tuple[Any, ...]:
    # The kernels' own digest names their symbols, and may date from before an upgrade.
    return (
        sys.version,
        source_digest(*_FOLDERS),
        source_digest("kernels"),
        *map(version, _LIBRARIES),
    )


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
    if not kind.__module__.startswith(_TRUSTED):
        raise _OpaqueError
    if isinstance(thing, OpFromGraph):
        # The key is taken before differentiating, and a gradient of the user's own is code.
        if thing.pullback_overrides is not None:
            raise _OpaqueError
        inner = _describe_graph(thing.inner_inputs, thing.inner_outputs)
        return (_describe(kind), inner, _describe(thing.connection_pattern(None)))
    is_plain = hasattr(thing, "__props__") or isinstance(thing, ScalarOp | NoneTypeT)
    if isinstance(thing, HasInnerGraph) or not is_plain:
        raise _OpaqueError
    properties = [getattr(thing, name) for name in getattr(thing, "__props__", ())]
    return (_describe(kind), _describe(properties))
