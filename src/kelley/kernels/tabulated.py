"""The kernel for fixed items: each person's item likelihood is tabulated once.

Eight people share a vector, and the normal density follows from node to node by two products.
Anyone for whom the table is too coarse or too short is passed to the adaptive kernel.
"""

import math
from typing import NamedTuple

import numpy as np

from kelley.kernels import simd
from kelley.kernels.adaptive import integrate
from kelley.kernels.compiled import INDICES, MATRIX, SINGLES, VECTOR, compiled, helper
from kelley.kernels.curves import TEST_TYPES, Test, log_probabilities
from kelley.kernels.outcomes import NO_OUTCOME, outcome_bounds, outcome_terms, read_outcome
from kelley.kernels.packing import Packed, chosen_cells
from kelley.kernels.simd import WIDTH, load, read, store
from kelley.kernels.spacing import curvature_bounds, spacing
from kelley.kernels.tilt import read_tilt, tilt_bounds, tilt_terms

_NEGLIGIBLE = 27.0
_REACH = math.sqrt(2 * _NEGLIGIBLE)
_MOST_LOST = 1e-7
_FLOOR = 1e-35
_MOST_NODES = 2048
_TILTED_STEP = 0.22
_PREFETCH_DISTANCE = 1024
_CHUNK = 4096
_adaptive = integrate.linked


class Table(NamedTuple):
    grid: np.ndarray
    """The first node, the spacing, and the items' largest curvature and slope."""
    windows: np.ndarray
    """For each block of eight people: its first node, its end, and its place in `values`."""
    values: np.ndarray
    """Likelihoods over each person's largest. Single precision adds an error of 6e-8 at most, and
    halves what a large sample must fetch from memory."""
    people: np.ndarray
    """Rows: the log of that largest, and the most that is reached below and above the window."""


def tabulate(responses: np.ndarray, test: Test, packed: Packed, is_tilted: bool) -> Table:
    """Tabulate a person-by-item array. Neighbours with similar scores keep the windows short."""
    slopes, steps, _, first_step, _ = test
    [grid] = _plan_grid(*test, *packed)
    unit = 1 / np.exp(np.log(slopes).mean())
    if is_tilted:
        grid[1] = min(grid[1], _TILTED_STEP * unit)
    low, high = np.quantile(steps, [0.05, 0.95]) + 9 * unit * np.array([-1, 1])
    count = int(min(np.ceil((high - low) / grid[1]), _MOST_NODES))
    grid[0] = (low + high - count * grid[1]) / 2
    [by_cell] = log_probabilities(grid[0] + grid[1] * np.arange(count), *test)
    by_cell = np.ascontiguousarray(by_cell.T)

    windows, values, people = [], [], []
    for start in range(0, len(responses), _CHUNK):
        chunk = responses[start : start + _CHUNK]
        chunk = np.pad(chunk, ((0, -len(chunk) % WIDTH), (0, 0)), mode="edge")
        heights = chosen_cells(chunk, first_step) @ by_cell
        peaks = heights.max(axis=1)
        blocks = (heights - peaks[:, None]).reshape(-1, WIDTH, count).transpose(0, 2, 1)
        matters = blocks.max(axis=2) > -_NEGLIGIBLE
        first = np.maximum(matters.argmax(axis=1) - 1, 0)
        end = np.minimum(count - matters[:, ::-1].argmax(axis=1) + 1, count)
        inside = (np.arange(count) >= first[:, None]) & (np.arange(count) < end[:, None])
        edges = [blocks[np.arange(len(blocks)), at].ravel() for at in (first, end - 1)]
        windows.append([first, end])
        values.append(np.maximum(np.exp(blocks[inside]), _FLOOR).astype(np.float32).ravel())
        people.append([peaks, *np.exp(np.maximum(edges, -_NEGLIGIBLE))])
    first, end = np.concatenate(windows, axis=1)
    places = WIDTH * (np.cumsum(end - first) - (end - first))
    return Table(
        grid,
        np.column_stack([first, end, places]).ravel(),
        np.concatenate(values),
        np.concatenate(people, axis=1),
    )


