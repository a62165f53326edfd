"""Intervals and table rows from draws, as wide and of the kind that ArviZ's `rcParams` say."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from arviz_base import rcParams
from arviz_stats.base import array_stats

from kelley.classical.estimates import interval_probability, rows


def interval(draws: np.ndarray) -> np.ndarray:
    """The lower and upper ends, from draws along the first axis."""
    probability = interval_probability()
    if rcParams["stats.ci_kind"] == "hdi":
        return np.moveaxis(array_stats.hdi(draws, probability, axis=0), -1, 0)
    # Hazen's rule, which is unbiased for draws placed at the middles of equal strata. Sorting is
    # several times quicker than `np.quantile`.
    ordered = np.array(np.moveaxis(draws, 0, -1), float, order="C")
    ordered.sort()
    places = len(draws) * (1 + np.array([-probability, probability])) / 2 - 0.5
    below, share = np.divmod(places.clip(0, len(draws) - 1), 1)
    low, high = (ordered.take(below.astype(int) + at, axis=-1, mode="clip") for at in (0, 1))
    ends = np.where(np.isnan(ordered[..., -1:]), np.nan, low + share * (high - low))
    return np.moveaxis(ends, -1, 0)


def model_rows(quantities: Sequence[str], draws: np.ndarray) -> pd.DataFrame:
    """The model's rows of `compare_estimators`, from draws (draw, quantity)."""
    draws = draws.reshape(len(draws), len(quantities))
    return rows("model", quantities, draws.mean(axis=0), draws.std(axis=0), *interval(draws))


THIN = "Thin the fit first, as in `idata.sel(draw=slice(None, None, 10))`."
