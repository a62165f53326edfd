"""Checks on the numbers passed to a formula. Each error names the argument."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]
# A float for scalar input, otherwise an array of the inputs' broadcast shape.
type Values = Any
type Seed = int | np.random.Generator | None


def checked(
    name: str, value: ArrayLike, valid: Callable[[Floats], Any], requirement: str
) -> Floats:
    """Return `value` as floats, or raise with the first entry that is not `valid`."""
    try:
        array = np.asarray(value, dtype=float)
    except TypeError, ValueError:
        raise ValueError(f"`{name}` must be numeric, but got {value!r:.60}.") from None
    wrong = array[~valid(array)]
    if wrong.size:
        raise ValueError(f"`{name}` must be {requirement}, but got {wrong[0]:g}.")
    return array


def score(name: str, value: ArrayLike) -> Floats:
    """Data, in which a missing value may pass through to the result."""
    return checked(name, value, lambda x: ~np.isinf(x), "finite or missing")


def finite(name: str, value: ArrayLike) -> Floats:
    return checked(name, value, np.isfinite, "finite")


def positive(name: str, value: ArrayLike) -> Floats:
    return checked(name, value, lambda x: np.isfinite(x) & (x > 0), "positive and finite")


def non_negative(name: str, value: ArrayLike) -> Floats:
    return checked(name, value, lambda x: np.isfinite(x) & (x >= 0), "finite and not negative")


def proportion(name: str, value: ArrayLike) -> Floats:
    return checked(name, value, lambda x: (x >= 0) & (x <= 1), "between 0 and 1")


def positive_proportion(name: str, value: ArrayLike) -> Floats:
    return checked(name, value, lambda x: (x > 0) & (x <= 1), "above 0 and at most 1")


def open_proportion(name: str, value: ArrayLike) -> Floats:
    return checked(name, value, lambda x: (x > 0) & (x < 1), "strictly between 0 and 1")


def correlation(name: str, value: ArrayLike) -> Floats:
    return checked(name, value, lambda x: np.abs(x) <= 1, "between -1 and 1")


def whole(name: str, value: ArrayLike, minimum: int = 0) -> Floats:
    return checked(
        name,
        value,
        lambda x: np.isfinite(x) & (x >= minimum) & (x == np.round(x)),
        f"a whole number, at least {minimum}",
    )


def size(name: str, value: int, minimum: int = 1) -> int:
    """One whole number, such as a sample size."""
    if np.ndim(value):
        raise ValueError(f"`{name}` must be a single whole number.")
    return int(whole(name, value, minimum))


def covariance(name: str, value: ArrayLike, order: int) -> Floats:
    """An `order` by `order` covariance matrix, which a vector of variances can stand for."""
    matrix = finite(name, value)
    if matrix.ndim < 2:
        matrix = np.diag(np.atleast_1d(matrix))
    if matrix.shape != (order, order):
        raise ValueError(f"`{name}` must be {order} by {order}, but has shape {matrix.shape}.")
    sd = np.sqrt(np.abs(np.diag(matrix)))
    sd[sd == 0] = 1
    unitless = matrix / np.outer(sd, sd)
    if not np.allclose(unitless, unitless.T) or np.linalg.eigvalsh(unitless)[0] < -1e-8:
        raise ValueError(f"`{name}` must be symmetric and positive semidefinite.")
    return matrix


def one_of(name: str, value: object, options: tuple[str, ...]) -> None:
    if value not in options:
        listed = ", ".join(map(repr, options))
        raise ValueError(f"`{name}` must be one of {listed}, but got {value!r}.")
