"""Numba kernels as PyTensor operations."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_type, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor import TensorVariable

from kelley.kernels import effects
from kelley.kernels.compiled import Compiled, source_digest


class CompiledOp(Op):
    """Output `i` has the shape of input `like[i]`, or is a scalar where that is None."""

    __props__ = ("path", "like")

    def __init__(self, path: str, like: tuple[int | None, ...]) -> None:
        self.path, self.like = path, like

    @property
    def kernel(self) -> Compiled:
        module, name = self.path.split(":")
        return getattr(importlib.import_module(module), name)

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [
            pt.as_tensor(value).astype(str(wanted.dtype))
            for value, wanted in zip(inputs, self.kernel.argument_types, strict=True)
        ]
        outputs = [pt.dscalar() if at is None else tensors[at].type() for at in self.like]
        return Apply(self, tensors, outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        for output, result in zip(outputs, self.kernel(*inputs), strict=False):
            output[0] = result

    def infer_shape(self, *arguments: Any) -> list[Any]:
        input_shapes = arguments[-1]
        return [() if at is None else input_shapes[at] for at in self.like]


class LogLikelihoodOp(CompiledOp):
    """A kernel `(weights, *parameters, *data) -> (total, pointwise, *gradients)`.

    The total and its gradients are weighted, and come from the same pass over the data.
    """

    def pullback(self, inputs: Any, outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        on_total, on_pointwise, *on_gradients = (
            None if isinstance(cotangent.type, DisconnectedType) else cotangent
            for cotangent in cotangents
        )
        if any(cotangent is not None for cotangent in on_gradients):
            return [grad_not_implemented(self, *numbered) for numbered in enumerate(inputs)]
        if on_pointwise is None:
            gradients = [on_total * gradient for gradient in outputs[2:]]
        else:
            weights = on_pointwise if on_total is None else on_pointwise + on_total * inputs[0]
            gradients = self(weights, *inputs[1:])[2:]
        unused = [disconnected_type() for _ in inputs]
        return [unused[0], *gradients, *unused[1 + len(gradients) :]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        parameters = range(1, len(self.like) - 1)
        return [[at in parameters] * len(self.like) for at in range(len(node.inputs))]


class ConditionalEffectsOp(CompiledOp):
    """`kernels.effects.conditional`, with its gradient."""

    def __init__(self) -> None:
        super().__init__(effects.conditional.path, (0, None))

    def pullback(self, inputs: Any, outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        on_z, on_log_jacobian = (
            output.zeros_like() if isinstance(cotangent.type, DisconnectedType) else cotangent
            for output, cotangent in zip(outputs, cotangents, strict=True)
        )
        return CompiledOp(effects.conditional_pullback.path, (0, 1, 2, 3))(
            outputs[0], *inputs[1:], on_z, on_log_jacobian[None]
        )


def log_likelihood(
    kernel: Compiled, weights: Any, parameters: Sequence[Any], data: Sequence[Any]
) -> tuple[TensorVariable, TensorVariable]:
    """Apply a log-likelihood kernel, giving the pointwise values and their weighted total."""
    operation = LogLikelihoodOp(kernel.path, (None, *range(1 + len(parameters))))
    total, pointwise, *_ = operation(weights, *parameters, *data)
    return pointwise, total


@register_funcify_default_op_cache_key(CompiledOp)
def _call_kernel(op: CompiledOp, node: Apply, **_: Any) -> tuple[Callable, int]:
    op.kernel.link()
    names = [f"array_{at}" for at in range(len(node.inputs))]
    ordered = "".join(f"np.ascontiguousarray({name}), " for name in names)
    wanted = "0" if len(op.like) == 1 else f":{len(op.like)}"
    source = f"def call({', '.join(names)}):\n    return kernel(({ordered}))[{wanted}]"
    function = compile_numba_function_src(
        source, "call", {"__name__": __name__, "np": np, "kernel": op.kernel.linked}
    )
    return numba_njit(function), int(source_digest("kernels", "graph"), 16)
