"""The textbook estimators beside the model's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from kelley.results.reader import family_part, read_fit


def compare_estimators(
    idata: xr.DataTree, *, seed: int | None = 0, latent: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """What the usual shortcuts give on the same data, with the model's answer last.

    Each builder's page lists its estimators. `seed` governs those that draw, such as plausible
    values. `latent` passes a user's own measures again.

    Returns
    -------
    DataFrame
        Columns `estimator`, `quantity`, `estimate`, `se`, `lower` and `upper`. The model's rows
        have the estimator `"model"`, with the posterior mean and SD. For `range_restriction`,
        whose correlations have skewed posteriors, the estimate is the median.
    """
    fit = read_fit(idata, latent=latent)
    tables = family_part(fit.builder, "estimators")(fit, np.random.default_rng(seed))
    return pd.concat(tables, ignore_index=True)
