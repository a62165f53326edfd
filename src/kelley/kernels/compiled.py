"""Numba functions as PyTensor operations.

A kernel is compiled once, cached on disk, and called from graphs through a symbol. Linked into
each graph instead, it would be optimised again on every `pm.sample`.
"""

import hashlib
import importlib
import re
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
import pytensor.tensor as pt
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from pytensor.gradient import DisconnectedType, disconnected_type, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor import TensorVariable

from kelley.kernels.cache_lock import lock_cache_writes

lock_cache_writes()

VECTOR = types.Array(types.float64, 1, "C", readonly=True)
MATRIX = types.Array(types.float64, 2, "C", readonly=True)
SINGLES = types.Array(types.float32, 1, "C", readonly=True)
INDICES = types.Array(types.int64, 1, "C", readonly=True)

# With Python's error model a division by zero would raise, and an exception panics nutpie.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
helper = numba.njit(no_cpython_wrapper=True, **_OPTIONS)
inlined = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
_DEFINES_KERNELS = re.compile(rb"^@(helper|inlined|compiled)|^helper = ", re.MULTILINE)


@cache
def source_digest() -> str:
    """Changes whenever a kernel does. Numba alone would miss an edit to an imported helper."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    kernels = b"".join(source for source in sources if _DEFINES_KERNELS.search(source))
    return hashlib.sha256(kernels).hexdigest()[:16]


class Compiled:
    """A module-level function of arrays that returns a tuple of new arrays.

    Numba code calls it as `linked((array, ...))`, with C-ordered arrays.
    """

    def __init__(
        self, function: Callable, argument_types: Sequence[Any], calls: Sequence[Compiled]
    ) -> None:
        self.function, self.argument_types, self.calls = function, tuple(argument_types), calls
        self.path = f"{function.__module__}:{function.__name__}"
        self.symbol = f"kelley_{function.__name__}_{source_digest()}"
        self.linked = intrinsic(lambda context, arrays: (self.link()(arrays), self._generate_call))
        self.__doc__ = function.__doc__

    def __call__(self, *arrays: Any) -> tuple[np.ndarray, ...]:
        return self._dispatcher(*map(np.ascontiguousarray, arrays))

    def link(self) -> Any:
        """Define the symbol, which cached callers need before they load. Gives the result type."""
        [result] = self._dispatcher.overloads.values()
        return result.signature.return_type

    @cached_property
    @global_compiler_lock
    def _dispatcher(self) -> Any:
        if "_dispatcher" in vars(self):  # another thread came first
            return self._dispatcher
        for callee in self.calls:
            callee.link()
        CACHED_SRC_FUNCTIONS[self.function] = source_digest()
        compiler = numba.njit([self.argument_types], cache=True, nogil=True, **_OPTIONS)
        dispatcher = compiler(self.function)
        [result] = dispatcher.overloads.values()
        address = result.library.get_pointer_to_function(result.fndesc.mangled_name)
        llvm.add_symbol(self.symbol, address)
        return dispatcher

    def _generate_call(self, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wanted, returned, convention = self.argument_types, signature.return_type, context.call_conv
        arrays = cgutils.unpack_tuple(builder, arguments[0])
        values = [
            context.cast(builder, *conversion)
            for conversion in zip(arrays, signature.args[0], wanted, strict=True)
        ]
        function = cgutils.get_or_insert_function(
            builder.module, convention.get_function_type(returned, wanted), self.symbol
        )
        status, value = convention.call_function(builder, function, returned, wanted, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value


def compiled(
    *argument_types: Any, calls: Sequence[Compiled] = ()
) -> Callable[[Callable], Compiled]:
    """Declare a kernel's argument types and the kernels it calls. It compiles on first use."""
    return lambda function: Compiled(function, argument_types, calls)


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
    return numba_njit(function), int(source_digest(), 16)
