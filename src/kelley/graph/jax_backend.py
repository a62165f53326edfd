"""Our operations under JAX. Importing this module does not import JAX.

The kernels are called back on the CPU, so every backend gives the same log-density.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.mode import optdb
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter

from kelley.graph.joined_arrays import Split
from kelley.graph.kernel_ops import CompiledOp, LogLikelihoodOp
from kelley.graph.precomputed import Values


@node_rewriter([Split, CompiledOp])
def _prepare(fgraph: Any, node: Apply) -> list[Any] | None:
    """JAX needs shapes when it compiles, so joined arrays become constants."""
    _register()
    if not isinstance(node.op, Split):
        return None
    return [pt.constant(array.copy()) for array in Values().of(node.outputs)]


optdb.register("kelley_for_jax", dfs_rewriter(_prepare), "jax", position=-0.5)


@cache
def _register() -> None:
    from pytensor.link.jax.dispatch import jax_funcify

    jax_funcify.register(CompiledOp)(lambda op, node, **_: _callback(op))


def _callback(op: CompiledOp) -> Callable:
    import jax

    def on_host(*arrays: Any) -> tuple[np.ndarray, ...]:
        return op.kernel(*map(np.asarray, arrays))[: len(op.like)]

    def call(*arrays: Any) -> Any:
        shapes = [() if at is None else arrays[at].shape for at in op.like]
        types = tuple(jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes)
        results = jax.pure_callback(on_host, types, *arrays, vmap_method="sequential")
        return results if len(results) > 1 else results[0]

    if not isinstance(op, LogLikelihoodOp):
        return call

    def forward(*primals: Any) -> Any:
        arrays = [primal.value for primal in primals]
        results = call(*arrays)
        return results, (arrays, results[2:])

    def backward(saved: Any, cotangents: Any) -> tuple[Any, ...]:
        (weights, *arrays), gradients = saved
        on_total, on_pointwise = (
            None if isinstance(cotangent, jax.custom_derivatives.SymbolicZero) else cotangent
            for cotangent in cotangents[:2]
        )
        on_total = 0.0 if on_total is None else on_total
        if on_pointwise is None:
            gradients = [on_total * gradient for gradient in gradients]
        else:
            gradients = call(on_pointwise + on_total * weights, *arrays)[2:]
        return (None, *gradients, *[None] * (len(arrays) - len(gradients)))

    differentiable = jax.custom_vjp(call)
    differentiable.defvjp(forward, backward, symbolic_zeros=True)
    return differentiable
