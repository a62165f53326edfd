"""Special functions under one name for NumPy and PyTensor (`xp`)."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf
from scipy import special

from kelley.graph.precomputed import is_data, precompute, shared


def functions(xp: Any) -> Any:
    """Where `gammaln`, `softplus`, `erfcinv` and `logsumexp` are."""
    return pt if xp is pt else special


def as_data(array: Any, xp: Any) -> Any:
    """An array that depends on the data, which a graph must not compile in."""
    return shared(array) if xp is pt else np.asarray(array)


def log_normal_cdf(x: Any, xp: Any) -> Any:
    return normal_lcdf(0.0, 1.0, x) if xp is pt else special.log_ndtr(x)


def for_distinct(function: Callable[[Any], Any], values: Any, xp: Any) -> Any:
    """`function(values)` of a vector, worked out once for each distinct value where it is known."""
    if xp is pt and not is_data(values):
        return function(values)
    unique = np.unique_inverse
    distinct, places = precompute(unique, values) if xp is pt else unique(values)
    return function(distinct)[..., places]


def stirling_error(x: Any, xp: Any) -> Any:
    small, large = xp.minimum(x, 100.0), xp.maximum(x, 50.0)
    direct = functions(xp).gammaln(small) - (small - 0.5) * xp.log(small) + small
    series = (1 / 12 - (1 / large) ** 2 / 360) / large
    return xp.where(x < 75, direct - 0.5 * math.log(2 * math.pi), series)


def log_rising(base: Any, count: Any, xp: Any) -> Any:
    """The kernel `log_rising`. A difference of two `gammaln` would be noise at a huge base."""
    growth = (base + count - 0.5) * xp.log1p(count / base) - count
    return growth + stirling_error(base + count, xp) - stirling_error(base, xp)
