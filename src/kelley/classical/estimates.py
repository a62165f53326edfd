"""The table in which estimators are compared, and the regressions that fill it."""

import gc
import warnings
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg, special

from kelley.classical import arguments as check
from kelley.classical.arguments import Floats
from kelley.data import frames

COLUMNS = ("estimator", "quantity", "estimate", "se", "lower", "upper")

# Along a separating direction, the fit stops with outcome variances of 1e-8 or less.
_SEPARATED_VARIANCE = 1e-7


class SurveyLike(Protocol):
    """What `regress` needs from a survey design."""

    @property
    def weights(self) -> Floats:
        """One weight per row, with mean 1 over those that are positive."""

    @property
    def df(self) -> float:
        """The design's degrees of freedom."""

    def variance(self, influence: Floats, /) -> Floats:
        """Covariance of the weighted column totals of unweighted per-row values."""


class Regression(NamedTuple):
    """A fitted regression. `df` is for t intervals, and infinite where they are normal."""

    coefficients: Floats
    covariance: Floats
    df: float
    separated: bool = False

    @property
    def standard_errors(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))


def interval_probability(probability: float | None = None) -> float:
    """The width of intervals: `probability`, or else ArviZ's ``rcParams["stats.ci_prob"]``."""
    if probability is not None:
        return float(check.open_proportion("probability", probability))

    from arviz_base import rcParams

    return float(rcParams["stats.ci_prob"])


def wald_rows(
    estimator: str,
    quantities: Sequence[str],
    estimates: ArrayLike,
    standard_errors: ArrayLike,
    df: ArrayLike = np.inf,
) -> pd.DataFrame:
    """One row per quantity, with a t interval. `df` is one number or one per quantity."""
    estimate = np.atleast_1d(np.asarray(estimates, dtype=float))
    se = np.atleast_1d(np.asarray(standard_errors, dtype=float))
    df = np.asarray(df, dtype=float)
    half_width = np.where(
        df > 0, special.stdtrit(df, (1 + interval_probability()) / 2) * se, np.inf
    )
    values = estimator, list(quantities), estimate, se, estimate - half_width, estimate + half_width
    return pd.DataFrame(dict(zip(COLUMNS, values, strict=True)))


def regress(
    y: ArrayLike,
    matrix: ArrayLike,
    family: str = "gaussian",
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
    check.one_of("family", family, frames.FAMILIES)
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
    estimate, fitted, variance = _maximize(outcome, basis, family, weights)
    residual = outcome - fitted
    eigenvalues, directions = np.linalg.eigh(basis.T @ (basis * (weights * variance)[:, None]))
    separated = bool(eigenvalues[0] < _SEPARATED_VARIANCE)
    covariance = (directions / np.maximum(eigenvalues, 1e-30)) @ directions.T
    df = float(len(basis) - basis.shape[1]) if family == "gaussian" else np.inf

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
    elif family == "gaussian":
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


def _maximize(
    y: Floats, basis: Floats, family: str, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """Coefficients on an orthonormal basis, fitted means, and the variance function at them."""
    if family == "gaussian":
        # Least squares on an orthonormal basis is a projection.
        estimate = basis.T @ (weights * y)
        return estimate, basis @ estimate, np.ones(len(y))

    from statsmodels.genmod import families
    from statsmodels.genmod.generalized_linear_model import GLM
    from statsmodels.tools.sm_exceptions import ModelWarning

    if family == "bernoulli":
        check.proportion("y", y)
        likelihood = families.Binomial()
    else:
        check.non_negative("y", y)
        likelihood = families.Poisson()
    # A constant outcome leaves statsmodels' own first guess on the boundary.
    start = np.zeros(basis.shape[1]) if np.ptp(y) == 0 else None
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", ModelWarning)
        fit = GLM(y, basis, likelihood, var_weights=weights).fit(start)
        estimate, fitted = fit.params, fit.mu
    # Each iteration leaves copies of the data in reference cycles, too few to trigger a collection.
    del fit
    gc.collect(1)
    return estimate, fitted, likelihood.variance(fitted)
