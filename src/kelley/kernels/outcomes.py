"""Binary and count outcomes inside the kernels, for eight people at a time."""

import numpy as np

from kelley.kernels import simd
from kelley.kernels.compiled import inlined
from kelley.kernels.simd import Floats

NO_OUTCOME, BERNOULLI, POISSON = range(3)

Outcome = tuple[Floats, Floats, Floats]
"""The value, and the offset and slope of its linear predictor."""


@inlined
def read_outcome(
    family: int, outcomes: np.ndarray, offsets: np.ndarray, slopes: np.ndarray, start: int
) -> Outcome:
    """A blank, which is NaN, becomes a zero that was certain, so it needs no mask later."""
    if family == NO_OUTCOME:
        return simd.full(0.0), simd.full(0.0), simd.full(0.0)
    value = simd.read(outcomes, start)
    return (
        simd.where_above(value, -1.0, value, 0.0),
        simd.where_above(value, -1.0, simd.read(offsets, start), -600.0),
        simd.where_above(value, -1.0, simd.read(slopes, start), 0.0),
    )


@inlined
def outcome_terms(family: int, outcome: Outcome, theta: Floats) -> tuple[Floats, Floats, Floats]:
    """The outcome's likelihood as `exp(first) * second`, and its residual."""
    value, offset, slope = outcome
    predictor = offset + slope * theta
    if family == BERNOULLI:
        sign = 2 * value - 1
        signed = sign * predictor
        odds = simd.exp(0.0 - simd.absolute(signed))
        factor = 1.0 / (1.0 + odds)
        residual = sign * factor * simd.where_above(signed, 0.0, odds, 1.0)
        return simd.minimum(0.0, signed), factor, residual
    rate = simd.exp(predictor)
    return value * predictor - rate, simd.full(1.0), value - rate


@inlined
def poisson_peak(mean: Floats, variance: Floats, outcome: Outcome) -> tuple[Floats, Floats]:
    """Where a normal times a Poisson likelihood peaks, and the rate there."""
    count, offset, slope = outcome
    spread = simd.maximum(1e-100, slope * slope * variance)
    log_spread = simd.log(spread)
    target = offset + slope * mean + spread * count + log_spread
    # Newton's method for root + exp(root) = target, which converges from above.
    root = simd.where_above(target, 1.0, simd.log(simd.maximum(1.0, target)), target)
    for _ in range(6):
        power = simd.exp(root)
        root -= (root + power - target) / (1 + power)
    rate = simd.exp(root - log_spread)
    from_rate = (root - log_spread - offset) / slope
    from_mean = mean + slope * variance * (count - rate)
    return simd.where_above(spread * (1 + rate), 1.0, from_rate, from_mean), rate