@compiled(*TEST_TYPES, *(INDICES,) * 4)
def _plan_grid(
    slopes: np.ndarray,
    steps: np.ndarray,
    guessing: np.ndarray,
    first_step: np.ndarray,
    is_partial: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    first_entry: np.ndarray,
    entries: np.ndarray,
) -> tuple[np.ndarray]:
    test = (slopes, steps, guessing, first_step, is_partial)
    curvatures, steepest = curvature_bounds(test, left, right, first_entry, entries)
    grid = np.zeros(4)
    for curvature in curvatures:
        grid[2] = max(grid[2], curvature)
    # Allow for a prior, and an outcome, as precise as a dozen of the steepest items.
    grid[1] = simd.smallest(spacing(3 * steepest**2, grid[2], steepest, math.inf))
    grid[3] = steepest
    return (grid,)


@compiled(
    *(VECTOR,) * 10,
    *TEST_TYPES,
    *(INDICES,) * 4,
    VECTOR,
    INDICES,
    *(VECTOR, INDICES, SINGLES, MATRIX),
    calls=[integrate],
)
def integrate_tabulated(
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
    grid: np.ndarray,
    windows: np.ndarray,
    values: np.ndarray,
    edges: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """As `integrate`, without item gradients or quantiles, for any outcome but a count."""
    people, padded = len(means), edges.shape[1]
    origin, step, family = grid[0], grid[1], options[0]
    tilts, tilted = (tilt_offsets, tilt_slopes, skews, tails), len(skews)
    inputs = (weights, means, variances, offsets, outcome_slopes, shapes) + tilts + (outcomes,)  # noqa: RUF005
    results = np.empty((10, padded))
    zero = totals = simd.full(0.0)
    for start in range(0, people, WIDTH):
        block = 3 * (start // WIDTH)
        mean, variance = read(means, start), read(variances, start)
        outcome = read_outcome(family, (outcomes, offsets, outcome_slopes, shapes), start)
        curvature, slope = outcome_bounds(family, outcome, zero)
        tilt, precision = read_tilt(tilts, start), 1.0 / variance
        added, branch = tilt_bounds(tilt)
        wanted = spacing(
            precision + added, grid[2] + curvature, simd.maximum(grid[3], slope), branch
        )
        # A tilt's tails can reach any distance, so only the table's window limits it.
        reach = math.inf if tilted else _REACH * math.sqrt(simd.largest(variance))
        stored_first, stored_end = windows[block], windows[block + 1]
        lowest = (simd.smallest(mean) - reach - origin) / step
        highest = (simd.largest(mean) + reach - origin) / step + 2
        first = int(min(lowest, stored_end)) if lowest > stored_first else stored_first
        end = int(max(highest, first)) if highest < stored_end else stored_end

        distance = origin + first * step - mean
        exponent = distance * distance * precision * -0.5
        normal = edge = simd.exp(exponent)
        if tilted:
            edge = simd.exp(exponent + tilt_terms(tilt, mean + distance)[0])
        lost = simd.where_above(distance, 0.0, simd.maximum(edge, 1.0), edge)
        if first == stored_first:
            lost *= load(edges, padded + start)
        ratio = simd.exp((distance + step / 2) * precision * -step)
        decay = simd.exp(precision * -(step**2))
        mass = first_moment = second_moment = residuals = moved_residuals = on_shapes = zero
        on_x = moved_on_x = on_skew = on_tails = zero
        place = windows[block + 2] - WIDTH * stored_first
        for node in range(first, end):
            simd.prefetch(values, place + WIDTH * node + _PREFETCH_DISTANCE)
            weight, theta = simd.load_singles(values, place + WIDTH * node), origin + node * step
            if tilted or family != NO_OUTCOME:
                log, along, skew, tail = (
                    tilt_terms(tilt, theta) if tilted else (zero, zero, zero, zero)
                )
                height, residual, on_shape = log - 0.5 * precision * distance * distance, zero, zero
                if family != NO_OUTCOME:
                    extra, factor, residual, on_shape = outcome_terms(family, outcome, theta)
                    height, weight = height + extra, weight * factor
                weight *= simd.exp(height)
                if family != NO_OUTCOME:
                    residuals += weight * residual
                    moved_residuals += weight * residual * theta
                    on_shapes += weight * on_shape
                if tilted:
                    on_x, moved_on_x = on_x + weight * along, moved_on_x + weight * along * theta
                    on_skew, on_tails = on_skew + weight * skew, on_tails + weight * tail
            else:
                weight, normal, ratio = weight * normal, normal * ratio, ratio * decay
            mass += weight
            first_moment += weight * distance
            second_moment += weight * distance * distance
            distance += step
        distance -= step
        edge = simd.exp(
            tilt_terms(tilt, mean + distance)[0] - 0.5 * precision * distance * distance
        )
        edge = simd.where_above(distance, 0.0, edge, simd.maximum(edge, 1.0))
        lost += edge * load(edges, 2 * padded + start) if end == stored_end else edge
        if not tilted:
            # A density that starts below the range of a float would stay wrong all the way along.
            lost = simd.where_above(exponent, -400.0, lost, math.inf)
        lost = simd.where_above(wanted, step, lost, math.inf)

        squared = mass * mass * precision * (step**2 / (2 * math.pi))
        logp = load(edges, start) + 0.5 * simd.log(squared)
        logp = simd.where_above(squared * _MOST_LOST**2, lost * lost + _FLOOR**2, logp, math.nan)
        weight = read(weights, start)
        share = weight / mass
        totals += simd.where_above(simd.positions(), people - start - 0.5, 0.0, weight * logp)
        store(results, start, logp)
        store(results, padded + start, share * first_moment * precision)
        spread = share * second_moment * precision
        store(results, 2 * padded + start, (spread - weight) * precision * 0.5)
        store(results, 3 * padded + start, share * residuals)
        store(results, 4 * padded + start, share * moved_residuals)
        store(results, 5 * padded + start, share * on_shapes)
        if tilted:
            for row, value in enumerate((on_x, moved_on_x, on_skew, on_tails), 6):
                store(results, row * padded + start, share * value)

    total = simd.total(totals)
    if math.isnan(total):
        test = (slopes, steps, guessing, first_step, is_partial)
        packed = (left, right, first_entry, entries)
        total = _redo(results, inputs, test, packed, options)
    return (
        np.array(total),
        results[0, :people],
        results[1, :people],
        results[2, :people],
        results[3, :people],
        results[4, :people],
        results[5, :people],
        results[6, :tilted],
        results[7, :tilted],
        results[8, :tilted],
        results[9, :tilted],
    )


@helper
def _redo(
    results: np.ndarray,
    inputs: tuple,
    test: Test,
    packed: tuple,
    options: np.ndarray,
) -> float:
    """Integrate adaptively where the table would not do. Returns the new total."""
    left, right, first_entry, entries = packed
    people = len(first_entry) - 1
    chosen, count = np.empty(people, np.int64), 0
    for person in range(people):
        if math.isnan(results[0, person]):
            chosen[count], count = person, count + 1
    own, own_first = np.empty((11, count)), np.zeros(count + 1, np.int64)
    own_entries, used = np.empty(len(entries), np.int64), 0
    for at in range(count):
        for which in range(11):
            if len(inputs[which]):
                own[which, at] = inputs[which][chosen[at]]
        for entry in range(first_entry[chosen[at]], first_entry[chosen[at] + 1]):
            own_entries[used], used = entries[entry], used + 1
        own_first[at + 1] = used
    tilted = min(count, len(inputs[6]))
    head = (own[0], own[1], own[2], own[3], own[4], own[5])
    tilt = (own[6, :tilted], own[7, :tilted], own[8, :tilted], own[9, :tilted])
    tail = (left, right, own_first, own_entries, own[10], options, np.empty(0))
    redone = _adaptive(head + tilt + test + tail)[1:11]
    for which in range(10):
        for at in range(len(redone[which])):
            results[which, chosen[at]] = redone[which][at]
    total = 0.0
    for person in range(people):
        total += inputs[0][person] * results[0, person]
    return total
