"""Binary and count outcomes inside the kernels, for eight people at a time."""

import numpy as np

from kelley.integration import lanes
from kelley.integration.compiled import inlined
from kelley.integration.lanes import Lanes

NO_OUTCOME, BERNOULLI, POISSON = range(3)

Outcome = tuple[Lanes, Lanes, Lanes]
"""The value, and the offset and slope of its linear predictor."""


@inlined
def read_outcome(
    family: int, outcomes: np.ndarray, offsets: np.ndarray, slopes: np.ndarray, start: int
) -> Outcome:
    """A blank, which is NaN, becomes a zero that was certain, so it needs no mask later."""
    if family == NO_OUTCOME:
        return lanes.full(0.0), lanes.full(0.0), lanes.full(0.0)
    value = lanes.read(outcomes, start)
    return (
        lanes.where_above(value, -1.0, value, 0.0),
        lanes.where_above(value, -1.0, lanes.read(offsets, start), -600.0),
        lanes.where_above(value, -1.0, lanes.read(slopes, start), 0.0),
    )


@inlined
def outcome_terms(family: int, outcome: Outcome, theta: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """The outcome's likelihood as `exp(first) * second`, and its residual."""
    value, offset, slope = outcome
    predictor = offset + slope * theta
    if family == BERNOULLI:
        sign = 2 * value - 1
        signed = sign * predictor
        odds = lanes.exp(0.0 - lanes.absolute(signed))
        factor = 1.0 / (1.0 + odds)
        residual = sign * factor * lanes.where_above(signed, 0.0, odds, 1.0)
        return lanes.minimum(0.0, signed), factor, residual
    rate = lanes.exp(predictor)
    return value * predictor - rate, lanes.full(1.0), value - rate


@inlined
def poisson_peak(mean: Lanes, variance: Lanes, outcome: Outcome) -> tuple[Lanes, Lanes]:
    """Where a normal times a Poisson likelihood peaks, and the rate there."""
    count, offset, slope = outcome
    spread = lanes.maximum(1e-100, slope * slope * variance)
    log_spread = lanes.log(spread)
    target = offset + slope * mean + spread * count + log_spread
    # Newton's method for root + exp(root) = target, which converges from above.
    root = lanes.where_above(target, 1.0, lanes.log(lanes.maximum(1.0, target)), target)
    for _ in range(6):
        power = lanes.exp(root)
        root -= (root + power - target) / (1 + power)
    rate = lanes.exp(root - log_spread)
    from_rate = (root - log_spread - offset) / slope
    from_mean = mean + slope * variance * (count - rate)
    return lanes.where_above(spread * (1 + rate), 1.0, from_rate, from_mean), rate
