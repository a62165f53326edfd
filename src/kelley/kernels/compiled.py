"""Numba kernels that other compiled code can call.

A kernel is compiled once, cached on disk, and called from graphs through a symbol. Linked into
each graph instead, it would be optimised again on every `pm.sample`.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from pytensor import config
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

from kelley.kernels.cache_lock import locked_cache_writes

VECTOR = types.Array(types.float64, 1, "C", readonly=True)
MATRIX = types.Array(types.float64, 2, "C", readonly=True)
SINGLES = types.Array(types.float32, 1, "C", readonly=True)
INDICES = types.Array(types.int64, 1, "C", readonly=True)

# With Python's error model a division by zero would raise, and an exception panics nutpie.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
helper = numba.njit(no_cpython_wrapper=True, **_OPTIONS)
inlined = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


@cache
def source_digest(*folders: str) -> str:
    """Changes with the version or any file in these folders. Numba would miss an edited import."""
    package, digest = Path(__file__).parents[1], hashlib.sha256(version("kelley").encode())
    for path in sorted(path for name in folders for path in (package / name).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


class Compiled:
    """A module-level function of arrays that returns a tuple of new arrays.

    Numba code calls it as `linked((array, ...))`, with C-ordered arrays.
    """

    def __init__(
        self, function: Callable, argument_types: Sequence[Any], calls: Sequence[Compiled]
    ) -> None:
        self.function, self.argument_types, self.calls = function, tuple(argument_types), calls
        self.path = f"{function.__module__}:{function.__name__}"
        self.symbol = f"kelley_{function.__name__}_{source_digest('kernels')}"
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
        CACHED_SRC_FUNCTIONS[self.function] = source_digest("kernels")
        options = {"cache": config.numba__cache, "nogil": True, **_OPTIONS}
        with locked_cache_writes():
            dispatcher = numba.njit([self.argument_types], **options)(self.function)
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
