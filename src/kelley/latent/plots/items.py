"""Item fit and test information."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection

from kelley.latent import item_checks
from kelley.results.plots.canvas import MODEL, MUTED, OBSERVED, legend, literal, panels, table_of

_MOST_LABELS, _MOST_FLAGS = 40, 10


def item_fit(table_or_idata: pd.DataFrame | xr.DataTree, **options: Any) -> PlotCollection:
    """Each item's outfit against the interval in replicated data. Takes a fit or its table.

    With over 40 items, only the ten that are furthest outside their intervals are named.
    """
    table = table_of(table_or_idata, item_checks.item_fit, **options)
    places = np.arange(len(table))
    outfit, lower, upper = (table[name].to_numpy() for name in ("outfit", "lower", "upper"))
    excess = np.nan_to_num(np.maximum(outfit - upper, lower - outfit))
    height = 1.4 + 0.24 * min(len(table), _MOST_LABELS)
    collection, [panel] = panels(size=(5.0, height), margin=1.5)
    panel.hlines(places, lower, upper, MUTED, alpha=0.6, label="replicated data")
    for chosen, color, marker, label in (
        (excess <= 0, MODEL, "o", "observed"),
        (excess > 0, OBSERVED, "D", "observed, outside"),
    ):
        panel.plot(outfit[chosen], places[chosen], marker, color=color, markersize=4, label=label)
    panel.axvline(1, color=MUTED, linewidth=0.8, linestyle=":")
    if len(table) <= _MOST_LABELS:
        panel.set_yticks(places, [literal(name, lines=1) for name in table.index])
    else:
        for at in np.argsort(-excess)[: min(_MOST_FLAGS, (excess > 0).sum())]:
            text = literal(table.index[at], lines=1)
            panel.annotate(text, (outfit[at], at), (5, -3), textcoords="offset points", fontsize=8)
    panel.set(xlabel="Outfit (mean squared standardised residual)", ylabel="Item")
    panel.set_ylim(len(table) - 0.5, -0.5)
    legend(collection)
    return collection


def information(source: Any, **options: Any) -> PlotCollection:
    """A test's information and standard error. Takes a fit, fixed `Items`, or their table."""
    table = table_of(source, item_checks.information, **options)
    if "information" not in table:
        raise ValueError("This plots the whole test. Leave `by_item` off.")
    collection, axes = panels(["Information", "Standard error"], sharex=True)
    labels = {"information": "1 / squared standard error", "se": "In the latent's units"}
    for panel, (column, label) in zip(axes, labels.items(), strict=True):
        panel.plot(table["theta"], table[column], color=MODEL)
        panel.set(xlabel="Latent value", ylabel=label, ylim=(0, None))
    return collection
