"""Floors and ceilings: a score at its bound says only that it lies there or beyond."""

import numbers
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from kelley.data import frames
from kelley.graph.special import as_data

_LEAST_LEVELS, _LEAST_PILE = 5, 5
_FAR = 1e300
# Quadrature over a censored value, by the share of its tail that lies further out. Squaring
# Legendre's nodes tames the end at which the value is infinite.
_ROOTS, _ROOT_WEIGHTS = special.roots_sh_legendre(20)
NODES, LOG_NODE_WEIGHTS = _ROOTS**2, np.log(2 * _ROOTS * _ROOT_WEIGHTS)


class Bounds(NamedTuple):
    """A column's floor and ceiling, and the cuts beyond which a value is recorded as one."""

    low: float = -_FAR
    high: float = _FAR
    low_cut: float = -_FAR
    high_cut: float = _FAR

    def sides(self, values: Any, xp: Any) -> tuple[Any, Any]:
        """1 at the ceiling, -1 at the floor and otherwise 0; and the cut on that side."""
        low, high, low_cut, high_cut = (as_data(float(x), xp) for x in self)
        side = xp.where(values >= high, 1.0, xp.where(values <= low, -1.0, 0.0))
        return side, xp.where(side > 0, high_cut, xp.where(side < 0, low_cut, 0.0))

    def recorded(self, values: np.ndarray) -> np.ndarray:
        values = np.where(values >= self.high_cut, self.high, values)
        return np.where(values <= self.low_cut, self.low, values)

    def expected(self, mean: np.ndarray, sd: Any) -> np.ndarray:
        """The mean of `recorded`, for normal values."""
        result, sd = mean, np.maximum(sd, 1e-100)
        for side, bound, cut in ((-1, self.low, self.low_cut), (1, self.high, self.high_cut)):
            if abs(bound) < _FAR:
                excess = np.clip(side * (mean - cut) / sd, -40, 40)
                density = np.exp(-(excess**2) / 2) / np.sqrt(2 * np.pi)
                result = result + (bound - mean) * special.ndtr(excess) - side * sd * density
        return result


def read_limits(bounds: Any) -> tuple[float, float] | None:
    """The argument `bounds` as two numbers, or None for `"auto"` and None."""
    if bounds is None or (isinstance(bounds, str) and bounds == "auto"):
        return None
    if np.shape(bounds) == (2,) and all(x is None or isinstance(x, numbers.Real) for x in bounds):
        low, high = (
            far if x is None else float(np.clip(x, -_FAR, _FAR))
            for x, far in zip(bounds, (-_FAR, _FAR), strict=True)
        )
        if low < high:
            return low, high
    raise ValueError(
        '`bounds` must be "auto", None, or a floor and a higher ceiling such as (0, 100) or '
        f"(None, 100), not {bounds!r}."
    )


def within_limits(
    frame: pd.DataFrame, name: Any, values: np.ndarray, limits: tuple[float, float]
) -> np.ndarray:
    """The values, with any that single precision has moved off a bound put back on it."""
    for limit in limits:
        values = np.where(np.isclose(values, limit, rtol=1e-7, atol=0), limit, values)
    problem = "that is outside `bounds`. Correct it, make it blank, or widen them"
    frames.refuse_rows(frame, (values < limits[0]) | (values > limits[1]), name, values, problem)
    return values


def find_bounds(values: np.ndarray, limits: tuple[float, float] | None) -> Bounds | None:
    """From the given `limits`, or else wherever the values pile up at an end."""
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    low = _ceiling(-levels[::-1], counts[::-1], None if limits is None else -limits[0])
    high = _ceiling(levels, counts, None if limits is None else limits[1])
    bounds = Bounds(-low[0], high[0], -low[1], high[1])
    return None if bounds == Bounds() else bounds


def _ceiling(levels: np.ndarray, counts: np.ndarray, given: float | None) -> tuple[float, float]:
    if given is not None and (len(levels) < 2 or levels[-1] < given):
        return given, given
    if given is None:
        if len(levels) < _LEAST_LEVELS:
            return _FAR, _FAR
        pile, below, gaps = counts[-1], counts[-2], np.diff(levels[-_LEAST_LEVELS:])
        rest = np.sqrt(np.cov(levels[:-1], fweights=counts[:-1]))
        adjoins = gaps[-1] <= max(0.25 * rest, 1.5 * gaps[:-1].max())
        # Means of a few items pile up on whole numbers, so the top must outdo those too.
        is_pile = pile >= _LEAST_PILE and pile - below > 2.5 * np.sqrt(pile + below)
        if not (adjoins and is_pile and pile > counts[-4:-1].max()):
            return _FAR, _FAR
    # On a scale of steps, the top also takes the half step below it.
    is_stepped = counts[-4:-1].mean() >= 3
    return float(levels[-1]), float(levels[-2:].mean() if is_stepped else levels[-1])
