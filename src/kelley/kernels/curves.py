"""Item curves in Numba, with their gradients.

A test is `(slopes, steps, guessing, first_step, is_partial)`. Item `j` owns
`steps[first_step[j]:first_step[j + 1]]` and one cell for each category, starting at
`first_step[j] + j`. It is a partial credit item if `is_partial[j]`, and otherwise cumulative:
graded, or binary with optional guessing. A table holds eight nodes for each cell.
"""

import math

import numpy as np

from kelley.kernels import simd
from kelley.kernels.compiled import INDICES, VECTOR, compiled, helper
from kelley.kernels.simd import WIDTH, Floats, load, store

Test = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
TEST_TYPES = (VECTOR, VECTOR, VECTOR, INDICES, INDICES)


@helper
def fill_cells(table: np.ndarray, start: int, theta: Floats, test: Test) -> None:
    """Write the log-probability of every category at eight values of the latent."""
    slopes, steps, guessing, first_step, is_partial = test
    for item in range(len(slopes)):
        slope, first, count = (
            slopes[item],
            first_step[item],
            first_step[item + 1] - first_step[item],
        )
        at = start + WIDTH * (first + item)
        running = simd.full(0.0)
        if is_partial[item]:
            peak = running
            store(table, at, running)
            for step in range(count):
                running += slope * (theta - steps[first + step])
                peak = simd.maximum(peak, running)
                store(table, at + WIDTH * (step + 1), running)
            mass = simd.full(0.0)
            for cell in range(at, at + WIDTH * (count + 1), WIDTH):
                mass += simd.exp(load(table, cell) - peak)
            peak += simd.log(mass)
            for cell in range(at, at + WIDTH * (count + 1), WIDTH):
                store(table, cell, load(table, cell) - peak)
        elif guessing[item] > 0:
            logit = slope * (theta - steps[first])
            odds = simd.exp(simd.minimum(logit, 0.0 - logit))
            share = 1.0 / (1.0 + odds)
            right = simd.where_above(logit, 0.0, 1.0 + guessing[item] * odds, odds + guessing[item])
            store(table, at, simd.log((1.0 - guessing[item]) * share) - simd.maximum(logit, 0.0))
            store(table, at + WIDTH, simd.log(right * share))
        else:
            # A difference of logistics factors into two logistics and a constant.
            for step in range(count):
                logit = slope * (theta - steps[first + step])
                above = simd.log_logistic(logit)
                if step > 0:
                    gap = slope * (steps[first + step] - steps[first + step - 1])
                    running += math.log(-math.expm1(-gap))
                store(table, at + WIDTH * step, running + above - logit)
                running = above
            store(table, at + WIDTH * count, running)


@helper
def add_item_gradients(
    gradients: tuple[np.ndarray, np.ndarray, np.ndarray],
    masses: np.ndarray,
    theta: Floats,
    test: Test,
) -> None:
    """Add the gradient of `sum(masses * table)` over one table's cells."""
    slopes, steps, guessing, first_step, is_partial = test
    table = np.empty(WIDTH * (len(slopes) + len(steps)))
    for is_needed in is_partial:
        if is_needed:
            fill_cells(table, np.int64(0), theta, test)
            break
    on_slopes, on_steps, on_guessing = gradients
    for item in range(len(slopes)):
        slope, first, count = (
            slopes[item],
            first_step[item],
            first_step[item + 1] - first_step[item],
        )
        at = WIDTH * (first + item)
        on_logit = everyone = simd.full(0.0)
        if is_partial[item]:
            for category in range(count + 1):
                everyone += load(masses, at + WIDTH * category)
        for step in range(count - 1, -1, -1):
            distance = theta - steps[first + step]
            lower, upper = load(masses, at + WIDTH * step), load(masses, at + WIDTH * (step + 1))
            if is_partial[item]:
                on_logit += upper - everyone * simd.exp(load(table, at + WIDTH * (step + 1)))
            else:
                passing = simd.logistic(slope * distance)
                upper *= 1.0 - passing
                if guessing[item] > 0:
                    knowing = (1.0 - guessing[item]) * passing
                    upper = upper / (guessing[item] + knowing)
                    on_guessing[item] += simd.total(upper - lower * (1 / (1 - guessing[item])))
                    upper *= knowing
                elif step > 0:
                    gap = steps[first + step] - steps[first + step - 1]
                    on_gap = simd.total(lower) / math.expm1(slope * gap)
                    on_slopes[item] += on_gap * gap
                    on_steps[first + step] += on_gap * slope
                    on_steps[first + step - 1] -= on_gap * slope
                on_logit = upper - lower * passing
            on_slopes[item] += simd.total(on_logit * distance)
            on_steps[first + step] -= slope * simd.total(on_logit)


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
    result, table, nodes = np.empty((len(theta), cells)), np.empty(cells * WIDTH), np.zeros(WIDTH)
    for start in range(0, len(theta), WIDTH):
        count = min(WIDTH, len(theta) - start)
        for element in range(count):
            nodes[element] = theta[start + element]
        fill_cells(
            table, np.int64(0), load(nodes, 0), (slopes, steps, guessing, first_step, is_partial)
        )
        for element in range(count):
            for cell in range(cells):
                result[start + element, cell] = table[cell * WIDTH + element]
    return (result,)


@compiled(VECTOR, *TEST_TYPES, VECTOR)
def weighted_cells(
    weights: np.ndarray,
    slopes: np.ndarray,
    steps: np.ndarray,
    guessing: np.ndarray,
    first_step: np.ndarray,
    is_partial: np.ndarray,
    theta: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """The weighted total of a table for each eight of `theta`, the tables and three gradients."""
    test, size = (slopes, steps, guessing, first_step, is_partial), len(steps) + len(slopes)
    tables, total = np.empty(len(weights)), 0.0
    gradients = (np.zeros(len(slopes)), np.zeros(len(steps)), np.zeros(len(slopes)))
    for start in range(0, len(theta), WIDTH):
        fill_cells(tables, start * size, load(theta, start), test)
        add_item_gradients(gradients, weights[start * size :], load(theta, start), test)
    for at in range(len(tables)):
        total += weights[at] * tables[at]
    return (np.array(total), tables, gradients[0], gradients[1], gradients[2])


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
    table, padded, steepest = np.empty(2 * size), np.zeros(len(theta) + WIDTH), 0.0
    for at in range(len(theta)):
        padded[at] = theta[at]
    for slope in slopes:
        steepest = max(steepest, abs(slope))
    shift = 1e-4 / steepest
    for start in range(0, len(theta), WIDTH):
        nodes, result = load(padded, start), simd.full(0.0)
        for side in range(2):
            fill_cells(table, side * size, nodes + (2 * side - 1) * shift, test)
        for item in range(len(slopes)):
            for cell in range(first_step[item] + item, first_step[item + 1] + item + 1):
                below, above = load(table, cell * WIDTH), load(table, size + cell * WIDTH)
                score = (above - below) * (0.5 / shift)
                result += shares[item] * simd.exp(0.5 * (above + below)) * score * score
        store(padded, start, result)
    return (padded[: len(theta)],)
