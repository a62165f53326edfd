"""The kernel behind `item_fit`."""

import math

import numpy as np

from kelley.kernels import simd
from kelley.kernels.compiled import MATRIX, VECTOR, compiled
from kelley.kernels.curves import TEST_TYPES, fill_cells
from kelley.kernels.simd import WIDTH, load, store


@compiled(VECTOR, MATRIX, VECTOR, *TEST_TYPES)
def squared_residuals(
    theta: np.ndarray,
    responses: np.ndarray,
    uniforms: np.ndarray,
    slopes: np.ndarray,
    steps: np.ndarray,
    guessing: np.ndarray,
    first_step: np.ndarray,
    is_partial: np.ndarray,
) -> tuple[np.ndarray]:
    """Each item's sum of squared standardised residuals: of the responses, and of a replicate.

    The replicate takes one of `uniforms` for each answered cell, row by row.
    """
    items, used = len(slopes), 0
    sums, table = np.zeros((2, items)), np.empty(WIDTH * (len(steps) + items))
    means, precisions = np.empty(WIDTH * items), np.empty(WIDTH * items)
    for start in range(0, len(theta), WIDTH):
        test = (slopes, steps, guessing, first_step, is_partial)
        fill_cells(table, np.int64(0), simd.read(theta, start), test)
        for item in range(items):
            above = mean = square = simd.full(0.0)
            for score in range(first_step[item + 1] - first_step[item], 0, -1):
                at = WIDTH * (first_step[item] + item + score)
                chance = simd.exp(load(table, at))
                above += chance
                mean, square = mean + above, square + score**2 * chance
                store(table, at, above)
            store(means, WIDTH * item, mean)
            store(precisions, WIDTH * item, 1 / simd.maximum(square - mean * mean, 1e-15))
        for element in range(min(WIDTH, len(theta) - start)):
            for item in range(items):
                response, replicate = responses[start + element, item], 0
                if math.isnan(response):
                    continue
                for step in range(first_step[item], first_step[item + 1]):
                    replicate += uniforms[used] < table[WIDTH * (step + item + 1) + element]
                at, used = WIDTH * item + element, used + 1
                sums[0, item] += (response - means[at]) ** 2 * precisions[at]
                sums[1, item] += (replicate - means[at]) ** 2 * precisions[at]
    return (sums,)
