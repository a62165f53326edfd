"""The textbook regression for ordered categories."""

import numpy as np
from scipy import linalg, special

from kelley.classical.arguments import Floats
from kelley.classical.glm import Regression
from kelley.data.collinearity import dependencies
from kelley.data.survey_variance import SurveyDesign


def regress_ordinal(
    y: Floats, matrix: Floats, *, robust: bool = False, survey: SurveyDesign | None = None
) -> Regression:
    """Cumulative logits by maximum likelihood, as `regress` fits other outcomes.

    `matrix` has no intercept, and the cutpoints are left out of the result. The covariance is a
    plain sandwich with `robust`, and is linearised with `survey`.
    """
    weights = np.ones(len(y)) if survey is None else survey.weights
    used = ~np.isnan(y) & (weights > 0)
    rows, weights = matrix[used] - matrix[used].mean(axis=0), weights[used]
    kept = np.ones(matrix.shape[1], bool)
    kept[[at - 1 for at, _ in dependencies(np.insert(matrix[used], 0, 1, axis=1))]] = False
    basis, triangle = np.linalg.qr(rows[:, kept] / np.sqrt(len(rows)))
    category = np.unique_inverse(y[used]).inverse_indices
    cuts = category.max()
    # Each row's upper and lower logit is linear in the slopes and cutpoints.
    upper, lower = (
        np.hstack([-np.sqrt(len(rows)) * basis, np.eye(cuts + 1, cuts, side)[category]])
        for side in (0, -1)
    )

    def derivatives(estimate: Floats) -> tuple[float, Floats, Floats]:
        high = np.where(category < cuts, special.expit(upper @ estimate), 1.0)
        low = np.where(category > 0, special.expit(lower @ estimate), 0.0)
        rise, fall = (side * (1 - side) / (high - low) for side in (high, low))
        scores = upper * rise[:, None] - lower * fall[:, None]
        information = (scores.T * weights) @ scores
        information -= (upper.T * (weights * rise * (1 - 2 * high))) @ upper
        information += (lower.T * (weights * fall * (1 - 2 * low))) @ lower
        return float(weights @ np.log(high - low)), scores, information

    shares = np.bincount(category, weights).cumsum()[:-1] / weights.sum()
    estimate = np.append(np.zeros(kept.sum()), special.logit(shares))
    height, scores, information = derivatives(estimate)
    for _ in range(100):
        step = np.linalg.pinv(information, hermitian=True) @ (weights @ scores)
        if weights @ scores @ step < 1e-9:
            break
        with np.errstate(all="ignore"):
            while not (moved := derivatives(estimate + step))[0] >= height - 1e-9:
                step /= 2
        estimate, (height, scores, information) = estimate + step, moved

    covariance, df = np.linalg.pinv(information, hermitian=True), np.inf
    separated = bool(np.linalg.eigvalsh(information)[0] < 1e-6)
    if (robust or survey is not None) and not separated:
        influence = np.zeros((len(y), len(estimate)))
        influence[used] = scores @ covariance
        covariance = influence.T @ influence if survey is None else survey.variance(influence)
        df = np.inf if survey is None else survey.df
    to_columns = np.full((len(kept), len(estimate)), np.nan)
    to_columns[kept] = linalg.solve_triangular(triangle, np.eye(kept.sum(), len(estimate)))
    return Regression(to_columns @ estimate, to_columns @ covariance @ to_columns.T, df, separated)
