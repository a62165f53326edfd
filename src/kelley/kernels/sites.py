"""One variable of a joint integral, for eight people at a time: its nodes and its likelihood.

A *site* is an item latent, or the outcome's standardised predictor. Variables are measured from
their prior means. A *stack* is a flat array that holds eight numbers, one for each person, at each
of its places.
"""

import math

import numpy as np

from kelley.kernels import simd
from kelley.kernels.compiled import helper, inlined
from kelley.kernels.curves import Test
from kelley.kernels.outcomes import Outcome, outcome_bounds, outcome_range, outcome_terms
from kelley.kernels.simd import WIDTH, Floats, load, store
from kelley.kernels.spacing import spacing

MOST_NODES = 1024
COARSER = 1.25
"""Than a single integral's spacing. The rule's error is then under 2e-4, and varies in sign."""


@inlined
def get(stack: np.ndarray, at: int) -> Floats:
    return load(stack, WIDTH * at)


@inlined
def put(stack: np.ndarray, at: int, value: Floats) -> None:
    store(stack, WIDTH * at, value)


@inlined
def own_test(test: Test, first_item: np.ndarray, site: int) -> Test:
    slopes, steps, guessing, first_step, is_partial = test
    low, high = first_item[site], first_item[site + 1]
    own_steps = np.empty(high - low + 1, np.int64)
    for at in range(high - low + 1):
        own_steps[at] = first_step[low + at] - first_step[low]
    steps = steps[first_step[low] : first_step[high]]
    return slopes[low:high], steps, guessing[low:high], own_steps, is_partial[low:high]


@helper
def look_up(
    heights: np.ndarray, table: np.ndarray, blocks: int, cells: np.ndarray, rows: tuple
) -> Floats:
    """Stack each node's item log-likelihood, less the largest, which is returned.

    `table` has one run of cells for each block of eight nodes. `rows` are the first person, the
    number of people, the items in all, and this site's first item and its end.
    """
    start, people, items, low, high = rows
    size, peak = len(table) // blocks, simd.full(-math.inf)
    for block in range(blocks):
        for lane in range(WIDTH):
            first, height = items * min(start + lane, people - 1), simd.full(0.0)
            for at in range(np.uint64(first + low), np.uint64(first + high)):
                if cells[at] >= 0:
                    height += load(table, block * size + WIDTH * cells[at])
            put(heights, WIDTH * block + lane, height)
        simd.transpose(heights, WIDTH * WIDTH * block)
    for node in range(WIDTH * blocks):
        peak = simd.maximum(get(heights, node), peak)
    for node in range(WIDTH * blocks):
        put(heights, node, get(heights, node) - peak)
    return peak


@helper
def add_masses(
    masses: np.ndarray, weights: np.ndarray, blocks: int, cells: np.ndarray, rows: tuple
) -> None:
    """The transpose of `look_up`. The stack of `weights` is spent."""
    start, people, items, low, high = rows
    size = len(masses) // blocks
    for block in range(blocks):
        simd.transpose(weights, WIDTH * WIDTH * block)
        for lane in range(min(WIDTH, people - start)):
            first, weight = items * (start + lane), get(weights, WIDTH * block + lane)
            for at in range(np.uint64(first + low), np.uint64(first + high)):
                if cells[at] >= 0:
                    place = block * size + WIDTH * cells[at]
                    store(masses, place, load(masses, place) + weight)


@helper
def fill_outcome(
    heights: np.ndarray, family: int, outcome: Outcome, mean: Floats, variance: Floats
) -> tuple[Floats, Floats, int, Floats]:
    """As `look_up`, on nodes that suit this normal. Gives the first, step, count and peak."""
    centre, reach, rate = outcome_range(family, mean, variance, outcome)
    curvature, slope = outcome_bounds(family, outcome, rate)
    step = COARSER * spacing(1.0 / variance, curvature, slope, simd.full(math.inf))
    wanted = simd.largest(2 * reach / step)
    count = int(wanted) + 2 if wanted < MOST_NODES - 2 else MOST_NODES
    first, step = centre - reach, 2 * reach / (count - 1)
    peak = simd.full(-math.inf)
    for node in range(count):
        log, factor, _, _ = outcome_terms(family, outcome, first + node * step)
        put(heights, node, log + simd.log(factor))
        peak = simd.maximum(get(heights, node), peak)
    for node in range(count):
        put(heights, node, get(heights, node) - peak)
    return first, step, count, peak


@inlined
def hermite(x: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The first four Hermite polynomials."""
    square = x * x
    return x, square - 1.0, x * (square - 3.0), square * (square - 6.0) + 3.0
