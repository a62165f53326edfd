"""A model's log-posterior as a compiled function of one unconstrained vector."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.replace import clone_replace, graph_replace, vectorize_graph
from pytensor.graph.traversal import ancestors

from kelley.data.limits import refuse_many_draws
from kelley.fitting import c_function
from kelley.fitting.effects import Block, EffectCoordinates, effect_names
from kelley.fitting.fingerprint import fingerprint
from kelley.graph.kernel_ops import CompiledOp
from kelley.graph.observed import ObservedRV, total_of
from kelley.graph.precomputed import INTERPRETED, Values, with_data_as_inputs
from kelley.graph.record import model_record
from kelley.graph.settings import lean_graphs
from kelley.kernels.cache_lock import locked_cache_writes

_DOUBLES = ctypes.POINTER(ctypes.c_double)
_NO_ROOT = np.empty((0, 0))
_CHUNK_CELLS = 2**23
_STATISTICS_PER_DRAW = 20


class Target:
    """With `weights`, one for each row of the frame, this is the weighted pseudo-posterior."""

    @lean_graphs()
    def __init__(self, model: pm.Model, weights: np.ndarray | None = None, draws: int = 0) -> None:
        """More `draws` than memory should hold are refused before anything is compiled."""
        self.model, self.values = model, Values(weights)
        point = model.initial_point(random_seed=0)
        # With a variable for each person as well, the effects' approximation would be too large.
        per_person = (model_record(model) or {}).get("per_person", ())
        effects = [] if any(x.name in per_person for x in model.free_RVs) else effect_names(model)
        self.parameters = [x.type(x.name) for x in model.value_vars if x.name not in effects]
        self.shapes = [point[parameter.name].shape for parameter in self.parameters]
        named = {parameter.name: parameter for parameter in self.parameters}
        for variable in model.observed_RVs:
            if isinstance(variable.owner.op, ObservedRV):
                named |= variable.owner.op.source.likelihood.reparametrised(named, point)
        self.start = np.concatenate([[], *(point[p.name].ravel() for p in self.parameters)])
        self.blocks, log_jacobian = list[Block](), []
        if effects:
            coordinates = EffectCoordinates(model, named, self.parameters, len(self.start))
            self.blocks, log_jacobian = coordinates.blocks, [coordinates.log_jacobian]
            named |= coordinates.values
            self.parameters += [block.coordinates for block in self.blocks]
            self.shapes += [block.shape for block in self.blocks]
            self.start = np.append(self.start, np.zeros(self.blocks[-1].span.stop))
        self._value_variables = {variable: named[variable.name] for variable in model.value_vars}
        self.size = len(self.start)
        remedy = "Lower `draws` or `tune`, or integrate the latents out with `marginalize=True`."
        refuse_many_draws(draws, self.size + _STATISTICS_PER_DRAW, remedy)

        owners = [*model.basic_RVs, *model.potentials]
        terms = self.of_parameters(model.logp(owners, sum=False))
        self.terms = {owner.name: term for owner, term in zip(owners, terms, strict=True)}
        """Each variable's or potential's log-densities, as a graph of `parameters`."""
        data, [logp], self._arrays = self._open([pt.sum([*map(total_of, terms), *log_jacobian])])
        with locked_cache_writes():
            for variable in ancestors([logp]):
                if variable.owner is not None and isinstance(variable.owner.op, CompiledOp):
                    variable.owner.op.kernel.link()
            key = fingerprint([*self.parameters, *data], [logp], model.check_bounds)
            self.function = c_function.calling_function()
            self.compiled = c_function.logp_function(
                self.parameters, data, key, lambda: self._compile(data, logp)
            )
        self._origin = np.zeros(self.size)
        self._table = self.table(self._origin, None)

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The log-posterior and its gradient; minus infinity where either is not finite."""
        point, gradient, logp = np.ascontiguousarray(point), np.empty(self.size), np.empty(1)
        pointers = [array.ctypes.data_as(_DOUBLES) for array in (point, gradient, logp)]
        if self.function.ctypes(self.size, *pointers, self._table.ctypes.data):
            return -np.inf, np.zeros(self.size)
        return float(logp[0]), gradient

    def of_parameters(self, outputs: Sequence[Any]) -> list[Any]:
        """Graphs of the model's value variables, as graphs of `parameters`."""
        outputs = [pt.as_tensor(output, allow_xtensor_conversion=True) for output in outputs]
        return graph_replace(outputs, self._value_variables, strict=False)

    def table(self, centre: np.ndarray, root: np.ndarray | None) -> np.ndarray:
        """What makes `function` a function of `z`, where the point is `centre + root @ z`."""
        root = _NO_ROOT if root is None else root
        return c_function.address_table(self.compiled, centre, root, self.shapes, self._arrays)

    def evaluate(self, outputs: Sequence[Any], points: np.ndarray) -> list[np.ndarray]:
        """Graphs of `parameters` at each row of `points`."""
        return self.evaluator(outputs)(points)

    def evaluator(self, outputs: Sequence[Any]) -> Callable[[np.ndarray], list[np.ndarray]]:
        """NumPy takes many points at once, which beats compiling a function of one."""
        data, outputs, arrays = self._open(outputs)
        batches = [pt.tensor(dtype=p.dtype, shape=(None, *p.type.shape)) for p in self.parameters]
        batched = vectorize_graph(outputs, dict(zip(self.parameters, batches, strict=True)))
        function = pytensor.function(
            [*batches, *data], batched, mode=INTERPRETED, on_unused_input="ignore"
        )
        ends = np.cumsum([int(np.prod(shape)) for shape in self.shapes])
        widest = max([self.size, *(max(array.shape, default=1) for array in arrays)])
        step = max(1, _CHUNK_CELLS // widest)

        def evaluate(points: np.ndarray) -> list[np.ndarray]:
            results = []
            for start in range(0, len(points), step):
                chunk = points[start : start + step]
                parts = zip(np.split(chunk, ends[:-1], axis=1), self.shapes, strict=True)
                with np.errstate(all="ignore"):
                    values = function(*(p.reshape(len(chunk), *s) for p, s in parts), *arrays)
                for at, (value, output) in enumerate(zip(values, outputs, strict=True)):
                    if start == 0:
                        shape = value.shape[value.ndim - output.ndim :]
                        results.append(np.empty((len(points), *shape), value.dtype))
                    results[at][start : start + step] = value
            return results

        return evaluate

    def _open(self, outputs: Sequence[Any]) -> tuple[list[Any], list[Any], list[np.ndarray]]:
        """Make a graph's data its inputs. Gives those inputs, the graph, and their arrays."""
        stored, data, outputs = with_data_as_inputs(outputs)
        return data, outputs, [np.asarray(array, order="C") for array in self.values.of(stored)]

    def _compile(self, data: list[Any], logp: Any) -> Any:
        # Rewriting works in place, so a cold cache would round other graphs differently.
        logp = rewrite_pregrad(clone_replace(logp))
        gradients = pt.grad(logp, self.parameters, disconnected_inputs="ignore")
        flat = [pt.as_tensor(part, allow_xtensor_conversion=True).ravel() for part in gradients]
        with self.model:
            function = pm.compile(
                [*self.parameters, *data],
                [logp, pt.concatenate(flat)],
                mode="NUMBA",
                on_unused_input="ignore",
            )
        # PyTensor wraps a graph that it can cache in a function that only calls it.
        outer = function.vm.jit_fn.py_func
        return (
            outer.__globals__["jitable_func"].py_func
            if "jitable_func" in outer.__code__.co_names
            else outer
        )
