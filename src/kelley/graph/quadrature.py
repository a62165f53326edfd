"""The integral over a latent in plain PyTensor.

It serves measures that have no kernel, and is the oracle that the kernels are tested against.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

_NEGLIGIBLE = 24.0
_SCANS = 3


class Quadrature(NamedTuple):
    log_integral: TensorVariable
    """NaN where the grid is too coarse or too short for an error under 1e-6."""
    nodes: TensorVariable
    log_weights: TensorVariable
    """Each node's share of the integral."""


def integrate(
    log_integrand: Callable[[TensorVariable], TensorVariable],
    low: TensorVariable,
    high: TensorVariable,
    nodes: int,
) -> Quadrature:
    """Integrate each unit's integrand over an even grid, narrowed to where it has mass.

    `log_integrand` maps a unit-by-node array of positions to an array of the same shape.
    """

    def evaluate(count: int) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        start, step = disconnected_grad(low), disconnected_grad((high - low) / (count - 1))
        grid = start[:, None] + step[:, None] * np.arange(count)
        return grid, step, log_integrand(grid)

    for _ in range(_SCANS):
        grid, step, heights = evaluate(nodes // 4 + 1)
        matters = heights > heights.max(axis=1, keepdims=True) - _NEGLIGIBLE
        low = pt.where(matters, grid, np.inf).min(axis=1) - step
        high = pt.where(matters, grid, -np.inf).max(axis=1) + step
    grid, step, heights = evaluate(nodes)
    log_sum = pt.logsumexp(heights, axis=1)
    log_weights = heights - log_sum[:, None]
    # Halving the spacing at least squares the rule's error.
    weights = disconnected_grad(pt.exp(log_weights))
    is_fine = abs(2 * weights[:, ::2].sum(axis=1) - 1) < 1e-3
    is_whole = weights[:, 0] + weights[:, -1] < 1e-7
    log_integral = pt.where(is_fine & is_whole, log_sum + pt.log(step), np.nan)
    return Quadrature(log_integral, grid, log_weights)
