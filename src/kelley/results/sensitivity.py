"""How a model's answer depends on an assumption, such as a score's reliability."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from kelley.classical.estimates import COLUMNS
from kelley.data.frames import listing
from kelley.fitting.many import fit_many
from kelley.results.summaries import model_rows


def sensitivity(
    build: Callable[[Any], Any],
    values: Iterable[float],
    *,
    name: str = "reliability",
    var_names: str | Sequence[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Fit a model under each of several assumed values, and tabulate its coefficients.

    Parameters
    ----------
    build
        Takes one value, and returns a model or `(model, survey)`.
    values
        The numbers to assume. One that the data rule out gives a warning and blank rows.
    name
        What the values are, which names the first column.
    var_names
        The variables to report. By default `coef`, and `effect_per_sd` if the model has it.
    options
        Passed to `fit_many`, such as `seed`, `survey` or `executor`.

    Returns
    -------
    DataFrame
        Columns `name`, `quantity`, `estimate`, `se`, `lower` and `upper`, for
        `kl.plot.sensitivity`.
    """
    assumed = list(values) if isinstance(values, Iterable) else []
    if not assumed or not all(isinstance(x, numbers.Real) and np.isfinite(x) for x in assumed):
        raise ValueError("`values` must list finite numbers, such as `[0.7, 0.8, 0.9, 1]`.")
    if name in COLUMNS:
        raise ValueError(f"`name` cannot be {name!r}, which is another column of the table.")
    assumed = sorted(set(assumed))
    chosen = [var_names] if isinstance(var_names, str) else list(var_names or ())

    def checked_build(value: float) -> Any:
        built = build(value)
        model = built[0] if isinstance(built, tuple) else built
        if hasattr(model, "named_vars"):
            known = [variable.name for variable in (*model.free_RVs, *model.deterministics)]
            if unknown := [x for x in chosen or ["coef"] if x not in known]:
                raise ValueError(
                    f"The model has no variable {listing(unknown)}. Choose `var_names` from "
                    f"{listing(known, 30)}."
                )
        return built

    fits = fit_many(checked_build, {value: value for value in assumed}, **options)
    tables = {
        value: _rows(idata["posterior"].to_dataset(), chosen) for value, idata in fits.items()
    }
    blank = next(iter(tables.values()))[["quantity"]]
    table = pd.concat([tables.get(x, blank).assign(**{name: x}) for x in assumed])
    return table[[name, *COLUMNS[1:]]].reset_index(drop=True)


def _rows(posterior: xr.Dataset, chosen: Sequence[str]) -> pd.DataFrame:
    tables = []
    for name in chosen or [x for x in ("coef", "effect_per_sd") if x in posterior]:
        draws = posterior[name]
        axes = [map(str, draws[dim].to_numpy()) for dim in draws.dims[2:]]
        labels = list(map(", ".join, itertools.product(*axes)))
        if name != "coef":
            labels = [f"{name}[{label}]" if axes else name for label in labels]
        tables.append(model_rows(labels, np.concatenate(draws.to_numpy())))
    return pd.concat(tables)
