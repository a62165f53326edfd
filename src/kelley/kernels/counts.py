"""Kernels for counts whose unit has a gamma multiplier with mean 1.

A unit's cells are a row of `counts` and `exposure`, padded with zeros. A cell's expected count is
its exposure times `exp(predictor[pattern])`. Everything keeps its precision as a shape grows
without limit, which is where Poisson data send it.
"""

import math

import numpy as np

from kelley.kernels import simd
from kelley.kernels.compiled import INDICES, MATRIX, VECTOR, compiled, helper
from kelley.kernels.simd import WIDTH, load, store

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_NEGLIGIBLE = 17.5
_MOST_BLOCKS = 4096
_MOST_STEPS = 200


@helper
def _stirling_error(x: float) -> tuple[float, float]:
    """What Stirling's formula leaves out of `lgamma(x)`, and its derivative."""
    shifted, passed = x, 0.0
    while shifted < 12:
        passed += 1 / shifted
        shifted += 1
    r = 1 / shifted**2
    slope = -r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    if x >= 12:
        return (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / x, slope
    error = math.lgamma(x) - (x - 0.5) * math.log(x) + x - _HALF_LOG_TWO_PI
    return error, slope + math.log(shifted / x) - 0.5 / shifted + 0.5 / x - passed


@helper
def _exp(values: np.ndarray) -> np.ndarray:
    result = np.zeros(len(values) + WIDTH)
    for at in range(len(values)):
        result[at] = values[at]
    for at in range(0, len(values), WIDTH):
        store(result, at, simd.exp(load(result, at)))
    return result


@compiled(VECTOR, VECTOR, INDICES, VECTOR)
def log_rising(
    weights: np.ndarray, bases: np.ndarray, base_of: np.ndarray, counts: np.ndarray
) -> tuple:
    """`lgamma(base + count) - lgamma(base) - count * log(base)`, where `bases[base_of]` apply."""
    values, on_bases = np.zeros(len(counts)), np.zeros(len(bases))
    total, last, error, slope = 0.0, -1, 0.0, 0.0
    for at in range(len(counts)):
        base, count = bases[base_of[at]], counts[at]
        if not base > 0:
            total = values[at] = np.nan
        elif count > 0:
            if base_of[at] != last:
                last = base_of[at]
                error, slope = _stirling_error(base)
            later_error, later_slope = _stirling_error(base + count)
            growth = math.log1p(count / base)
            values[at] = (base + count - 0.5) * growth - count + later_error - error
            total += weights[at] * values[at]
            on_bases[last] += weights[at] * (
                growth - count / base + 0.5 * count / base / (base + count) + later_slope - slope
            )
    return np.array(total), values, on_bases


@compiled(VECTOR, VECTOR, VECTOR, VECTOR, MATRIX, INDICES)
def stable_total(
    weights: np.ndarray,
    predictor: np.ndarray,
    shapes: np.ndarray,
    events: np.ndarray,
    exposure: np.ndarray,
    pattern: np.ndarray,
) -> tuple:
    """The sum of `-(shape * weights + events) * log(1 + expected / shape)` over units.

    `events` are already weighted, so there are no pointwise values: zeros stand in for them.
    """
    (units, slots), shape, rates = exposure.shape, shapes[0], _exp(predictor)
    logs, shares = np.zeros(units + WIDTH), np.empty(units + WIDTH)
    for unit in range(units):
        for slot in range(slots):
            logs[unit] += exposure[unit, slot] * rates[pattern[unit * slots + slot]]
    for at in range(0, units, WIDTH):
        log, share = simd.log1p(load(logs, at) * (1 / shape))
        store(logs, at, log)
        store(shares, at, share)
    total, on_shape, on_predictor = 0.0, 0.0, np.zeros(len(predictor))
    for unit in range(units):
        power, expected = shape * weights[unit] + events[unit], 0.0
        total -= power * logs[unit]
        on_shape += power * shares[unit] - shape * weights[unit] * logs[unit]
        for slot in range(slots):
            expected += exposure[unit, slot] * rates[pattern[unit * slots + slot]]
        pull = power / (shape + expected)
        for slot in range(slots):
            on_predictor[pattern[unit * slots + slot]] -= pull * exposure[unit, slot]
    for at in range(len(predictor)):
        on_predictor[at] *= rates[at]
    return np.array(total), np.zeros(units), on_predictor, np.full(1, on_shape / shape)


@helper
def _peak(
    start: float, shape: float, events: float, scaled: np.ndarray, powers: np.ndarray, cells: int
) -> tuple[float, float]:
    """The mode of a unit's log multiplier, and the curvature there."""
    mode = start
    for _ in range(_MOST_STEPS):
        multiplier = math.exp(mode)
        slope, curvature = events + shape * (1 - multiplier), shape * multiplier
        for cell in range(cells):
            rest = 1 / (1 + scaled[cell] * multiplier)
            pull = powers[cell] * scaled[cell] * multiplier * rest
            slope -= pull
            curvature += pull * rest
        step = slope / curvature
        if step * step * (curvature + 4) < 0.01:
            return mode + step, curvature
        # The curvature changes by at most a factor e per unit, so this step never overshoots.
        mode += math.copysign(math.log1p(abs(step)), step)
    return np.nan, np.nan


@compiled(VECTOR, VECTOR, VECTOR, MATRIX, MATRIX, INDICES)
def drifting(
    weights: np.ndarray,
    predictor: np.ndarray,
    shapes: np.ndarray,
    counts: np.ndarray,
    exposure: np.ndarray,
    pattern: np.ndarray,
) -> tuple:
    """The log of E[u**events * prod((1 + expected * u / drift)**-(drift + count))], for each unit.

    `shapes` holds the shape of the multiplier `u`, then the drift's. After the gradients come the
    posterior mean and variance of `u`, and the mode and curvature of its logarithm.

    The integrand is log-concave in `log(u)`. An even grid grows from the mode until both ends are
    negligible; where it cannot, the result is NaN.
    """
    (units, slots), shape, drift, rates = exposure.shape, shapes[0], shapes[1], _exp(predictor)
    values, means, variances = np.full(units, np.nan), np.empty(units), np.empty(units)
    modes, curvatures = np.empty(units), np.empty(units)
    on_predictor, on_shapes, total = np.zeros(len(predictor)), np.zeros(2), 0.0
    scaled, powers, places = np.empty(slots), np.empty(slots), np.empty(slots, np.int64)
    shares, pulls, heights = np.empty(slots * WIDTH), np.empty(slots * WIDTH), np.empty(WIDTH)
    error, error_slope = _stirling_error(shape if shape > 0 else np.nan)
    constant = 0.5 * math.log(shape) - _HALF_LOG_TWO_PI - error
    for unit in range(units):
        cells, events, expected = 0, 0.0, 0.0
        for slot in range(slots):
            if exposure[unit, slot] > 0:
                places[cells] = pattern[unit * slots + slot]
                own = exposure[unit, slot] * rates[places[cells]]
                scaled[cells], powers[cells] = own / drift, drift + counts[unit, slot]
                store(pulls, cells * WIDTH, simd.full(0.0))
                cells, events, expected = cells + 1, events + counts[unit, slot], expected + own
        start = math.log((shape + events) / (shape + expected))
        mode, curvature = _peak(start, shape, events, scaled, powers, cells)
        # A log-gamma density is the sharpest that this curvature allows. Its error is 1e-7 here.
        step, centre = 2 * math.pi / math.sqrt(36 * curvature + 180), math.exp(mode)
        mass = first = second = on_shape = on_drift = simd.full(0.0)
        block, peak, is_whole = 0, 0.0, False
        for _ in range(_MOST_BLOCKS if step > 0 else 0):
            log_u = mode + (simd.positions() + (WIDTH * block - 2)) * step
            u, square = simd.exp(log_u), log_u * log_u
            series = 1 / 2 + log_u * (1 / 6 + log_u * (1 / 24 + log_u * (1 / 120 + log_u / 720)))
            bend = simd.where_above(square, 1e-4, u - 1.0 - log_u, square * series)
            height, by_drift = events * log_u - shape * bend, simd.full(0.0)
            for cell in range(cells):
                log, share = simd.log1p(scaled[cell] * u)
                height -= powers[cell] * log
                by_drift += powers[cell] * share - drift * log
                store(shares, cell * WIDTH, share)
            store(heights, 0, height)
            if block == 0:
                peak = heights[2]
            density = simd.exp(height - peak)
            mass += density
            first += density * (u - centre)
            second += density * (u - centre) * (u - centre)
            on_shape -= density * bend
            on_drift += density * by_drift
            for at in range(0, cells * WIDTH, WIDTH):
                store(pulls, at, load(pulls, at) + density * load(shares, at))
            # By concavity, the next node lies below the line through the last two.
            if block >= 0:
                # The variance weights this tail by u**2.
                depth = max(_NEGLIGIBLE, 12 + 2 * step * (WIDTH * block + WIDTH - 2))
                goes_right = 2 * heights[WIDTH - 1] - heights[WIDTH - 2] > peak - depth
                block = block + 1 if goes_right else -1
            elif 2 * heights[0] - heights[1] > peak - _NEGLIGIBLE:
                block -= 1
            else:
                is_whole = True
                break
        area = simd.total(mass) if is_whole else np.nan
        values[unit] = constant + peak + math.log(area * step)
        shift, weight = simd.total(first) / area, weights[unit] / area
        means[unit], variances[unit] = centre + shift, simd.total(second) / area - shift**2
        modes[unit], curvatures[unit] = mode, curvature
        total += weights[unit] * values[unit]
        on_shapes[0] += weight * simd.total(on_shape) + weights[unit] * (0.5 / shape - error_slope)
        on_shapes[1] += weight * simd.total(on_drift) / drift
        for cell in range(cells):
            pull = powers[cell] * simd.total(load(pulls, cell * WIDTH))
            on_predictor[places[cell]] -= weight * pull
    return np.array(total), values, on_predictor, on_shapes, means, variances, modes, curvatures
