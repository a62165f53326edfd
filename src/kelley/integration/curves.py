"""Item curves in Numba, with their gradients.

A test is `(slopes, steps, guessing, first_step, is_partial)`. Item `j` owns
`steps[first_step[j]:first_step[j + 1]]` and one cell for each category, starting at
`first_step[j] + j`. It is a partial credit item if `is_partial[j]`, and otherwise cumulative:
graded, or binary with optional guessing. A slab holds eight nodes for each cell.
"""

import math

import numpy as np

from kelley.integration import lanes
from kelley.integration.compiled import INDICES, VECTOR, compiled, helper
from kelley.integration.lanes import WIDTH, Lanes, load, store

Test = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
TEST_TYPES = (VECTOR, VECTOR, VECTOR, INDICES, INDICES)


@helper
def fill_cells(slab: np.ndarray, start: int, theta: Lanes, test: Test) -> None:
    """Write the log-probability of every category at eight values of the latent."""
    slopes, steps, guessing, first_step, is_partial = test
    for item in range(len(slopes)):
        slope, first, count = (
            slopes[item],
            first_step[item],
            first_step[item + 1] - first_step[item],
        )
        at = start + WIDTH * (first + item)
        running = lanes.full(0.0)
        if is_partial[item]:
            peak = running
            store(slab, at, running)
            for step in range(count):
                running += slope * (theta - steps[first + step])
                peak = lanes.maximum(peak, running)
                store(slab, at + WIDTH * (step + 1), running)
            mass = lanes.full(0.0)
            for cell in range(at, at + WIDTH * (count + 1), WIDTH):
                mass += lanes.exp(load(slab, cell) - peak)
            peak += lanes.log(mass)
            for cell in range(at, at + WIDTH * (count + 1), WIDTH):
                store(slab, cell, load(slab, cell) - peak)
        elif guessing[item] > 0:
            logit = slope * (theta - steps[first])
            odds = lanes.exp(lanes.minimum(logit, 0.0 - logit))
            share = 1.0 / (1.0 + odds)
            right = lanes.where_above(
                logit, 0.0, 1.0 + guessing[item] * odds, odds + guessing[item]
            )
            store(slab, at, lanes.log((1.0 - guessing[item]) * share) - lanes.maximum(logit, 0.0))
            store(slab, at + WIDTH, lanes.log(right * share))
        else:
            # A difference of logistics factors into two logistics and a constant.
            for step in range(count):
                logit = slope * (theta - steps[first + step])
                above = lanes.log_logistic(logit)
                if step > 0:
                    gap = slope * (steps[first + step] - steps[first + step - 1])
                    running += math.log(-math.expm1(-gap))
                store(slab, at + WIDTH * step, running + above - logit)
                running = above
            store(slab, at + WIDTH * count, running)


@helper
def add_item_gradients(
    gradients: tuple[np.ndarray, np.ndarray, np.ndarray],
    masses: np.ndarray,
    theta: Lanes,
    test: Test,
) -> None:
    """Add the gradient of `sum(masses * slab)` over one slab's cells."""
    slopes, steps, guessing, first_step, is_partial = test
    slab = np.empty(WIDTH * (len(slopes) + len(steps)))
    for is_needed in is_partial:
        if is_needed:
            fill_cells(slab, np.int64(0), theta, test)
            break
    on_slopes, on_steps, on_guessing = gradients
    for item in range(len(slopes)):
        slope, first, count = (
            slopes[item],
            first_step[item],
            first_step[item + 1] - first_step[item],
        )
        at = WIDTH * (first + item)
        on_logit = everyone = lanes.full(0.0)
        if is_partial[item]:
            for category in range(count + 1):
                everyone += load(masses, at + WIDTH * category)
        for step in range(count - 1, -1, -1):
            distance = theta - steps[first + step]
            lower, upper = load(masses, at + WIDTH * step), load(masses, at + WIDTH * (step + 1))
            if is_partial[item]:
                on_logit += upper - everyone * lanes.exp(load(slab, at + WIDTH * (step + 1)))
            else:
                passing = lanes.logistic(slope * distance)
                upper *= 1.0 - passing
                if guessing[item] > 0:
                    knowing = (1.0 - guessing[item]) * passing
                    upper = upper / (guessing[item] + knowing)
                    on_guessing[item] += lanes.total(upper - lower * (1 / (1 - guessing[item])))
                    upper *= knowing
                elif step > 0:
                    gap = steps[first + step] - steps[first + step - 1]
                    on_gap = lanes.total(lower) / math.expm1(slope * gap)
                    on_slopes[item] += on_gap * gap
                    on_steps[first + step] += on_gap * slope
                    on_steps[first + step - 1] -= on_gap * slope
                on_logit = upper - lower * passing
            on_slopes[item] += lanes.total(on_logit * distance)
            on_steps[first + step] -= slope * lanes.total(on_logit)


@compiled(VECTOR, *TEST_TYPES)
def log_probabilities(
    theta: np.ndarray,
    slopes: np.ndarray,
    steps: np.ndarray,
    guessing: np.ndarray,
    first_step: np.ndarray,
    is_partial: np.ndarray,
) -> tuple[np.ndarray]:
    """The log-probability of every cell (columns) at each value of the latent (rows)."""
    cells = len(steps) + len(slopes)
    result, slab, nodes = np.empty((len(theta), cells)), np.empty(cells * WIDTH), np.zeros(WIDTH)
    for start in range(0, len(theta), WIDTH):
        count = min(WIDTH, len(theta) - start)
        for lane in range(count):
            nodes[lane] = theta[start + lane]
        fill_cells(
            slab, np.int64(0), load(nodes, 0), (slopes, steps, guessing, first_step, is_partial)
        )
        for lane in range(count):
            for cell in range(cells):
                result[start + lane, cell] = slab[cell * WIDTH + lane]
    return (result,)


@compiled(VECTOR, VECTOR, *TEST_TYPES)
def information(
    theta: np.ndarray,
    shares: np.ndarray,
    slopes: np.ndarray,
    steps: np.ndarray,
    guessing: np.ndarray,
    first_step: np.ndarray,
    is_partial: np.ndarray,
) -> tuple[np.ndarray]:
    """Fisher information at each value of the latent, with item `j` counted `shares[j]` times."""
    test = (slopes, steps, guessing, first_step, is_partial)
    size = (len(steps) + len(slopes)) * WIDTH
    slab, padded, steepest = np.empty(2 * size), np.zeros(len(theta) + WIDTH), 0.0
    for at in range(len(theta)):
        padded[at] = theta[at]
    for slope in slopes:
        steepest = max(steepest, abs(slope))
    shift = 1e-4 / steepest
    for start in range(0, len(theta), WIDTH):
        nodes, result = load(padded, start), lanes.full(0.0)
        for side in range(2):
            fill_cells(slab, side * size, nodes + (2 * side - 1) * shift, test)
        for item in range(len(slopes)):
            for cell in range(first_step[item] + item, first_step[item + 1] + item + 1):
                below, above = load(slab, cell * WIDTH), load(slab, size + cell * WIDTH)
                score = (above - below) * (0.5 / shift)
                result += shares[item] * lanes.exp(0.5 * (above + below)) * score * score
        store(padded, start, result)
    return (padded[: len(theta)],)
