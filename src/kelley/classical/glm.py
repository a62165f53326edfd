"""The textbook linear, logistic and Poisson regressions."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from kelley.classical import arguments as check
from kelley.classical.arguments import Floats
from kelley.data import frames
from kelley.data.collinearity import orthonormalizer
from kelley.data.leverage import Leverage
from kelley.data.survey_variance import Clustered, Replicated, SurveyDesign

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
    satterthwaite: Callable[[Floats], Floats] | None = None
    """Under CR2 each contrast has degrees of freedom of its own, and `df` is only their limit."""
    unseen: tuple[int, ...] = ()
    """The coefficients that rest on one cluster, whose variance the design cannot show."""

    @property
    def standard_errors(self) -> Floats:
        return np.sqrt(np.maximum(np.diag(self.covariance), 0))

    def contrasts(self, matrix: Floats) -> tuple[Floats, Floats, Floats]:
        """Estimates, errors and df of `matrix @ coefficients`. NaN if it needs a NaN one."""
        lost = np.where(matrix[:, np.isnan(self.coefficients)].any(axis=1), np.nan, 0.0)
        variances = np.vecdot(matrix @ np.nan_to_num(self.covariance), matrix)
        df = self.satterthwaite(matrix) if self.satterthwaite else np.full(len(matrix), self.df)
        errors = np.sqrt(np.maximum(variances, 0))
        return matrix @ np.nan_to_num(self.coefficients) + lost, errors + lost, df


def regress(
    y: ArrayLike,
    matrix: ArrayLike,
    glm: Glm = LINEAR,
    *,
    robust: bool = False,
    survey: SurveyDesign | None = None,
) -> Regression:
    """Fit a linear, logistic or Poisson regression by maximum likelihood.

    `matrix` holds every column, the intercept included. Rows whose `y` is NaN are left out.
    The covariance is design-based with `survey` (CR2, or from refitting each replicate), HC3 with
    `robust`, and otherwise classical.

    A column that is collinear with earlier ones gets NaN. Under separation the result is marked
    `separated` and keeps the huge classical covariance, since a sandwich would look precise.
    """
    y, matrix = check.score("y", y), np.asarray(matrix, dtype=float)
    used = ~np.isnan(y)
    outcome, rows = y[used], check.finite("matrix", matrix[used])
    if len(rows) <= rows.shape[1]:
        raise ValueError(f"{len(rows)} outcomes are too few for {rows.shape[1]} coefficients.")
    weights = np.ones(len(rows)) if survey is None else survey.weights[used]

    # In an orthonormal basis, the columns' units cannot upset the fit.
    to_columns = orthonormalizer(rows * np.sqrt(weights)[:, None])
    basis = rows @ to_columns
    # Halfway to the link's origin, no outcome is on the boundary.
    start = outcome if glm is LINEAR else glm.link((outcome + glm.mean(np.zeros(1))) / 2)
    estimate = np.linalg.solve(basis.T @ (basis * weights[:, None]), (weights * start) @ basis)
    if glm is not LINEAR:
        estimate = _maximize(outcome, basis, glm, weights, estimate)
    fitted = glm.mean(basis @ estimate)
    residual, variance = outcome - fitted, glm.variance(fitted)
    eigenvalues, directions = np.linalg.eigh(basis.T @ (basis * (weights * variance)[:, None]))
    separated = bool(eigenvalues[0] < _SEPARATED_VARIANCE)
    covariance = (directions / np.maximum(eigenvalues, 1e-30)) @ directions.T
    df = float(len(basis) - basis.shape[1]) if glm is LINEAR else np.inf

    satterthwaite, unseen = None, np.empty((0, len(estimate)))
    if survey is not None and not separated:
        scores = np.zeros((len(y), basis.shape[1]))
        scores[used] = basis * residual[:, None]
        deviations, df = survey.deviations(scores), survey.df
        if isinstance(survey, Clustered) and survey.corrected:
            roots = basis * np.sqrt(weights * variance)[:, None]
            clusters, pulls = Leverage(survey, roots, np.flatnonzero(used)), to_columns @ covariance
            deviations, unseen = clusters.corrected(deviations), clusters.unseen @ covariance
            satterthwaite = lambda matrix: clusters.df(matrix @ pulls)  # noqa: E731
        shifts = deviations @ covariance
        if isinstance(survey, Replicated) and survey.corrected:
            changes = survey.changes if used.all() else survey.changes[used]
            shifts, unseen = _refit(outcome, basis, glm, weights, estimate, changes)
            shifts *= survey.multiplier**0.5
        covariance = shifts.T @ shifts
    elif robust and not separated:
        pull = basis @ covariance
        leverage = variance * np.sum(pull * basis, axis=1)
        # A row fitted exactly has leverage 1 and says nothing about the variance.
        deleted = residual / np.where(leverage < 1 - 1e-10, 1 - leverage, np.inf)
        influence = pull * deleted[:, None]
        covariance = influence.T @ influence
    elif glm is LINEAR:
        covariance = covariance * (residual @ residual) / df

    to_columns[~to_columns.any(axis=1)] = np.nan
    covariance = to_columns @ covariance @ to_columns.T
    lengths = np.outer(np.linalg.norm(to_columns, axis=1), np.linalg.norm(unseen, axis=1))
    alone = tuple(
        np.flatnonzero((abs(to_columns @ unseen.T) > 1e-4 * lengths).any(axis=1)).tolist()
    )
    return Regression(to_columns @ estimate, covariance, df, separated, satterthwaite, alone)


def _refit(
    y: Floats, basis: Floats, glm: Glm, weights: Floats, estimate: Floats, changes: Floats
) -> tuple[Floats, Floats]:
    """Each replicate's own fit less `estimate`, and the directions that some cannot estimate."""
    fitted, size = glm.mean(basis @ estimate), len(estimate)
    scaled = basis * glm.variance(fitted)[:, None]
    informations = np.empty((changes.shape[1], size, size))
    for at in range(size):  # One product for all the replicates is far faster than one for each.
        products = scaled[:, at:] * basis[:, [at]]
        informations[:, at, at:] = informations[:, at:, at] = (
            changes.T @ products
        ) + weights @ products
    inverses = np.linalg.pinv(informations, 1e-10, hermitian=True)
    values, vectors = np.linalg.eigh(informations)
    unseen = vectors.mT[abs(values) < 1e-10 * values[:, -1:]]
    if glm is LINEAR:
        return np.matvec(inverses, changes.T @ (basis * (y - fitted)[:, None])), unseen
    fits = (
        _maximize(y, basis, glm, weights + change, estimate, inverse)
        for change, inverse in zip(changes.T, inverses, strict=True)
    )
    return np.array(list(fits)) - estimate, unseen


def _maximize(
    y: Floats,
    basis: Floats,
    glm: Glm,
    weights: Floats,
    estimate: Floats,
    inverse: Floats | None = None,
) -> Floats:
    """Iteratively reweighted least squares. An `inverse` information is kept while it serves."""

    def score(estimate: Floats) -> Floats:
        return (weights * (y - glm.mean(basis @ estimate))) @ basis

    slope, gain = score(estimate), np.inf
    for _ in range(100):
        if inverse is None or abs(slope @ inverse @ slope) > gain / 1000:
            variance = glm.variance(glm.mean(basis @ estimate))
            information = basis.T @ (basis * (weights * variance)[:, None])
            inverse = np.linalg.pinv(information, hermitian=True)
        step = inverse @ slope
        if (gain := abs(float(slope @ step))) < 1e-11:
            return estimate + step
        with np.errstate(all="ignore"):
            while not (slope := score(estimate + step)) @ step >= -gain:
                step /= 2  # It went far past the peak.
        estimate = estimate + step
    return estimate
