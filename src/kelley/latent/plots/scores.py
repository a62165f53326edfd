"""True values, and what a cutoff does with them."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection

from kelley.latent import classification as cutoffs
from kelley.latent.reader import LatentFit
from kelley.results import true_values as values
from kelley.results.plots.canvas import MODEL, MUTED, OBSERVED, PALETTE, legend, literal, panels
from kelley.results.reader import read_fit

_MOST_POINTS, _MOST_BARS = 2000, 25
_MARKERS = "os^Dv<>P"


def true_values(
    idata: xr.DataTree, *, by: Any = None, name: str | None = None, **passed_again: Any
) -> PlotCollection:
    """True against observed values, with the line on which they would be equal.

    `by` colours groups: a covariate's name, or one label for each row. By default it is the first
    covariate that forms at most eight groups. Large groups show an even spread of their people,
    and a few of each have their interval.
    """
    fit = read_fit(idata, **passed_again)
    if isinstance(fit, LatentFit):
        name = fit.latent(name).name
        few = (name for name in fit.record["groups"] if len(fit.groups(name)[1]) <= len(PALETTE))
        codes, labels = fit.groups(next(few, None) if by is None else by)
    elif by is not None:
        fit.refuse("by=")
    table = fit.true_values(name, None)
    if not isinstance(fit, LatentFit):
        codes, labels = np.zeros(len(table), int), pd.Index(["all"])
    if len(labels) > len(PALETTE):
        raise ValueError(
            f"`by` has {len(labels)} groups; at most {len(PALETTE)} can be told apart."
        )

    collection, [panel] = panels([name or ""], size=(5.6, 4.8))
    for code, label in enumerate(labels):
        own = table[codes == code].dropna(subset="observed").sort_values("observed")
        points, bars = _spread(own, _MOST_POINTS), _spread(own, _MOST_BARS)
        text = literal(f"{labels.name} = {label}", lines=2) if len(labels) > 1 else None
        style: dict[str, Any] = {"color": PALETTE[code], "linewidth": 0, "marker": _MARKERS[code]}
        panel.vlines(bars["observed"], bars["lower"], bars["upper"], PALETTE[code], alpha=0.5, lw=1)
        panel.scatter(points["observed"], points["mean"], s=14, alpha=0.7, label=text, **style)
    middle = table["mean"].median()
    panel.axline((middle, middle), slope=1, color=MUTED, linestyle="--", label="true = observed")
    panel.set(xlabel="Observed value", ylabel="True value: mean and interval")
    legend(collection, columns=2)
    return collection


def plausible_values(
    idata: xr.DataTree, n: int = 5, seed: int | None = 0, *, name: str | None = None, **more: Any
) -> PlotCollection:
    """The distribution of plausible values, between shrunken means and noisy observed scores."""
    draws = values.plausible_values(idata, n, seed, name=name, **more)
    table = values.true_values(idata, name=name, **more)
    collection, [panel] = panels([name or ""], size=(6.0, 3.8))
    curves = [
        (table["observed"], OBSERVED, "--", "observed"),
        (table["mean"], MUTED, ":", "posterior means"),
    ]
    curves += [(draws[column], MODEL, "-", "plausible values") for column in draws]
    for column, color, style, label in curves:
        levels = np.linspace(0.001, 0.999, 500)
        panel.plot(column.quantile(levels), levels, style, color=color, label=label, linewidth=1.2)
    panel.set(xlabel="Value", ylabel="Share at or below")
    legend(collection)
    return collection


def classification(idata: xr.DataTree, cutoff: float, **options: Any) -> PlotCollection:
    """Precision, sensitivity and specificity by group, with `kelley.classification`'s options."""
    table = cutoffs.classification(idata, cutoff, **options)
    measures = ["precision", "sensitivity", "specificity"]
    size = (2.8, 1.3 + 0.45 * len(table))
    collection, axes = panels(measures, dim="measure", size=size, margin=1.5, sharey=True)
    for panel, measure in zip(axes, measures, strict=True):
        bars = panel.barh(range(len(table)), table[measure], color=MODEL, height=0.6)
        panel.bar_label(bars, fmt="%.2f", padding=2)
        panel.set_yticks(range(len(table)), [literal(label, lines=2) for label in table.index])
        panel.set(xlim=(0, 1.18), xticks=[0, 0.5, 1], ylim=(len(table) - 0.5, -0.5))
        panel.set_xlabel(f"Share, at a cutoff of {cutoff:g}")
    axes[0].set_ylabel(literal(table.index.name))
    return collection


def _spread(table: pd.DataFrame, count: int) -> pd.DataFrame:
    return table.iloc[np.linspace(0, len(table) - 1, min(count, len(table))).astype(int)]
