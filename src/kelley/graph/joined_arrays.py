"""Many arrays carried through a graph as one.

Under `pm.sample`, nutpie's start-up grows steeply with the number of shared variables: 20 seconds
for 35 of them, against one second for a few.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.tensor import TensorVariable
from pytensor.tensor.type import TensorType

from kelley.kernels.compiled import source_digest

_WORD = 8
Layout = tuple[tuple[str, tuple[int | None, ...]], ...]


def join(*arrays: np.ndarray) -> list[np.ndarray]:
    """One vector of words: each array's first word, size and shape, then all their bytes.

    Equal arrays, as two designs often are, share their bytes, and so their place in the cache.
    """
    end, header = sum(2 + array.ndim for array in arrays), []
    placed: dict[int, np.ndarray] = {}
    for array in arrays:
        first = next((at for at, other in placed.items() if _are_equal(array, other)), end)
        header += [first, array.size, *array.shape]
        if first == end:
            placed[first], end = array, end + math.ceil(array.nbytes / _WORD)
    words = np.zeros(end, np.int64)
    words[: len(header)] = header
    for first, array in placed.items():
        words[first:].view(array.dtype)[: array.size].reshape(array.shape)[...] = array
    return [words]


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    return first.size > 0 and first.dtype == second.dtype and np.array_equal(first, second)


class Split(Op):
    """Views of the arrays that `join` put together, given each one's dtype and static shape."""

    __props__ = ("layout",)

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.view_map = {at: [0] for at in range(len(layout))}

    def make_node(self, words: TensorVariable) -> Apply:
        return Apply(self, [words], [TensorType(dtype, shape)() for dtype, shape in self.layout])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        for output, array in zip(outputs, self.arrays(inputs[0]), strict=True):
            output[0] = array

    def arrays(self, words: np.ndarray) -> tuple[np.ndarray, ...]:
        return self.function()(words)

    def function(self, as_tuple: bool = True) -> Any:
        """Source that NumPy and Numba both run."""
        lines, at = [], 0
        for number, (dtype, shape) in enumerate(self.layout):
            lengths = "".join(f"words[{at + 2 + axis}], " for axis in range(len(shape)))
            lines.append(
                f"    array_{number} = words[words[{at}]:].view(np.{np.dtype(dtype).type.__name__})"
                f"[:words[{at + 1}]].reshape(({lengths}))"
            )
            at += 2 + len(shape)
        names = ", ".join(f"array_{number}" for number in range(len(lines))) + "," * as_tuple
        source = "\n".join(["def split(words):", *lines, f"    return ({names})"])
        return compile_numba_function_src(source, "split", {"__name__": __name__, "np": np})


@register_funcify_default_op_cache_key(Split)
def _split_in_numba(op: Split, node: Apply, **_: Any) -> tuple[Callable, int]:
    function = op.function(as_tuple=len(op.layout) > 1)
    return numba_njit(function), int(source_digest("graph"), 16)
