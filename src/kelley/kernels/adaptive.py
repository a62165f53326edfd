"""The fused kernel: a normal times a tilt, item curves and an outcome, integrated per person.

The grid follows the parameters at every call, so it cannot go stale. A scan of every eighth node
finds the blocks of eight that hold a person's mass, and only those are evaluated. Eight people
share a vector, each with their own nodes. Where the error bound cannot be met the result is NaN,
never an inaccurate number.
"""

import math

import numpy as np

from kelley.kernels import item_lookup, simd
from kelley.kernels.compiled import INDICES, VECTOR, compiled, helper, inlined
from kelley.kernels.curves import TEST_TYPES
from kelley.kernels.item_lookup import TILE, Grid, Windows
from kelley.kernels.outcomes import (
    COUNTS,
    NO_OUTCOME,
    effective_rate,
    outcome_bounds,
    outcome_range,
    outcome_terms,
    read_outcome,
)
from kelley.kernels.packing import Packed
from kelley.kernels.simd import WIDTH, Floats, load, read, store, where_above
from kelley.kernels.spacing import curvature_bounds, spacing
from kelley.kernels.tilt import read_tilt, tilt_bounds, tilt_terms

# Mass this far below the peak, in logs, is left out.
_NEGLIGIBLE = 20.0
# The most that the log integrand can rise above the line between two scanned nodes.
_MOST_RISE = 10.5
_SCAN_LEVELS = 3
_SPARE_LEVELS = 8
_MOST_SCANS = 128
_BATCH = 3072
# The rows of a batch's plan. `_LEVEL` is NaN for a person who cannot be integrated.
_CENTRE, _REACH, _RATE, _LEVEL, _FIRST, _SPAN, _PEAK = range(7)
# The rows of the results.
_LOGP, _ON_MEAN, _ON_VARIANCE, _ON_OFFSET, _ON_SLOPE, _ON_SHAPE = range(6)
_ON_TILT, _QUANTILE = 6, 10  # The tilt has four rows.


