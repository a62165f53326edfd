"""Scoring a fit on its own data, and predicting new data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from kelley.classical.arguments import one_of
from kelley.graph.observed import OBSERVED
from kelley.results.reader import read_fit


def log_likelihood(
    idata: xr.DataTree, of: str = "all", *, latent: Mapping[str, Any] | None = None
) -> xr.DataTree:
    """A copy of the fit that is ready for `az.loo` and `az.compare`, with latents integrated out.

    `of="all"` scores all of a person's data. `of="outcome"` scores the outcome given the measures,
    so that regressions with different terms or measures compare fairly.
    """
    one_of("of", of, ("all", "outcome"))
    fit = read_fit(idata, latent=latent)
    if fit.survey is not None:
        raise ValueError(
            "Leave-one-out does not hold for a survey fit, whose draws are weighted and rescaled. "
            "Compare models fitted without `survey=`, then refit the one that you choose with it."
        )
    result = idata.copy()
    result["log_likelihood"] = xr.DataTree(fit.log_likelihood(of).to_dataset(name=OBSERVED))
    return result


def predict(
    idata: xr.DataTree,
    new_data: Any,
    seed: int | np.random.Generator | None = None,
    *,
    kind: str = "response",
    trust: Sequence[Any] = (),
    latent: Mapping[str, Any] | None = None,
    context: Mapping[str, Any] | None = None,
) -> xr.DataArray:
    """Predictive draws for new people, a retest or the next period.

    `mese` predicts the outcome, and `true_score` a retest, from the covariates and whatever
    measures the new rows have. A column named after a latent gives its true value, in the rows
    where it is not blank. Each other builder's page says what it predicts.

    Parameters
    ----------
    kind
        `"response"` draws new values. `"mean"` gives their expected value without the noise, so
        that draws differ only by what is unknown about the parameters and the row's true value.
    trust
        Columns of `new_data` whose far-off values are real, besides those that the fit trusted.
    latent, context
        A user's own measures and formula functions, passed again.

    Returns
    -------
    DataArray
        With dims `chain`, `draw` and `row`, in the order of `new_data`. A retest of several
        columns has the dim `column` too.
    """
    one_of("kind", kind, ("response", "mean"))
    fit = read_fit(idata, latent=latent, context=context, trust=trust)
    return fit.predict(new_data, np.random.default_rng(seed), kind == "mean")
