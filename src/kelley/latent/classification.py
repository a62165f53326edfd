"""How well a cutoff on a score finds those who are truly above it."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from kelley.classical.arguments import one_of
from kelley.latent.latent_reader import LatentFit
from kelley.results.reader import read_fit

_DRAWS = 250


def classification(
    idata: xr.DataTree,
    cutoff: float,
    *,
    by: Any = None,
    select_on: str = "observed",
    name: str | None = None,
    latent: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Select the fitted people who score above `cutoff`, and see who is truly above it.

    Group-conditional estimates are for research on groups. Selecting individuals on them treats
    equal scores differently, and is unlawful in many places.

    Parameters
    ----------
    by
        A covariate's name, or one label for each row.
    select_on
        `"observed"` for the score itself, or `"estimate"` for the posterior mean of the true value.
    name, latent
        Which latent, and a user's own measures, as in `true_values`.

    Returns
    -------
    DataFrame
        By group, among the `n` people with a score: the shares `selected` and `qualified` (truly
        above), `precision` (qualified, given selected), `sensitivity` and `specificity`. A share
        of nobody is NaN.
    """
    one_of("select_on", select_on, ("observed", "estimate"))
    if not isinstance(cutoff, numbers.Real) or not np.isfinite(cutoff):
        raise ValueError(f"`cutoff` must be a finite number on the latent's scale, not {cutoff!r}.")
    fit = read_fit(idata, latent=latent)
    if not isinstance(fit, LatentFit):
        fit.refuse("classification")
    codes, labels = fit.groups(by, len(fit.index))
    chosen, people = fit.latent(name), fit.people
    rng, draws = (
        np.random.default_rng(0),
        fit.thinned(fit.size if people.likelihood.sampled else _DRAWS),
    )
    estimate, chance = np.zeros((2, len(people)))
    # Each person passes through every stratum once, which makes their chance nearly exact.
    starts = rng.random((people.uniform_count, len(people)))
    strata = rng.permutation(len(draws))[:, None] / len(draws)
    for result in fit.conditionals(people, draws, lambda run: (starts[:, None] + strata[run]) % 1):
        estimate += result.means[chosen.name].sum(axis=0) / len(draws)
        chance += (result.draws[chosen.name] > cutoff).sum(axis=0) / len(draws)

    observed = fit.observed_scores(chosen, people)
    is_scored = ~np.isnan(observed)
    selected = (observed if select_on == "observed" else estimate) > cutoff
    weights = is_scored * fit.weights

    def share(part: Any, whole: Any) -> np.ndarray:
        top, bottom = (np.bincount(codes, weights * x, len(labels)) for x in (part, whole))
        return top / np.where(bottom > 0, bottom, np.nan)

    columns = {
        "n": np.bincount(codes[is_scored], minlength=len(labels)),
        "selected": share(selected, 1),
        "qualified": share(chance, 1),
        "precision": share(selected * chance, selected),
        "sensitivity": share(selected * chance, chance),
        "specificity": share(~selected * (1 - chance), 1 - chance),
    }
    return pd.DataFrame(columns, index=labels)
