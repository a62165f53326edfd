"""The observed variable of every model: one log-likelihood for each person or unit."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Sum
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.rewriting.basic import register_canonicalize, register_specialize

import kelley.graph.jax_backend  # noqa: F401  (registers its rewrite)
from kelley.graph.precomputed import is_data, join_arrays, precompute_constants, shared
from kelley.graph.rows import Rows

OBSERVED = "observed"
Tensors = Mapping[str, TensorVariable]
Arrays = Mapping[str, np.ndarray]


class Likelihood(ABC):
    """How a unit's values arise from its `data` and the model's `parameters`."""

    @abstractmethod
    def logp(self, value: TensorVariable, data: Tensors, parameters: Tensors) -> TensorVariable:
        """Each unit's log-likelihood, in plain PyTensor. Blanks in `value` are NaN."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, data: Arrays, parameters: Arrays) -> np.ndarray:
        """New values for every cell, in NumPy."""

    def fast_logp(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        """The same as `logp`, and its weighted total, by any shortcut that known rows allow.

        Samplers use only the total.
        """
        pointwise = self.logp(rows.value, rows.data, parameters)
        return pointwise, (rows.weights * pointwise).sum()

    def error(self, rows: Rows, parameters: Tensors) -> TensorVariable | None:
        """Where the total is an approximation, an estimate of what it lacks."""
        return None

    def conditions(self, parameters: Tensors) -> list[TensorVariable]:
        """What must hold of the parameters, whatever support a user's prior has."""
        return []

    def reparametrised(self, values: Tensors, point: Arrays) -> Tensors:
        """Some of a model's value variables, from coordinates in which it is easier to sample.

        `values` holds those coordinates under the variables' names, and `point` an example of each.
        The map must be one to one and keep volumes, so it changes no posterior.
        """
        return {}


def observe(
    likelihood: Likelihood,
    value: np.ndarray,
    *,
    weights: TensorVariable,
    data: Tensors,
    parameters: Tensors,
    dims: Sequence[str],
) -> TensorVariable:
    """Add the observed variable to the model in context. `value` holds NaN for blanks."""
    value = np.asarray(value, float)
    inputs = [
        pt.random.shared_rng(seed=None),
        shared(~np.isnan(value)),
        weights,
        *map(pt.as_tensor, (*data.values(), *parameters.values())),
    ]
    inner = [variable.type() for variable in inputs]
    draw = _Draw(likelihood, tuple(data), tuple(parameters))
    operation = ObservedRV(inputs=inner, outputs=draw(*inner), ndim_supp=value.ndim - 1)
    operation.source = draw
    # A bare array with NaN would make PyMC impute the blanks.
    return pm.modelcontext(None).register_rv(
        operation(*inputs), OBSERVED, observed=shared(value), dims=tuple(dims)
    )


class _Draw(RNGConsumerOp):
    def __init__(
        self, likelihood: Likelihood, data: tuple[str, ...], parameters: tuple[str, ...]
    ) -> None:
        self.likelihood, self.data, self.parameters = likelihood, data, parameters

    def named(self, inputs: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        split = len(self.data)
        return (
            dict(zip(self.data, inputs[:split], strict=True)),
            dict(zip(self.parameters, inputs[split:], strict=True)),
        )

    def make_node(self, rng: Any, seen: TensorVariable, *rest: TensorVariable) -> Apply:
        value = pt.tensor(dtype="float64", shape=(None,) * seen.ndim)
        return Apply(self, [rng, seen, *rest], [rng.type(), value])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        rng, seen, _, *rest = inputs
        outputs[0][0] = rng = copy.deepcopy(rng)
        outputs[1][0] = np.where(seen, self.likelihood.draw(rng, *self.named(rest)), np.nan)

    def infer_shape(self, *arguments: Any) -> list[Any]:
        input_shapes = arguments[-1]
        return [None, input_shapes[1]]

    def update(self, node: Apply) -> dict[Any, Any]:
        return {node.inputs[0]: node.outputs[0]}


@numba_funcify.register(_Draw)
def _draw_in_python(op: _Draw, node: Apply, **_: Any) -> Any:
    # The draw is vectorised NumPy, so PyTensor's warning about slow Python does not apply.
    with warnings.catch_warnings(action="ignore"):
        return generate_fallback_impl(op, node)


class ObservedRV(SymbolicRandomVariable):
    """At module level, so that its log-density survives pickling into another process."""

    name = "kelley"
    default_output = 1
    _print_name = ("Observed", "\\operatorname{Observed}")
    source: _Draw


@_logprob.register(ObservedRV)
def _observed_logp(op: ObservedRV, values: Sequence[Any], *inputs: Any, **_: Any) -> TensorVariable:
    [value], (_rng, _seen, weights, *rest) = values, inputs
    likelihood, (data, parameters) = op.source.likelihood, op.source.named(rest)
    conditions = likelihood.conditions(parameters)

    def checked(logp: TensorVariable) -> TensorVariable:
        if not conditions:
            return logp
        return check_parameters(logp, *conditions, msg="a parameter is outside its range")

    if not is_data(value, weights, *data.values()):
        return checked(likelihood.logp(value, data, parameters))
    if isinstance(value, Constant):  # from `pm.observe`, and otherwise compiled into the graph
        value = shared(value.data)
    pointwise, total = likelihood.fast_logp(Rows(value, weights, data), parameters)
    [total] = precompute_constants([checked(total)])
    # Joining works in place, and the graph behind the parameters is not ours to change.
    [total] = clone_replace([total], copy_inputs_over=True)
    join_arrays([total], "likelihood_data")
    return WithTotal()(checked(pointwise), total)


def approximation_error(model: pm.Model) -> TensorVariable | None:
    """`Likelihood.error`, as a graph of the model's random variables."""
    for variable in model.observed_RVs:
        if isinstance(operation := variable.owner.op, ObservedRV):
            _rng, _seen, weights, *rest = variable.owner.inputs
            data, parameters = operation.source.named(rest)
            rows = Rows(model.rvs_to_values[variable], weights, data)
            return operation.source.likelihood.error(rows, parameters)
    return None


@_support_point.register(ObservedRV)
def _observed_support_point(op: ObservedRV, rv: TensorVariable, *inputs: Any) -> TensorVariable:
    return pt.where(inputs[1], 0.0, np.nan)


class WithTotal(Op):
    """Pointwise log-likelihoods that know a cheaper way to their own sum."""

    __props__ = ()

    def make_node(self, pointwise: TensorVariable, total: TensorVariable) -> Apply:
        return Apply(self, [pointwise, total], [pointwise.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = inputs[0].copy()

    def pullback(self, inputs: Any, outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        return [cotangents[0], inputs[1].zeros_like()]


def total_of(logp: TensorVariable) -> TensorVariable:
    """A sum that cuts off the pointwise values, and the data behind them, if it can."""
    return logp.owner.inputs[1] if _has_total(logp) else logp.sum()


def _has_total(logp: TensorVariable) -> bool:
    return logp.owner is not None and isinstance(logp.owner.op, WithTotal)


@register_canonicalize
@node_rewriter([Sum])
def _sum_is_the_total(fgraph: Any, node: Apply) -> list[TensorVariable] | None:
    return [total_of(node.inputs[0])] if _has_total(node.inputs[0]) and node.out.ndim == 0 else None


@register_specialize("fast_compile")
@node_rewriter([WithTotal])
def _forget_the_total(fgraph: Any, node: Apply) -> list[TensorVariable]:
    return [node.inputs[0]]
