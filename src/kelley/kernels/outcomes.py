"""Each family's outcome inside the integrals, for eight people at a time.

A family has a code here, and a branch in `outcome_terms` and `outcome_bounds`. Its likelihood is a
function of `offset + slope * theta`, and leaves out any factor that is free of `theta`.
"""

import math

from kelley.kernels import simd
from kelley.kernels.compiled import inlined
from kelley.kernels.simd import Floats, where_above

NO_OUTCOME, BERNOULLI, POISSON = range(3)
COUNTS = (POISSON,)
"""Their sharpness depends on where the mass lies. Every other likelihood is at most 1."""

Outcome = tuple[Floats, Floats, Floats, Floats]
"""The value, the linear predictor's offset and slope, and a shape that the family defines."""


@inlined
def read_outcome(family: int, arrays: tuple, start: int) -> Outcome:
    """A blank, which is NaN, becomes a zero that was certain, so it needs no mask later."""
    zero = simd.full(0.0)
    if family == NO_OUTCOME:
        return zero, zero, zero, zero
    values, offsets, slopes, shapes = arrays
    value, certain = simd.read(values, start), -600.0
    return (
        where_above(value, -math.inf, value, 0.0),
        where_above(value, -math.inf, simd.read(offsets, start), certain),
        where_above(value, -math.inf, simd.read(slopes, start), 0.0),
        simd.read(shapes, start),
    )


@inlined
def outcome_terms(
    family: int, outcome: Outcome, theta: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """The likelihood as `exp(first) * second`; its log's slopes in the predictor and the shape."""
    value, offset, slope, _ = outcome
    predictor, zero, one = offset + slope * theta, simd.full(0.0), simd.full(1.0)
    if family == BERNOULLI:
        sign = 2 * value - 1
        signed = sign * predictor
        odds = simd.exp(0.0 - simd.absolute(signed))
        factor = 1.0 / (1.0 + odds)
        residual = sign * factor * where_above(signed, 0.0, odds, 1.0)
        return simd.minimum(0.0, signed), factor, residual, zero
    rate = simd.exp(predictor)
    return value * predictor - rate, one, value - rate, zero


@inlined
def outcome_bounds(family: int, outcome: Outcome, rate: Floats) -> tuple[Floats, Floats]:
    """The curvature and slope of logistic curves that need as fine a grid: see `spacing`."""
    slope = simd.absolute(outcome[2])
    if family == POISSON:
        return rate * slope * slope, 2 * slope
    return slope * slope / 4, slope


@inlined
def outcome_range(
    family: int, mean: Floats, variance: Floats, outcome: Outcome
) -> tuple[Floats, Floats, Floats]:
    """The centre and reach of the first search for mass, and a bound on a count's rate there."""
    if family == POISSON:
        centre, rate = poisson_peak(mean, variance, outcome)
        rate = 1.5 * rate + 3
        return centre, 6 / simd.sqrt(1.0 / variance + outcome[2] * outcome[2] * rate / 6), rate
    return mean, 6 / simd.sqrt(1.0 / variance), simd.full(1.0)


@inlined
def poisson_peak(mean: Floats, variance: Floats, outcome: Outcome) -> tuple[Floats, Floats]:
    """Where a normal times a Poisson likelihood peaks, and the rate there."""
    count, offset, slope, _ = outcome
    spread = simd.maximum(1e-100, slope * slope * variance)
    log_spread = simd.log(spread)
    target = offset + slope * mean + spread * count + log_spread
    # Newton's method for root + exp(root) = target, which converges from above.
    root = where_above(target, 1.0, simd.log(simd.maximum(1.0, target)), target)
    for _ in range(6):
        power = simd.exp(root)
        root -= (root + power - target) / (1 + power)
    rate = simd.exp(root - log_spread)
    from_rate = (root - log_spread - offset) / slope
    from_mean = mean + slope * variance * (count - rate)
    return where_above(spread * (1 + rate), 1.0, from_rate, from_mean), rate
