"""True values beside observed ones, and their ranking."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection

from kelley.classical import arguments as check
from kelley.results import ranking
from kelley.results import true_values as values
from kelley.results.plots.canvas import (
    MODEL,
    MUTED,
    OBSERVED,
    PALETTE,
    evenly,
    legend,
    literal,
    panels,
    refuse_many_groups,
    row_panels,
    trim_axis,
)
from kelley.results.reader import read_fit

_MOST_ROWS = 100
_MOST_POINTS, _MOST_BARS = 2000, 25
_MARKERS = "os^Dv<>P"


def true_values(
    idata: xr.DataTree,
    *,
    by: Any = None,
    name: str | None = None,
    of: str | None = None,
    **passed_again: Any,
) -> PlotCollection:
    """True against observed values, with the line on which they would be equal.

    `by` colours groups: a covariate's name, or one label for each row. By default it is the first
    covariate that forms at most eight groups. Large groups show an even spread of their people,
    and a few of each have their interval.

    With `of`, a caterpillar plot: every group's effect and its interval, from lowest to highest.
    """
    if of is not None:
        if by is not None:
            raise ValueError("`by` colours people, and `of` draws groups. Give one of them.")
        return _caterpillar(values.true_values(idata, name=name, of=of, **passed_again), of, name)
    fit = read_fit(idata, **passed_again)
    name = fit.true_value_name(name)
    table = fit.true_values(name, None)
    codes, labels = fit.groups(fit.default_grouping(len(PALETTE)) if by is None else by, len(table))
    refuse_many_groups(len(labels))

    collection, [panel] = panels([name or ""], size=(5.6, 4.8))
    for code, label in enumerate(labels):
        own = table[codes == code].dropna(subset="observed").sort_values("observed")
        points, bars = evenly(own, _MOST_POINTS), evenly(own, _MOST_BARS)
        text = literal(f"{labels.name} = {label}", lines=2) if len(labels) > 1 else None
        style: dict[str, Any] = {"color": PALETTE[code], "linewidth": 0, "marker": _MARKERS[code]}
        panel.vlines(bars["observed"], bars["lower"], bars["upper"], PALETTE[code], alpha=0.5, lw=1)
        panel.scatter(points["observed"], points["mean"], s=14, alpha=0.7, label=text, **style)
    middle = table["mean"].median()
    panel.axline((middle, middle), slope=1, color=MUTED, linestyle="--", label="true = observed")
    trim_axis(panel, "x", table["observed"], table["mean"], keep=table["mean"])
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
    levels = np.linspace(0.001, 0.999, 500)
    for column, color, style, label in curves:
        panel.plot(column.quantile(levels), levels, style, color=color, label=label, linewidth=1.2)
    trim_axis(panel, "x", table["observed"].quantile(levels), levels, keep=draws)
    panel.set(xlabel="Value", ylabel="Share at or below")
    legend(collection, columns=3)
    return collection


def rank(idata: xr.DataTree, *, show: int = 20, **options: Any) -> PlotCollection:
    """The `show` likeliest members of the set. Other options are those of `kelley.rank`."""
    show = _row_count(show)
    table = ranking.rank(idata, **options)
    side = "top" if options.get("bottom") is None else "bottom"
    size = round(table["probability"].sum())
    table = table.sort_values(["probability", "expected_rank"], ascending=[False, True]).head(show)
    collection, panel = _rows(table.index)
    bars = panel.barh(range(len(table)), table["probability"], color=MODEL, height=0.6)
    panel.bar_label(bars, fmt="%.2f", padding=2)
    panel.set(xlim=(0, 1.1), xlabel=f"Probability of truly being in the {side} {size:,}")
    return collection


def shrinkage(idata: xr.DataTree, *, show: int = 20, **options: Any) -> PlotCollection:
    """Observed beside true values, with the options of `kelley.true_values`.

    With more units than `show`, those drawn are evenly spaced in order of observed value.
    """
    show, table = _row_count(show), values.true_values(idata, **options)
    if isinstance(table.columns, pd.MultiIndex):
        raise ValueError("The fit has several latents. Pick one with `name`.")
    average = table["mean"].mean()
    table = table.dropna(subset="observed").sort_values("observed", ascending=False, kind="stable")
    table = evenly(table, show)
    collection, panel = _rows(table.index)
    heights = np.arange(len(table))
    panel.hlines(heights, table["observed"], table["mean"], MUTED, ":", linewidth=1)
    panel.hlines(heights, table["lower"], table["upper"], MODEL, linewidth=2)
    panel.plot(table["observed"], heights, "x", color=OBSERVED, label="observed")
    panel.plot(table["mean"], heights, "o", color=MODEL, label="true: mean and interval")
    panel.axvline(average, color=MUTED, linewidth=0.8, linestyle="--", label="average")
    trim_axis(panel, "x", table["observed"], heights, keep=table[["lower", "upper"]])
    panel.set_xlabel("Value")
    legend(collection, columns=3)
    return collection


def _caterpillar(table: pd.DataFrame, of: str, name: str | None) -> PlotCollection:
    table = table.sort_values("mean", kind="stable")
    places, size = np.arange(1, len(table) + 1), min(1.0, (60 / len(table)) ** 0.5)
    collection, [panel] = panels(size=(7.2, 4.2))
    is_clear = ((table["lower"] > 0) | (table["upper"] < 0)).to_numpy()
    for rows, color, label in ((is_clear, MODEL, "excludes 0"), (~is_clear, MUTED, "holds 0")):
        if rows.any():
            own = table[rows]
            panel.vlines(places[rows], own["lower"], own["upper"], color, alpha=0.7, lw=1.5 * size)
            panel.plot(
                places[rows], own["mean"], "o", color=color, ms=4 * size, label=f"interval {label}"
            )
    panel.axhline(0, color="black", linewidth=0.8, linestyle="--")
    panel.set_ylabel(literal(f"Effect on {name or 'the outcome'}", lines=1))
    panel.set_xlabel(f"{literal(of, lines=1)}, from lowest to highest")
    if len(table) <= _MOST_BARS:
        panel.set_xticks(places, [literal(x, 16, 1) for x in table.index], rotation=90)
    legend(collection, columns=2)
    return collection


def _row_count(show: int) -> int:
    if check.size("show", show) > _MOST_ROWS:
        raise ValueError(f"`show` is {show}, but at most {_MOST_ROWS} rows can be read.")
    return int(show)


def _rows(units: pd.Index) -> tuple[PlotCollection, Any]:
    collection, [panel] = row_panels(units, [""], 5.6)
    panel.set_ylabel("" if units.name is None else literal(units.name, lines=1))
    return collection, panel
