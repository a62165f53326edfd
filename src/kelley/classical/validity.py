"""Validities among all applicants, after selection on any number of observed predictors.

Predictors may be collinear, as a composite and its parts are: each still gets a validity.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kelley.classical import arguments as check
from kelley.classical.arguments import Floats, Seed
from kelley.classical.estimates import wald_rows
from kelley.classical.pooling import rubin

# Unitless variances below this count as zero.
_NEGLIGIBLE = 1e-10


class ImputedValidity(NamedTuple):
    """One value per predictor, pooled on Fisher's z; `se` is by the delta method."""

    estimate: Floats
    se: Floats
    lower: Floats
    upper: Floats


def lawley(*, selected_cov: ArrayLike, applicant_cov: ArrayLike) -> Floats:
    """Each predictor's validity among applicants, by the Pearson-Lawley formula.

    `selected_cov` covers the predictors and then the outcome; `applicant_cov` covers the
    predictors alone.

    >>> lawley(selected_cov=[[0.25, 0.15], [0.15, 0.73]], applicant_cov=[[1]])
    array([0.6])
    """
    order = len(np.atleast_1d(check.finite("applicant_cov", applicant_cov)))
    applicants = check.covariance("applicant_cov", applicant_cov, order)
    selected = check.covariance("selected_cov", selected_cov, order + 1)
    sd = np.sqrt(np.append(np.diag(applicants), selected[-1, -1]))
    if not sd.all():
        raise ValueError("A validity needs a predictor and an outcome that both vary.")
    applicants, selected = applicants / np.outer(sd[:-1], sd[:-1]), selected / np.outer(sd, sd)
    inverse_root = _inverse_root(selected[:-1, :-1], applicants)
    slopes = inverse_root @ inverse_root.T @ selected[:-1, -1]
    return restore_range(slopes, selected[:-1, -1], applicants)


def restore_range(slopes: Floats, selected: Floats, applicants: Floats) -> Floats:
    """The predictors' covariances with the standardised outcome, from the `selected`'s to all."""
    restored = np.matvec(applicants, slopes)
    return restored / np.sqrt(1 + np.vecdot(slopes, restored - selected))[..., None]


def em_validity(predictors: ArrayLike, outcome: ArrayLike) -> Floats:
    """Maximum-likelihood validities from one row per applicant, with NaN for unseen outcomes.

    EM converges to `lawley` on covariances with divisor n, so nothing is iterated.

    >>> em_validity([1, 2, 3, 4, 5, 6], [np.nan, np.nan, 1, 3, 2, 4]).round(3)
    array([0.898])
    """
    x, y, seen = _standardized(predictors, outcome)
    selected = np.cov(x[seen], y, rowvar=False, ddof=0)
    return lawley(selected_cov=selected, applicant_cov=x.T @ x / len(x))


def impute_validity(
    predictors: ArrayLike, outcome: ArrayLike, *, imputations: int = 100, seed: Seed = None
) -> ImputedValidity:
    """Validities by normal-model multiple imputation of the outcomes that are NaN.

    A correlation depends on the imputed outcomes only through a few sums. These are drawn from
    their exact distribution, so the cost of an imputation does not grow with the rows.

    >>> from kelley.simulate import admissions
    >>> data = admissions(100_000, seed=1)
    >>> impute_validity(data[["test", "grades"]], data["gpa"], seed=1).estimate.round(1)
    array([0.6, 0.2])
    """
    imputations = check.size("imputations", imputations, 2)
    rng = np.random.default_rng(seed)
    x, y, seen = _standardized(predictors, outcome)
    n, n_unseen = len(x), len(x) - len(y)
    # Products are divided by n throughout, which keeps them near 1 for the rank checks.
    known, unknown = (np.insert(x[rows], 0, 1, axis=1) / np.sqrt(n) for rows in (seen, ~seen))
    y = y / np.sqrt(n)
    known_gram, unknown_gram = known.T @ known, unknown.T @ unknown

    inverse_root = _inverse_root(known_gram, known_gram + unknown_gram)
    rank = inverse_root.shape[1]
    if len(y) <= rank:
        raise ValueError(f"`outcome` has {len(y)} values, too few for {rank} coefficients.")
    fitted = inverse_root @ inverse_root.T @ (known.T @ y)
    residual = y - known @ fitted
    sigma = np.sqrt(residual @ residual / rng.chisquare(len(y) - rank, (imputations, 1)))
    slopes = fitted + sigma * rng.normal(size=(imputations, rank)) @ inverse_root.T

    # The imputed vector splits into coordinates in the span of the predictors, and the rest.
    variances, directions = _spectrum(unknown_gram)
    root = directions * np.sqrt(variances)
    inside = slopes @ root + sigma * rng.normal(size=(imputations, len(variances)))
    outside = sigma[:, 0] ** 2 * rng.gamma((n_unseen - len(variances)) / 2, 2, imputations)
    products = known.T @ y + inside @ root.T
    outcome_variance = y @ y + np.sum(inside**2, axis=1) + outside - products[:, 0] ** 2
    correlations = products[:, 1:] / np.sqrt(outcome_variance)[:, None]

    pooled = rubin(np.arctanh(np.clip(correlations, -1 + 1e-15, 1 - 1e-15)), (n - 3) ** -0.5)
    z = wald_rows("", [""] * x.shape[1], pooled.estimate, pooled.se, pooled.df)
    estimate, lower, upper = np.tanh(z[["estimate", "lower", "upper"]].to_numpy().T)
    return ImputedValidity(estimate, pooled.se * (1 - estimate**2), lower, upper)


def _standardized(predictors: ArrayLike, outcome: ArrayLike) -> tuple[Floats, Floats, np.ndarray]:
    """Standardised predictors, the standardised outcomes that were seen, and their rows."""
    x, y = check.finite("predictors", predictors), check.score("outcome", outcome)
    x = x[:, None] if x.ndim == 1 else x
    if x.ndim != 2 or y.shape != x.shape[:1]:
        raise ValueError("`predictors` and `outcome` must both have one row per applicant.")
    seen = ~np.isnan(y)
    if seen.all():
        raise ValueError(
            "`outcome` has no missing values, so there is nothing to correct. Include the rejected "
            "applicants, or give their covariance to `lawley`."
        )
    y = y[seen]
    if len(y) < 3 or np.ptp(y) == 0:
        raise ValueError("`outcome` needs at least three values, not all the same.")
    if (constant := np.ptp(x, axis=0) == 0).any():
        raise ValueError(f"Column {constant.argmax()} of `predictors` is constant.")
    return (x - x.mean(axis=0)) / x.std(axis=0), (y - y.mean()) / y.std(), seen


def _spectrum(matrix: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues that are not negligible, and their vectors."""
    values, vectors = np.linalg.eigh(matrix)
    return values[values > _NEGLIGIBLE], vectors[:, values > _NEGLIGIBLE]


def _inverse_root(selected: Floats, applicants: Floats) -> Floats:
    """A root of the pseudo-inverse of `selected`, over the directions in which applicants vary."""
    span = _spectrum(applicants)[1]
    values, vectors = _spectrum(span.T @ selected @ span)
    if len(values) < span.shape[1]:
        raise ValueError(
            "A predictor, or a combination of predictors, varies among applicants but not among "
            "the selected, so its slope cannot be estimated."
        )
    return span @ vectors / np.sqrt(values)
