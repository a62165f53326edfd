"""Correlation matrices, held as the entries above their diagonals."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.coordinates import transformed
from kelley.regression.priors import Priors

type Pair = tuple[int, int]


def pairs_of(blocks: Sequence[Any]) -> list[Pair]:
    """The pairs that may be correlated, because they are in the same block."""
    return [(i, j) for i, j in combinations(range(len(blocks)), 2) if blocks[i] == blocks[j]]


def add_correlations(
    priors: Priors, key: str, dim: str, names: Sequence[str], pairs: Sequence[Pair]
) -> TensorVariable:
    """Uniform over each block's matrices (LKJ with shape 1), through partial correlations."""

    def convert(given: TensorVariable, is_partial: bool) -> TensorVariable:
        """From partial correlations, each given the names before its pair, or back to them."""
        partials, results = dict[Pair, Any](), []
        for at, (first, second) in enumerate(pairs):
            value, before = given[at], [i for i, j in pairs if j == first]
            for earlier in reversed(before) if is_partial else before:
                left, right = partials[earlier, first], partials[earlier, second]
                rest = pt.sqrt((1 - left**2) * (1 - right**2))
                value = value * rest + left * right if is_partial else (value - left * right) / rest
            partials[first, second] = given[at] if is_partial else value
            results.append(value)
        return pt.stack(results)

    def default(name: str, dims: Any) -> TensorVariable:
        shape = np.array([(1 + sum(i == first for i, _ in pairs)) / 2 for first, _ in pairs])
        maps = (lambda x: convert(2 * x - 1, True)), (lambda x: (convert(x, False) + 1) / 2)
        return transformed(name, pm.Beta.dist(shape, shape), *maps, dims=dims)

    labels = [f"{names[first]}, {names[second]}" for first, second in pairs]
    return priors.variable(key, default, labels, dim=dim, bounds=(-1, 1))


def covariance_root(
    sds: Any, correlations: Any, pairs: Sequence[Pair], members: Sequence[int], xp: Any
) -> Any:
    """The Cholesky factor for some of the names. In NumPy, any later axes of `sds` are kept."""
    factor: dict[Pair, Any] = {}
    for i in members:
        for j in (j for j in members if (j, i) in pairs):
            known = sum(factor[i, k] * factor[j, k] for k in members if (k, j) in pairs)
            factor[i, j] = (correlations[pairs.index((j, i))] - known) / factor[j, j]
        left = 1 - sum(factor[i, k] ** 2 for k in members if (k, i) in pairs)
        factor[i, i] = 1.0 if isinstance(left, int) else xp.sqrt(xp.maximum(left, 1e-30))
    return xp.stack(
        [xp.stack([sds[i] * factor.get((i, j), 0.0) for j in members]) for i in members]
    )
