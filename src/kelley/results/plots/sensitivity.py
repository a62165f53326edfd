"""Estimates against an assumption."""

from collections.abc import Sequence

import pandas as pd
from arviz_plots import PlotCollection

from kelley.results.plots.canvas import MODEL, MUTED, literal, panels
from kelley.results.plots.estimators import chosen_quantities

_NEEDED = ("quantity", "estimate", "lower", "upper")


def sensitivity(
    table: pd.DataFrame, quantities: str | Sequence[str] | None = None
) -> PlotCollection:
    """Each quantity with its interval, against the assumed value. A cross marks a failed fit.

    Takes the table from `kelley.sensitivity`. `quantities` picks and orders the panels; the
    default is all but the intercept.
    """
    if not isinstance(table, pd.DataFrame) or not set(_NEEDED) <= set(table.columns[1:]):
        raise ValueError("`table` must be what `kl.sensitivity` returned.")
    name, available = table.columns[0], list(table["quantity"].unique())
    if quantities is None:
        quantities = [quantity for quantity in available if quantity != "Intercept"] or None
    chosen = chosen_quantities(available, quantities)
    collection, axes = panels(chosen, dim="quantity", size=(3.6, 3.0), sharex=True)
    for panel, quantity in zip(axes, chosen, strict=True):
        rows = table[table["quantity"] == quantity].sort_values(name)
        assumed = rows[name]
        panel.fill_between(assumed, rows["lower"], rows["upper"], color=MODEL, alpha=0.15, lw=0)
        panel.vlines(assumed, rows["lower"], rows["upper"], color=MODEL, alpha=0.4, linewidth=1)
        panel.plot(assumed, rows["estimate"], "o-", color=MODEL, markersize=4)
        failed = assumed[rows["estimate"].isna()]
        along_foot = panel.get_xaxis_transform()
        panel.plot(failed, [0.04] * len(failed), "x", color=MUTED, transform=along_foot)
        low, high = panel.get_ylim()
        if low < 0 < high:
            panel.axhline(0, color=MUTED, linewidth=0.8, linestyle=":")
        panel.tick_params(labelbottom=True)
        panel.set(xlabel=literal(f"Assumed {name}", lines=2), ylabel="Estimate and interval")
    return collection
