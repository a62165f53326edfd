"""Each family's outcome inside the integrals, for eight people at a time.

A family has a code here, and a branch in `outcome_terms` and `outcome_bounds`. Its likelihood is a
function of `offset + slope * theta`, and leaves out any factor that is free of `theta`.
"""

import math

from kelley.kernels import simd
from kelley.kernels.compiled import inlined
from kelley.kernels.simd import Floats, where_above

NO_OUTCOME, BERNOULLI, POISSON, STUDENT, NEGATIVE_BINOMIAL, ORDINAL = range(6)
COUNTS = (POISSON, NEGATIVE_BINOMIAL)
"""Their sharpness depends on where the mass lies. Every other likelihood is at most 1."""

OPEN_END = 1200.0
"""The width of an ordinal outcome's first and last categories."""

Outcome = tuple[Floats, Floats, Floats, Floats]
"""The value, the linear predictor's offset and slope, and a shape that the family defines."""


@inlined
def read_outcome(family: int, arrays: tuple, start: int) -> Outcome:
    """A blank, which is NaN, becomes a zero that was certain, so it needs no mask later."""
    zero = simd.full(0.0)
    if family == NO_OUTCOME:
        return zero, zero, zero, zero
    values, offsets, slopes, shapes = arrays
    value = simd.read(values, start)
    certain = 0.0 if family == STUDENT else OPEN_END / 2 if family == ORDINAL else -600.0
    return (
        where_above(value, -math.inf, value, 0.0),
        where_above(value, -math.inf, simd.read(offsets, start), certain),
        where_above(value, -math.inf, simd.read(slopes, start), 0.0),
        where_above(value, -math.inf, simd.read(shapes, start), OPEN_END),
    )


@inlined
def _logistic(logit: Floats) -> tuple[Floats, Floats, Floats]:
    """The logistic function as `exp(first) * second`, and the slope of its log."""
    odds = simd.exp(0.0 - simd.absolute(logit))
    factor = 1.0 / (1.0 + odds)
    return simd.minimum(0.0, logit), factor, factor * where_above(logit, 0.0, odds, 1.0)


@inlined
def outcome_terms(
    family: int, outcome: Outcome, theta: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """The likelihood as `exp(first) * second`; its log's slopes in the predictor and the shape."""
    value, offset, slope, shape = outcome
    predictor, zero, one = offset + slope * theta, simd.full(0.0), simd.full(1.0)
    if family == BERNOULLI:
        sign = 2 * value - 1
        log, factor, residual = _logistic(sign * predictor)
        return log, factor, sign * residual, zero
    if family == STUDENT:
        base = 1.0 + predictor * predictor
        fall = 0.0 - simd.log(base)
        return shape * fall, one, -2 * shape * predictor / base, fall
    if family == ORDINAL:
        # The chance of passing the lower cutpoint, times that of failing the one `shape` above.
        lower, passing, on_lower = _logistic(predictor)
        upper, failing, on_upper = _logistic(shape - predictor)
        return lower + upper, passing * failing, on_lower - on_upper, on_upper
    rate = simd.exp(predictor)
    if family == NEGATIVE_BINOMIAL:
        log, share = simd.log1p(shape * rate)
        power = value + 1.0 / shape
        on_shape = (log / shape - power * share) / shape
        return value * predictor - power * log, one, value - power * share, on_shape
    return value * predictor - rate, one, value - rate, zero


@inlined
def outcome_bounds(family: int, outcome: Outcome, rate: Floats) -> tuple[Floats, Floats]:
    """The curvature and slope of logistic curves that need as fine a grid: see `spacing`."""
    slope = simd.absolute(outcome[2])
    if family == NEGATIVE_BINOMIAL:
        rate = simd.minimum(rate, (outcome[0] + 1.0 / outcome[3]) / 4)
    if family in COUNTS:
        return rate * slope * slope, 2 * slope
    if family == ORDINAL:
        return slope * slope / 2, slope
    if family == STUDENT:
        # Its poles lie 1 / slope off the real line. The bound holds to 0.72 of that distance.
        return 2 * outcome[3] * slope * slope, 3.5 * slope
    return slope * slope / 4, slope


@inlined
def outcome_range(
    family: int, mean: Floats, variance: Floats, outcome: Outcome
) -> tuple[Floats, Floats, Floats]:
    """The centre and reach of the first search for mass, and a bound on a count's rate there."""
    if family in COUNTS:
        centre, rate = _poisson_peak(mean, variance, outcome)
        if family == NEGATIVE_BINOMIAL:
            centre, rate = _overdispersed_peak(mean, variance, outcome, centre)
        rate = 1.5 * rate + 3
        return centre, 6 / simd.sqrt(1.0 / variance + outcome[2] * outcome[2] * rate / 6), rate
    reach = 6 * simd.sqrt(variance)
    if family == STUDENT:
        # A far outcome makes a second peak, unless the prior falls by more than the outcome gains.
        gain = 20 - outcome_terms(STUDENT, outcome, mean)[0]
        distance = simd.absolute(outcome[1] / outcome[2] + mean)
        reach = simd.maximum(simd.minimum(distance, simd.sqrt(2 * gain * variance)), reach)
    return mean, reach, simd.full(1.0)


@inlined
def effective_rate(family: int, outcome: Outcome, residual: Floats) -> Floats:
    """The Poisson rate whose log-likelihood curves as much, where the predictor's slope is this."""
    expected = outcome[0] - residual
    if family == NEGATIVE_BINOMIAL:
        return expected * (1.0 - expected / (outcome[0] + 1.0 / outcome[3]))
    return expected


@inlined
def _overdispersed_peak(
    mean: Floats, variance: Floats, outcome: Outcome, poisson: Floats
) -> tuple[Floats, Floats]:
    """By bisection, since it lies between the normal's mean and the Poisson peak."""
    count, offset, slope, dispersion = outcome
    peak, step, residual = (mean + poisson) / 2, simd.absolute(poisson - mean) / 4, count
    for _ in range(6):
        rate = simd.exp(offset + slope * peak)
        residual = (count - rate) / (1.0 + dispersion * rate)
        peak += where_above(slope * variance * residual, peak - mean, step, 0.0 - step)
        step *= 0.5
    return peak, effective_rate(NEGATIVE_BINOMIAL, outcome, residual)


@inlined
def _poisson_peak(mean: Floats, variance: Floats, outcome: Outcome) -> tuple[Floats, Floats]:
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
