"""Each person's or unit's true value."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from kelley.classical import arguments as check
from kelley.data.limits import refuse_many_draws
from kelley.results.group_values import values_of
from kelley.results.reader import read_fit


def true_values(
    idata: xr.DataTree,
    *,
    name: str | None = None,
    of: str | None = None,
    new_data: Any = None,
    trust: Sequence[Any] = (),
    latent: Mapping[str, Any] | None = None,
    context: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Abilities, true scores or rates, with the uncertainty of the model's parameters.

    Parameters
    ----------
    idata
        A fit. Under `mese`, a person's outcome counts as evidence too.
    name
        Which latent. With several and no name, the columns have the latent as a first level.
    of
        A grouping such as `"school"`, for each school's intercept effect, or a slope such as
        `"x|school"`. With `name`, the effects are on that latent and not on the outcome.
    new_data
        Other rows to score with the fitted model, in place of its own.
    trust
        Columns of `new_data` whose far-off values are real, besides those that the fit trusted.
    latent, context
        A user's own measures and formula functions, passed again.

    Returns
    -------
    DataFrame
        Indexed like the input, or by unit: `observed` (for items, the ML score), `mean`, `sd`,
        `lower`, `upper`, and `weight`, the share that rests on the unit's own data. A group's
        `observed` is its effect from its own rows alone, before shrinking.
    """
    if new_data is None and trust is not None and np.size(trust):
        raise ValueError("`trust` describes `new_data`. Pass that, or drop it.")
    fit = read_fit(idata, latent=latent, context=context, trust=trust)
    return values_of(fit, of, name).true_values(name, new_data)


def plausible_values(
    idata: xr.DataTree,
    n: int = 10,
    seed: int | np.random.Generator | None = None,
    *,
    name: str | None = None,
    of: str | None = None,
    latent: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """`n` posterior draws of the true values, in the columns `pv1`, `pv2`, ...

    Each column uses another draw of the parameters, so Rubin's rules apply. Under `mese` they are
    drawn given the outcome, as they must be to serve as predictors of it. With several latents,
    `name` picks one; the same seed gives columns that belong together. `of` names a grouping,
    as in `true_values`.
    """
    n = check.size("n", n)
    fit, rng = read_fit(idata, latent=latent), np.random.default_rng(seed)
    source = values_of(fit, of, name)
    refuse_many_draws(n, len(source.true_value_labels(name)), "Lower `n`.")
    index, draws = source.true_value_draws(name, rng.choice(fit.size, n, replace=n > fit.size), rng)
    return pd.DataFrame({f"pv{at}": draw for at, draw in enumerate(draws, 1)}, index=index)
