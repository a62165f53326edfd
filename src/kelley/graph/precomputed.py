"""Work that depends only on the data, done once instead of at every gradient.

Results enter the graph as shared variables, so new data never means new machine code. Each
remembers how it was made, which lets `fit` redo the ones that depend on survey weights.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.type import TensorType

from kelley.graph.joined_arrays import Split, join

ROW_WEIGHTS = "row_weights"
INTERPRETED = Mode(linker="py", optimizer=None)


def shared(array: Any, shape: Sequence[int | None] | None = None) -> TensorVariable:
    """Put an array in a graph without compiling its values in."""
    variable = pytensor.shared(np.array(array, order="C", copy=None), shape=shape, borrow=True)
    variable.tag.is_private = True
    return variable


def row_weights(rows: int) -> TensorVariable:
    """Ones, which only `fit(model, survey=...)` replaces."""
    weights = shared(np.ones(rows))
    weights.name = ROW_WEIGHTS
    return weights


def is_data(*variables: TensorVariable) -> bool:
    """Whether the values are known now, with no parameter or random draw behind them."""
    return all(map(_is_stored, graph_inputs(variables)))


def precompute(
    function: Callable[..., Sequence[Any]], *inputs: TensorVariable
) -> list[TensorVariable]:
    """Call `function` on the inputs' arrays now, and return its arrays as graph variables."""
    results = [shared(result) for result in function(*Values().of(inputs))]
    return _remember(results, function, inputs)


def precompute_constants(outputs: Sequence[TensorVariable]) -> list[TensorVariable]:
    """Replace each part of a graph that depends only on data by its value."""
    known = {variable for variable in graph_inputs(outputs) if _is_stored(variable)}
    varying = {variable for variable in known if isinstance(variable, SharedVariable)}
    frontier: dict[TensorVariable, None] = {}
    for node in toposort(outputs):
        if known.issuperset(node.inputs):
            known.update(node.outputs)
            if varying.intersection(node.inputs):
                varying.update(node.outputs)
        else:
            frontier |= dict.fromkeys(v for v in node.inputs if v in varying and v.owner)
    parts = [part for part in frontier if isinstance(part.type, TensorType)]
    values = [
        shared(value, part.type.shape)
        for part, value in zip(parts, Values().of(parts), strict=True)
    ]
    _remember(values, lambda *arrays: arrays, parts)
    return graph_replace(list(outputs), dict(zip(parts, values, strict=True)))


def join_arrays(outputs: Sequence[TensorVariable], name: str) -> TensorVariable | None:
    """Rewire a graph, in place, to read all its `shared` arrays from the one it returns."""
    private = [v for v in graph_inputs(outputs) if getattr(v.tag, "is_private", False)]
    if not private:
        return None
    split = Split(tuple((variable.dtype, variable.type.shape) for variable in private))
    nodes = list(toposort(outputs))
    [words] = precompute(join, *private)
    words.name, words.tag.is_private = name, False
    views = dict(zip(private, split(words, return_list=True), strict=True))
    for node in nodes:
        node.inputs[:] = [views.get(variable, variable) for variable in node.inputs]
    return words


def stored_inputs(outputs: Sequence[TensorVariable]) -> list[TensorVariable]:
    """The arrays that a graph reads, looking through joined ones."""
    views = [variable for variable in ancestors(outputs) if _is_view(variable)]
    stored = ancestors(outputs, blockers=views)
    return [v for v in stored if isinstance(v, SharedVariable) or _is_view(v)]


def with_data_as_inputs(
    outputs: Sequence[TensorVariable],
) -> tuple[list[Any], list[Any], list[Any]]:
    """A graph's stored arrays, an input in place of each, and the graph on those inputs."""
    stored = stored_inputs(outputs)
    inputs = [variable.type() for variable in stored]
    if stored:
        outputs = graph_replace(list(outputs), dict(zip(stored, inputs, strict=True)))
    return stored, inputs, list(outputs)


class Values:
    """The arrays behind data variables, as they are or under other row weights."""

    def __init__(self, weights: np.ndarray | None = None) -> None:
        self._weights = weights
        self._redone: dict[Any, Sequence[Any]] = {}

    def of(self, variables: Sequence[TensorVariable]) -> list[np.ndarray]:
        derived = list(dict.fromkeys(v for v in variables if v.owner and not _is_view(v)))
        computed = dict(zip(derived, self._compute(derived), strict=True))
        return [computed[v] if v in computed else self._stored(v) for v in variables]

    def _compute(self, variables: list[TensorVariable]) -> list[np.ndarray]:
        if not variables:
            return []
        sources, inputs, outputs = with_data_as_inputs(variables)
        function = pytensor.function(inputs, outputs, mode=INTERPRETED, accept_inplace=True)
        return function(*map(self._stored, sources))

    def _stored(self, variable: TensorVariable) -> np.ndarray:
        if isinstance(variable, Constant):
            return variable.data
        if _is_view(variable):
            node = variable.owner
            if node not in self._redone:
                self._redone[node] = node.op.arrays(self._stored(node.inputs[0]))
            return self._redone[node][variable.index]
        if self._weights is None or not _is_weighted(variable):
            return variable.get_value(borrow=True)
        if variable.name == ROW_WEIGHTS:
            return self._weights
        recipe, position = variable.tag.recipe
        if recipe not in self._redone:
            self._redone[recipe] = recipe.function(*self.of(recipe.inputs))
        return np.asarray(self._redone[recipe][position], variable.dtype, order="C")


@dataclass(eq=False)
class _Recipe:
    function: Callable[..., Sequence[Any]]
    inputs: tuple[TensorVariable, ...]


def _remember(
    results: list[TensorVariable], function: Callable, inputs: Sequence[TensorVariable]
) -> list[TensorVariable]:
    if any(map(_is_weighted, ancestors(inputs))):
        # A copy, since `join_arrays` may later rewire the original to depend on these results.
        recipe = _Recipe(function, tuple(clone_replace(list(inputs))))
        for position, result in enumerate(results):
            result.tag.recipe = (recipe, position)
    return results


def _is_weighted(variable: TensorVariable) -> bool:
    return isinstance(variable, SharedVariable) and (
        variable.name == ROW_WEIGHTS or hasattr(variable.tag, "recipe")
    )


def _is_view(variable: TensorVariable) -> bool:
    return variable.owner is not None and isinstance(variable.owner.op, Split)


def _is_stored(variable: TensorVariable) -> bool:
    return isinstance(variable, Constant) or (
        isinstance(variable, SharedVariable) and isinstance(variable.type, TensorType)
    )
