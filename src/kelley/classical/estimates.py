"""The table in which estimators are compared."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from kelley.classical import arguments as check

COLUMNS = ("estimator", "quantity", "estimate", "se", "lower", "upper")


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
    return rows(estimator, quantities, estimate, se, estimate - half_width, estimate + half_width)


def rows(estimator: str, quantities: Sequence[str], *numbers: ArrayLike) -> pd.DataFrame:
    """`numbers` are the estimates, their errors, and the intervals' lower and upper ends."""
    return pd.DataFrame(dict(zip(COLUMNS, (estimator, list(quantities), *numbers), strict=True)))