@compiled(*(VECTOR,) * 10, *TEST_TYPES, *(INDICES,) * 4, VECTOR, INDICES, VECTOR)
def integrate(
    weights: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    offsets: np.ndarray,
    outcome_slopes: np.ndarray,
    shapes: np.ndarray,
    tilt_offsets: np.ndarray,
    tilt_slopes: np.ndarray,
    skews: np.ndarray,
    tails: np.ndarray,
    slopes: np.ndarray,
    steps: np.ndarray,
    guessing: np.ndarray,
    first_step: np.ndarray,
    is_partial: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    first_entry: np.ndarray,
    entries: np.ndarray,
    outcomes: np.ndarray,
    options: np.ndarray,
    probabilities: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The weighted total, each person's log integral, twelve gradients, and quantiles.

    `options` holds the outcome's family and whether item gradients are wanted. A blank outcome
    is NaN. `probabilities` is empty, or asks for one posterior quantile for each person.
    """
    people, family = len(means), options[0]
    test = (slopes, steps, guessing, first_step, is_partial)
    gradients = (np.zeros(len(slopes)), np.zeros(len(steps)), np.zeros(len(slopes)))
    results = np.empty((_QUANTILE + 1, people + WIDTH))
    curvatures, steepest = curvature_bounds(test, left, right, first_entry, entries)
    size = WIDTH * (people // (WIDTH * (people // _BATCH + 1)) + 1)
    for start in range(0, people, size):
        own = slice(start, start + size)
        outcome = (outcomes[own], offsets[own], outcome_slopes[own], shapes[own])
        tilt = (tilt_offsets[own], tilt_slopes[own], skews[own], tails[own])
        batch = (means[own], variances[own], outcome, tilt)
        plan, origin, base = _plan(batch, family, curvatures[own], steepest, len(probabilities) > 0)
        packed = Packed(left, right, first_entry[start : start + size + 1], entries)
        grid = Grid(origin, base, test, packed)
        # For each group of eight, the blocks that it covers; none once it is done.
        blocks = np.ones(plan.shape[1] // WIDTH, np.int64)
        windows = Windows(np.empty(plan.shape[1]), np.empty(plan.shape[1]), np.empty(plan.shape[1]))
        is_done = False
        while not is_done:
            _scan(batch, family, grid, plan, blocks, windows)
            tiles = _look_up(grid, plan, blocks, windows, np.int64(0))
            wanted = (weights[own], probabilities[own], results, start)
            is_done = _sum(batch, family, grid, plan, blocks, windows, tiles, wanted)
            if options[1]:
                item_lookup.add_gradients(gradients, grid, windows, tiles)

    total, logp = 0.0, results[_LOGP, :people]
    for person in range(people):
        total += weights[person] * logp[person]
    on_slopes, on_steps, on_guessing = gradients
    return (
        np.array(total),
        logp,
        results[_ON_MEAN, :people],
        results[_ON_VARIANCE, :people],
        results[_ON_OFFSET, :people],
        results[_ON_SLOPE, :people],
        results[_ON_SHAPE, :people],
        results[_ON_TILT, : len(tilt_offsets)],
        results[_ON_TILT + 1, : len(tilt_offsets)],
        results[_ON_TILT + 2, : len(tilt_offsets)],
        results[_ON_TILT + 3, : len(tilt_offsets)],
        on_slopes,
        on_steps,
        on_guessing,
        results[_QUANTILE, : len(probabilities)],
    )


@inlined
def _get(matrix: np.ndarray, row: int, start: int) -> Floats:
    return load(matrix, row * matrix.shape[1] + start)


@inlined
def _set(matrix: np.ndarray, row: int, start: int, value: Floats) -> None:
    store(matrix, row * matrix.shape[1] + start, value)


@inlined
def _step(grid: Grid, level: Floats) -> Floats:
    """The distance between nodes, NaN where `level` is."""
    return simd.times_power_of_two(simd.full(1.0), level) * (0.0 * level + grid.base)


@helper
def _plan(
    batch: tuple, family: int, curvatures: np.ndarray, steepest: float, wants_quantiles: bool
) -> tuple[np.ndarray, float, float]:
    """Each person's spacing and likely range; and the grid's origin and base."""
    means, variances, outcomes, tilts = batch
    plan = np.empty((7, len(means) + -len(means) % WIDTH))
    lowest = finest = simd.full(math.inf)
    for start in range(0, len(means), WIDTH):
        mean, variance = read(means, start), read(variances, start)
        outcome = read_outcome(family, outcomes, start)
        centre, reach, rate = outcome_range(family, mean, variance, outcome)
        curvature, slope = outcome_bounds(family, outcome, rate)
        added, branch = tilt_bounds(read_tilt(tilts, start))
        curvature += read(curvatures, start)
        wanted = spacing(1.0 / variance + added, curvature, simd.maximum(steepest, slope), branch)
        wanted = where_above(simd.minimum(variance, wanted), 0.0, wanted, math.nan)
        finest = simd.minimum(wanted, finest)
        # A grid that starts just below everyone needs the fewest scans.
        lowest = simd.minimum(centre - 1.4 * reach, lowest)
        for row, value in enumerate((centre, reach, rate, wanted)):
            _set(plan, row, start, value)
    # Room to go finer: for quantiles, and where items move a count's rate far up.
    base = simd.smallest(finest) / 2**_SPARE_LEVELS
    coarsest = simd.full(1.0)
    for start in range(0, len(means), WIDTH):
        ratio = _get(plan, _LEVEL, start) / base
        level = simd.minimum(50.0, simd.binary_exponent(ratio)) - int(wants_quantiles)
        level = where_above(len(means) - start, simd.positions(), level, math.nan)
        _set(plan, _LEVEL, start, where_above(ratio, 0.0, level, math.nan))
        coarsest = simd.maximum(simd.minimum(_SPARE_LEVELS + 4, level), coarsest)
    # Nodes are whole multiples of their spacing, wherever the other people lie.
    unit = base * 2 ** simd.largest(coarsest)
    return plan, unit * simd.smallest(simd.floor(lowest / unit)), base


@helper
def _look_up(
    grid: Grid, plan: np.ndarray, blocks: np.ndarray, windows: Windows, coarser: int
) -> np.ndarray:
    """The items' tiles for each group in turn, from everyone's `_FIRST` block."""
    place = 0
    for group in range(len(blocks)):
        start = WIDTH * group
        level, first = _get(plan, _LEVEL, start) + coarser, _get(plan, _FIRST, start)
        span = blocks[group] * simd.full(1.0)
        if not coarser:
            span = simd.minimum(_get(plan, _SPAN, start), span)
        item_lookup.set_windows(windows, start, level, first, span, place)
        place += TILE * blocks[group]
    return item_lookup.look_up(grid, windows, place)


@helper
def _scan(
    batch: tuple, family: int, grid: Grid, plan: np.ndarray, blocks: np.ndarray, windows: Windows
) -> None:
    """Find the peak and the blocks with mass, for the groups that are not done."""
    means, variances, outcomes, tilts = batch
    scans, is_open = np.zeros(len(blocks), np.int64), True
    for group in range(len(blocks)):
        if blocks[group]:
            start = WIDTH * group
            level, reach = _get(plan, _LEVEL, start), _get(plan, _REACH, start)
            centre, per_scan = _get(plan, _CENTRE, start), 1 / (TILE * _step(grid, level))
            low = simd.floor((centre - reach - grid.origin) * per_scan)
            count = simd.floor((centre + reach - grid.origin) * per_scan) - low + 1
            count = where_above(
                item_lookup.FARTHEST_BLOCK / TILE, simd.absolute(low), count, math.nan
            )
            _set(plan, _LEVEL, start, where_above(_MOST_SCANS, count, level, math.nan))
            _set(plan, _FIRST, start, low)
            scans[group] = simd.largest(where_above(_MOST_SCANS, count, count, 1.0))
    while is_open:
        tiles = _look_up(grid, plan, scans, windows, np.int64(_SCAN_LEVELS))
        place, is_open = 0, False
        for group in range(len(blocks)):
            start, count = WIDTH * group, scans[group]
            if count == 0:
                continue
            level, first = _get(plan, _LEVEL, start), _get(plan, _FIRST, start)
            mean, bend = read(means, start), -0.5 / read(variances, start)
            outcome, tilt = read_outcome(family, outcomes, start), read_tilt(tilts, start)
            step, nodes, peak = WIDTH * _step(grid, level), WIDTH * count, simd.full(-math.inf)
            for node in range(nodes):
                theta = grid.origin + (WIDTH * first + node) * step
                height = load(tiles, place + WIDTH * node) + (theta - mean) * (theta - mean) * bend
                if family != NO_OUTCOME:
                    height += outcome_terms(family, outcome, theta)[0]
                if len(tilts[0]):
                    height += tilt_terms(tilt, theta)[0]
                store(tiles, place + WIDTH * node, height)
                peak = simd.maximum(height, peak)
            lowest, highest, floor = simd.full(math.inf), simd.full(-math.inf), peak - _NEGLIGIBLE
            for node in range(nodes - 1):
                low, high = (
                    load(tiles, place + WIDTH * node),
                    load(tiles, place + WIDTH * node + WIDTH),
                )
                slack = simd.maximum(4 * _MOST_RISE - simd.absolute(high - low), 0.0)
                top = simd.maximum(low, high) + slack * slack * (1 / (16 * _MOST_RISE))
                highest = where_above(top, floor, node, highest)
                lowest = simd.minimum(lowest, where_above(top, floor, node, lowest))
            below = where_above(load(tiles, place), floor, (count + 1) // 2, 0.0)
            place += WIDTH * nodes
            above = where_above(load(tiles, place - WIDTH), floor, (count + 1) // 2, 0.0)
            more = int(simd.largest(below + above))
            if more and count + more <= _MOST_SCANS:
                _set(plan, _FIRST, start, first - below)
                scans[group], is_open = count + more, True
                continue
            span = where_above(below + above, 0.0, math.nan, highest - lowest + 1)
            _set(plan, _LEVEL, start, where_above(span, 0.0, level, math.nan))
            _set(plan, _FIRST, start, WIDTH * first + lowest)
            _set(plan, _SPAN, start, span)
            _set(plan, _PEAK, start, peak)
            scans[group], blocks[group] = 0, simd.largest(where_above(span, 0.0, span, 1.0))


@helper
def _sum(
    batch: tuple,
    family: int,
    grid: Grid,
    plan: np.ndarray,
    blocks: np.ndarray,
    windows: Windows,
    tiles: np.ndarray,
    wanted: tuple,
) -> bool:
    """Write the results. Leave posterior weights in `tiles`, and `windows` on those that count.

    False if some group must go round again, with finer nodes.
    """
    means, variances, outcomes, tilts = batch
    weights, probabilities, results, first_person = wanted
    end, is_done, zero, is_count = 0, True, simd.full(0.0), family in COUNTS
    for group in range(len(blocks)):
        start, nodes = WIDTH * group, WIDTH * blocks[group]
        if nodes == 0:
            continue
        place, end = end, end + WIDTH * nodes
        level, first = _get(plan, _LEVEL, start), _get(plan, _FIRST, start)
        mean, precision = read(means, start), 1 / read(variances, start)
        outcome, tilt = read_outcome(family, outcomes, start), read_tilt(tilts, start)
        step, peak = _step(grid, level), _get(plan, _PEAK, start)
        zeroth, begin, stop = grid.origin + WIDTH * first * step - mean, nodes, 0
        for node in range(nodes):
            distance = zeroth + node * step
            height = load(tiles, place + WIDTH * node) - peak
            height += distance * distance * (-0.5 * precision)
            if len(tilts[0]):
                height += tilt_terms(tilt, mean + distance)[0]
            bound = height
            if family != NO_OUTCOME and not is_count:
                bound += outcome_terms(family, outcome, mean + distance)[0]
            store(tiles, place + WIDTH * node, height)
            if is_count or simd.any_above(bound, -_NEGLIGIBLE):
                begin, stop = min(begin, node), node + 1
        for node in range(nodes):
            if not begin <= node < stop:
                store(tiles, place + WIDTH * node, zero)
        mass = first_moment = second_moment = residuals = moved_residuals = on_shapes = zero
        on_x = moved_on_x = on_skew = on_tails = zero
        for node in range(begin, stop):
            distance = zeroth + node * step
            theta, height = mean + distance, load(tiles, place + WIDTH * node)
            if family == NO_OUTCOME:
                weight = simd.exp(height)
            else:
                extra, factor, residual, on_shape = outcome_terms(family, outcome, theta)
                weight = simd.exp(height + extra) * factor
                residuals += weight * residual
                moved_residuals += weight * residual * theta
                on_shapes += weight * on_shape
            if len(tilts[0]):
                _, along, skew, tails = tilt_terms(tilt, theta)
                on_x, moved_on_x = on_x + weight * along, moved_on_x + weight * along * theta
                on_skew, on_tails = on_skew + weight * skew, on_tails + weight * tails
            store(tiles, place + WIDTH * node, weight)
            mass += weight
            first_moment += weight * distance
            second_moment += weight * distance * distance

        if is_count:
            rate = _get(plan, _RATE, start)
            finer = where_above(effective_rate(family, outcome, residuals / mass), rate, 1.0, 0.0)
            if simd.largest(finer) > 0:
                _set(plan, _LEVEL, start, where_above(level, finer - 1, level - finer, math.nan))
                _set(plan, _RATE, start, rate * (1 + 3 * finer))
                item_lookup.set_windows(windows, start, level, first, 0, place)
                is_done = False
                continue
        weight, at, area = read(weights, start), first_person + start, mass * step
        share, squared = weight / mass, area * area * precision * (0.5 / math.pi)
        logp = where_above(squared, 0.0, peak + 0.5 * simd.log(squared), math.nan)
        _set(results, _LOGP, at, logp)
        _set(results, _ON_MEAN, at, share * first_moment * precision)
        spread = share * second_moment * precision
        _set(results, _ON_VARIANCE, at, (spread - weight) * 0.5 * precision)
        _set(results, _ON_OFFSET, at, share * residuals)
        _set(results, _ON_SLOPE, at, share * moved_residuals)
        _set(results, _ON_SHAPE, at, share * on_shapes)
        if len(tilts[0]):
            for row, value in enumerate((on_x, moved_on_x, on_skew, on_tails), _ON_TILT):
                _set(results, row, at, share * value)
        if len(probabilities):
            passed = begin + _quantile(
                tiles, place + WIDTH * begin, stop - begin, read(probabilities, start)
            )
            _set(results, _QUANTILE, at, grid.origin + (WIDTH * first + passed) * step)

        lowest, highest = simd.full(math.inf), simd.full(-math.inf)
        for block in range(blocks[group]):
            held = zero
            for cell in range(place + TILE * block, place + TILE * (block + 1), WIDTH):
                held += load(tiles, cell)
                store(tiles, cell, load(tiles, cell) * share)
            highest = where_above(held, 1e-9 * mass, block, highest)
            lowest = simd.minimum(lowest, where_above(held, 1e-9 * mass, block, lowest))
        span = highest - lowest + 1
        item_lookup.set_windows(windows, start, level, first + lowest, span, place + TILE * lowest)
        blocks[group] = 0
    return is_done


@inlined
def _quantile(density: np.ndarray, place: int, nodes: int, probability: Floats) -> Floats:
    """In units of nodes, with the density's logarithm linear between them."""
    wanted = simd.full(0.0)
    for cell in range(place, place + WIDTH * (nodes - 1), WIDTH):
        wanted += probability * _area(load(density, cell), load(density, cell + WIDTH))
    passed = rest = low = high = simd.full(math.nan)
    for node in range(nodes - 1):
        own, following = (
            load(density, place + WIDTH * node),
            load(density, place + WIDTH * (node + 1)),
        )
        passed, rest = (
            where_above(0.0, wanted, passed, node),
            where_above(0.0, wanted, rest, wanted),
        )
        low, high = where_above(0.0, wanted, low, own), where_above(0.0, wanted, high, following)
        wanted -= _area(own, following)
    share, ratio = simd.minimum(1.0, rest / _area(low, high)), high / low
    growth = simd.log(ratio)
    within = simd.log(1 - share + share * ratio) / growth
    return passed + where_above(simd.absolute(growth), 1e-6, within, share)


@inlined
def _area(low: Floats, high: Floats) -> Floats:
    # Simpson's rule on an exponential, whose midpoint is the geometric mean.
    return low + high + 4 * simd.sqrt(low * high)
