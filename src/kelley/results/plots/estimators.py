"""The textbook estimators beside the model's."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import rcParams
from arviz_plots import PlotCollection

from kelley.results import compare
from kelley.results.plots.canvas import MODEL, MUTED, row_panels

_NEEDED = ("estimator", "quantity", "estimate", "lower", "upper")


def compare_estimators(
    table_or_idata: pd.DataFrame | xr.DataTree, quantities: str | Sequence[str] | None = None
) -> PlotCollection:
    """A forest plot with one panel per quantity, and the model's interval shaded across it.

    Takes a fit, or the table from `kelley.compare_estimators` or `kelley.pool_plausible_values`.
    `quantities` picks and orders the panels; the default is all of them.
    """
    table = _table(table_or_idata)
    chosen = chosen_quantities(list(table["quantity"].unique()), quantities)
    table = table[table["quantity"].isin(chosen)]
    estimators = list(table["estimator"].unique())
    collection, axes = row_panels(estimators, chosen, 3.2, dim="quantity")
    for panel, quantity in zip(axes, chosen, strict=True):
        for row in table[table["quantity"] == quantity].itertuples():
            height = estimators.index(row.estimator)
            is_model = row.estimator == "model"
            color = MODEL if is_model else MUTED
            panel.plot([row.lower, row.upper], [height, height], color=color, linewidth=2)
            panel.plot(row.estimate, height, "D" if is_model else "o", color=color)
            if is_model and np.isfinite([row.lower, row.upper]).all():
                panel.axvspan(row.lower, row.upper, color=MODEL, alpha=0.12, linewidth=0)
        left, right = panel.get_xlim()
        if left < 0 < right:
            panel.axvline(0, color=MUTED, linewidth=0.8, linestyle=":")
        panel.locator_params(axis="x", nbins=4)
        panel.set_xlabel("Estimate and interval")
        for tick in panel.get_yticklabels():
            if tick.get_text() == "model":
                tick.set(color=MODEL, fontweight="bold")
    return collection


def _table(source: pd.DataFrame | xr.DataTree) -> pd.DataFrame:
    if isinstance(source, xr.DataTree):
        return compare.compare_estimators(source)
    if not isinstance(source, pd.DataFrame):
        raise TypeError(f"Expected a fit or a table of estimators, not {type(source).__name__}.")
    if absent := [column for column in _NEEDED if column not in source]:
        raise ValueError(f"The table of estimators lacks the columns {absent}.")
    return source


def chosen_quantities(available: list[str], quantities: str | Sequence[str] | None) -> list[str]:
    if isinstance(quantities, str):
        quantities = [quantities]
    chosen = available if quantities is None else list(dict.fromkeys(quantities))
    if unknown := [name for name in chosen if name not in available]:
        raise ValueError(f"Unknown `quantities` {unknown}; the table has {available}.")
    if not chosen:
        raise ValueError("There are no quantities to plot.")
    limit = rcParams["plot.max_subplots"]
    if limit is not None and len(chosen) > limit:
        raise ValueError(f"{len(chosen)} panels are too many; pick {limit} or fewer `quantities`.")
    return chosen
