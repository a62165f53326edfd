"""Who is truly highest or lowest."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from kelley.classical import arguments as check
from kelley.results.group_values import values_of
from kelley.results.reader import read_fit

_LEAST_DRAWS, _CELLS_IN_ALL = 400, 200_000_000


def rank(
    idata: xr.DataTree,
    *,
    top: float | None = None,
    bottom: float | None = None,
    draws: int | None = None,
    seed: int | np.random.Generator | None = 0,
    name: str | None = None,
    of: str | None = None,
    latent: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Each unit's chance of truly being among the highest or the lowest.

    Draws are ranked one at a time, so memory grows only with the number of units.

    Parameters
    ----------
    idata
        A fit of `gamma_poisson`, `beta_binomial`, `true_score` or `mese`, or any with groups.
    top, bottom
        A number of units, or a share between 0 and 1. By default the top tenth.
    draws
        How many rankings to draw. By default one for each posterior draw, falling to 400 from half
        a million units. A probability's Monte Carlo error is at most `0.5 / sqrt(draws)`.
    name, latent
        Which latent, if there are several, and a user's own measures passed again.
    of
        A grouping such as `"school"`, to rank its groups' effects, as in `true_values`.

    Returns
    -------
    DataFrame
        Indexed like `true_values`, with its `observed` and `mean`. `probability` is that of being
        in the set, and in `expected_rank` 1 is the set's extreme end. `excess` is `observed` less
        the average true value; `luck`, `observed` less `mean`, is the part that will not last.
    """
    if top is not None and bottom is not None:
        raise ValueError("Give `top` or `bottom`, not both.")
    draws = None if draws is None else check.size("draws", draws)
    fit, rng = read_fit(idata, latent=latent), np.random.default_rng(seed)
    source = values_of(fit, of, name)
    units = len(source.true_value_labels(name))
    argument, wanted = (
        ("top", 0.1 if top is None else top) if bottom is None else ("bottom", bottom)
    )
    size = _set_size(argument, wanted, units)
    draws = draws or min(fit.size, max(_LEAST_DRAWS, _CELLS_IN_ALL // units))
    _, true_values = source.true_value_draws(name, np.arange(draws) * fit.size // draws, rng)

    ranks, hits, positions = np.zeros(units), np.zeros(units), np.arange(1.0, units + 1)
    for values in true_values:
        keys = -values if bottom is None else values
        order = np.argsort(keys)
        in_order = keys[order]
        if (in_order[1:] == in_order[:-1]).any():
            # Tied units share their places equally.
            before, through = (np.searchsorted(in_order, in_order, s) for s in ("left", "right"))
            ranks[order] += (before + through + 1) / 2
            hits[order] += np.clip((size - before) / (through - before), 0, 1)
        else:
            ranks[order] += positions
            hits[order[:size]] += 1

    table = source.true_means(name)
    return table.assign(
        probability=hits / draws,
        expected_rank=ranks / draws,
        excess=table["observed"] - table["mean"].mean(),
        luck=table["observed"] - table["mean"],
    )


def _set_size(argument: str, wanted: Any, units: int) -> int:
    if isinstance(wanted, numbers.Real) and not isinstance(wanted, bool):
        if 0 < float(wanted) < 1:
            return max(1, round(float(wanted) * units))
        if isinstance(wanted, numbers.Integral) and 1 <= int(wanted) <= units:
            return int(wanted)
    raise ValueError(
        f"`{argument}` must be a whole number from 1 to {units:,}, or a share between 0 and 1, "
        f"not {wanted!r}."
    )
