"""How fine an even grid must be.

The trapezoid rule's relative error is at most `2 exp(-2 pi y / h)` times the growth of the
integrand at a distance `y` from the real line. A normal density grows by `exp(precision y^2 / 2)`
and a logistic of slope `a` by `1 / cos(a y / 2)`, wherever it is centred. So the spacing `h` below
holds for any thresholds and responses.
"""

import math

import numpy as np

from kelley.kernels import simd
from kelley.kernels.compiled import helper, inlined
from kelley.kernels.curves import Test
from kelley.kernels.simd import Floats

_LOG_ERROR = math.log(2 / 5e-7)


# A square root's branch point adds an error of under 0.02 times the rule's factor at its distance.
_LOG_BRANCH_ERROR = math.log(0.02 / 2e-7)


@inlined
def spacing(precision: Floats, curvature: Floats, steepest: Floats, branch: Floats) -> Floats:
    """For a normal times logistic curves, given their summed curvature and largest slope.

    `branch` is the distance of a tilt's branch point, or infinity.
    """
    best = simd.sqrt(2 * _LOG_ERROR / (precision + curvature))
    distance = simd.minimum(0.8 * math.pi / steepest, best)
    smooth = (
        2 * math.pi * distance / (_LOG_ERROR + _growth(precision, curvature, steepest, distance))
    )
    near = (
        2 * math.pi * branch / (_LOG_BRANCH_ERROR + _growth(precision, curvature, steepest, branch))
    )
    return simd.where_above(distance, branch, simd.minimum(near, smooth), smooth)


@inlined
def _growth(precision: Floats, curvature: Floats, steepest: Floats, distance: Floats) -> Floats:
    squared = distance * distance
    # -2 log(cos x) <= x^2 (1 + 0.31 x^2) up to x = 0.4 pi.
    bend = 1 + 0.31 * steepest * steepest * squared / 4
    return (precision + curvature * bend) * squared / 2


@helper
def curvature_bounds(
    test: Test, left: np.ndarray, right: np.ndarray, first_entry: np.ndarray, entries: np.ndarray
) -> tuple[np.ndarray, float]:
    """The most that each person's item log-likelihood can curve, and the steepest slope."""
    slopes, steps, _, first_step, is_partial = test
    cells = len(steps) + len(slopes)
    of_row, steepest = np.empty(cells + len(left)), 1e-300
    for item in range(len(slopes)):
        count = first_step[item + 1] - first_step[item]
        slope = abs(slopes[item]) * (count if is_partial[item] else 1)
        steepest = max(steepest, slope)
        for category in range(count + 1):
            curves = 2 if 0 < category < count and not is_partial[item] else 1
            of_row[first_step[item] + item + category] = curves * slope**2 / 4
    for pair in range(len(left)):
        of_row[cells + pair] = of_row[left[pair]] + of_row[right[pair]]
    of_person, whole = np.empty(len(first_entry) - 1), whole_test_curvature(test, steepest)
    for person in range(len(of_person)):
        curvature = 0.0
        for entry in range(np.uint64(first_entry[person]), np.uint64(first_entry[person + 1])):
            curvature += of_row[np.uint64(entries[entry])]
            if curvature > whole:
                break
        of_person[person] = min(curvature, whole)
    return of_person, steepest


@helper
def whole_test_curvature(test: Test, steepest: float) -> float:
    """Items of different difficulty never all curve at once, which bounds a long test better."""
    slopes, steps, _, first_step, is_partial = test
    low, high = math.inf, -math.inf
    for step in steps:
        low, high = min(low, step), max(high, step)
    gap = 0.8 / steepest
    if not 0 <= high - low < 200 * gap:
        return math.inf
    most = simd.full(0.0)
    for start in range(0, int((high - low) / gap) + 2, simd.WIDTH):
        theta, curvature = low + (simd.positions() + start) * gap, simd.full(0.0)
        for item in range(len(slopes)):
            first, end, slope = first_step[item], first_step[item + 1], slopes[item]
            if is_partial[item] and end - first > 1:
                curvature += (slope * (end - first)) ** 2 / 4
                continue
            own = before = simd.full(0.0)
            for step in range(first, end):
                passing = simd.logistic(slope * (theta - steps[step]))
                bend = passing * (1.0 - passing)
                own, before = simd.maximum(own, before + bend), bend
            curvature += slope**2 * own
        most = simd.maximum(most, curvature)
    # Between two probes the curvature can rise by at most exp((steepest * gap)^2 / 16).
    return 1.05 * simd.largest(most)
