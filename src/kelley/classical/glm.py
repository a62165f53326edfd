"""The textbook linear, logistic and Poisson regressions."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg, special

from kelley.classical import arguments as check
from kelley.classical.arguments import Floats
from kelley.classical.estimates import SurveyLike
from kelley.data import frames

# Along a separating direction, the fit stops with outcome variances of 1e-8 or less.
_SEPARATED_VARIANCE = 1e-7


class Glm(NamedTuple):
    """An outcome's distribution, with its canonical link."""

    check: Callable[[Floats, pd.DataFrame, Hashable], Floats]
    """Given `(values, frame, name)`, returns the values or names a row that cannot occur."""
    link: Callable[[Floats], Floats]
    mean: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]
    """As a function of the mean."""


LINEAR = Glm(lambda values, frame, name: values, np.positive, np.positive, np.ones_like)
LOGISTIC = Glm(frames.check_flags, special.logit, special.expit, lambda mean: mean * (1 - mean))
POISSON = Glm(frames.check_counts, np.log, np.exp, np.positive)


class Regression(NamedTuple):
    """A fitted regression. `df` is for t intervals, and infinite where they are normal."""

    coefficients: Floats
    covariance: Floats
    df: float
    separated: bool = False

    @property
    def standard_errors(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))


def regress(
    y: ArrayLike,
    matrix: ArrayLike,
    glm: Glm = LINEAR,
    *,
    robust: bool = False,
    survey: SurveyLike | None = None,
) -> Regression:
    """Fit a linear, logistic or Poisson regression by maximum likelihood.

    `matrix` holds every column, the intercept included. Rows whose `y` is NaN are left out.
    The covariance is design-based with `survey`, HC3 with `robust`, and otherwise classical.

    A column that is collinear with earlier ones gets NaN. Under separation the result is marked
    `separated` and keeps the huge classical covariance, since a sandwich would look precise.
    """
    y = check.score("y", y)
    matrix = np.asarray(matrix, dtype=float)
    if matrix.ndim != 2 or y.shape != matrix.shape[:1]:
        raise ValueError(f"`matrix` needs one row per value of `y`, but has shape {matrix.shape}.")
    used = ~np.isnan(y)
    outcome, rows = y[used], check.finite("matrix", matrix[used])
    if len(rows) <= rows.shape[1]:
        raise ValueError(f"{len(rows)} outcomes are too few for {rows.shape[1]} coefficients.")
    weights = np.ones(len(rows)) if survey is None else np.asarray(survey.weights)[used]

    to_columns, identified = _orthonormalizer(rows * np.sqrt(weights)[:, None])
    basis = rows @ to_columns
    estimate = _maximize(outcome, basis, glm, weights)
    fitted = glm.mean(basis @ estimate)
    residual, variance = outcome - fitted, glm.variance(fitted)
    eigenvalues, directions = np.linalg.eigh(basis.T @ (basis * (weights * variance)[:, None]))
    separated = bool(eigenvalues[0] < _SEPARATED_VARIANCE)
    covariance = (directions / np.maximum(eigenvalues, 1e-30)) @ directions.T
    df = float(len(basis) - basis.shape[1]) if glm is LINEAR else np.inf

    if survey is not None and not separated:
        influence = np.zeros((len(y), basis.shape[1]))
        influence[used] = basis @ covariance * residual[:, None]
        covariance, df = survey.variance(influence), float(survey.df)
    elif robust and not separated:
        pull = basis @ covariance
        leverage = variance * np.sum(pull * basis, axis=1)
        # A row fitted exactly has leverage 1 and says nothing about the variance.
        deleted = residual / np.where(leverage < 1 - 1e-10, 1 - leverage, np.inf)
        influence = pull * deleted[:, None]
        covariance = influence.T @ influence
    elif glm is LINEAR:
        covariance = covariance * (residual @ residual) / df

    to_columns[~identified] = np.nan
    return Regression(to_columns @ estimate, to_columns @ covariance @ to_columns.T, df, separated)


def _orthonormalizer(matrix: Floats) -> tuple[Floats, np.ndarray]:
    """A map that makes the columns orthonormal, so that their units cannot upset the fit."""
    lengths = np.linalg.norm(matrix, axis=0)
    identified = np.ones(matrix.shape[1], dtype=bool)
    while True:
        triangle = np.linalg.qr(matrix[:, identified], mode="r")
        redundant = np.abs(np.diag(triangle)) <= 1e-12 * lengths[identified]
        if not redundant.any():
            break
        identified[np.flatnonzero(identified)[redundant.argmax()]] = False
    transform = np.zeros((len(identified), len(triangle)))
    transform[identified] = linalg.solve_triangular(triangle, np.eye(len(triangle)))
    return transform, identified


def _maximize(y: Floats, basis: Floats, glm: Glm, weights: Floats) -> Floats:
    """Coefficients on an orthonormal basis, by iteratively reweighted least squares."""
    if glm is LINEAR:
        return basis.T @ (weights * y)

    def score(estimate: Floats) -> Floats:
        return (weights * (y - glm.mean(basis @ estimate))) @ basis

    # Halfway to the link's origin, no outcome is on the boundary.
    estimate = basis.T @ (weights * glm.link((y + glm.mean(np.zeros(1))) / 2))
    for _ in range(100):
        slope, variance = score(estimate), glm.variance(glm.mean(basis @ estimate))
        step = np.linalg.lstsq(basis.T @ (basis * (weights * variance)[:, None]), slope)[0]
        if abs(gain := slope @ step) < 1e-10:
            return estimate + step
        with np.errstate(all="ignore"):
            while not score(estimate + step) @ step >= -abs(gain):
                step /= 2  # It went far past the peak.
        estimate = estimate + step
    return estimate
