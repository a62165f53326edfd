"""Rates against chance, and what became of the units that were picked."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection
from scipy import special, stats

from kelley.classical.estimates import interval_probability
from kelley.rates.likelihood import predictor
from kelley.rates.panels import is_thin
from kelley.rates.reader import CountFit
from kelley.results.plots import canvas
from kelley.results.plots.canvas import MODEL, MUTED, OBSERVED, fit_of, legend, literal, panels
from kelley.results.summaries import interval

_MOST_POINTS = 20_000


def funnel(idata: xr.DataTree) -> PlotCollection:
    """Observed rates by exposure or trials, with the range that chance alone would give.

    With covariates or groups, each unit's rate is divided by the one that they predict. Rows from
    the start of a unit's treatment are left out, and so are all but 20,000 evenly chosen units.
    """
    fit = fit_of(idata, CountFit, "funnel")
    panel, is_binomial = fit.panel, fit.builder == "beta_binomial"
    linear = predictor(panel.covariates, fit.mean_parameters)
    predicted = special.expit(linear) if is_binomial else np.exp(linear)
    if "period_effect" in fit.record["parameters"]:
        predicted *= np.exp(fit.draws("period_effect").mean(axis=0))[panel.period_code]
    counts, sizes = panel.totals(panel.before)
    expected = panel.by_unit(panel.size * predicted * panel.before)
    counts, sizes, expected = (values[sizes > 0] for values in (counts, sizes, expected))
    mean = expected.sum() / sizes.sum()
    is_adjusted = np.ptp(panel.design, axis=0).any() or bool(panel.groups)
    if is_adjusted:
        # For proportions, the bands are those of a Poisson ratio with the same variance.
        variances = expected * (1 - expected / sizes) if is_binomial else expected
        x, y, centre = expected**2 / variances, counts / expected, 1.0
        labels = "Expected events", "Observed / expected"
        labels = ("Precision of the ratio", labels[1]) if is_binomial else labels
    else:
        x, y, centre = sizes, counts / sizes, mean
        labels = ("Trials", "Observed share") if is_binomial else ("Exposure", "Observed rate")

    grid = np.geomspace(x.min() / 1.2, x.max() * 1.2, 200)
    if is_binomial and not is_adjusted:
        grid = np.ceil(grid)
        chance = stats.binom(grid, mean)
    else:
        chance = stats.poisson(grid * centre)
    collection, [axes] = panels(size=(6.4, 4.4))
    for probability, alpha in ((0.998, 0.1), (interval_probability(), 0.2)):
        low, high = (_smooth_quantile(chance, (1 + s * probability) / 2) / grid for s in (-1, 1))
        label = f"{100 * probability:g}% if units did not differ"
        axes.fill_between(grid, low, high, color=MODEL, alpha=alpha, linewidth=0, label=label)
    shown = slice(None, None, -(-len(x) // _MOST_POINTS))
    axes.scatter(x[shown], y[shown], s=14, color=OBSERVED, alpha=0.6, linewidth=0, label="units")
    axes.axhline(centre, color=MUTED, linewidth=0.8, linestyle="--")
    canvas.trim_axis(axes, "y", x, y, keep=[*y[~is_thin(x)], *high[grid >= np.median(x)]])
    axes.set(xscale="log" if x.max() > 10 * x.min() else "linear")
    axes.set(xlabel=labels[0], ylabel=labels[1])
    legend(collection, columns=3)
    return collection


def before_after(idata: xr.DataTree) -> PlotCollection:
    """The treated units' change in rate, split into rebound and effect."""
    fit = fit_of(idata, CountFit, "before_after")
    if fit.columns.get("treatment") is None:
        raise ValueError("`plot.before_after` needs a fit of `gamma_poisson` with `treatment=`.")
    panel = fit.panel
    before, (events, exposure) = panel.rates(panel.before), panel.totals(panel.treated > 0)
    weights = np.isfinite(before) * fit.unit_weights
    start = np.average(np.nan_to_num(before), weights=weights * exposure)
    end = weights @ events / (weights @ exposure)

    collection, [axes] = panels(size=(6.4, 4.2))
    bars = axes.bar([0, 3], [start, end], color=OBSERVED, width=0.6)
    # Three figures of the larger rate, and as many decimals for every other number.
    digits = max(0, 2 - int(np.floor(np.log10(max(start, end) or 1))))
    axes.bar_label(bars, fmt=f"%.{digits}f", padding=2)
    level, names = start, ["Observed\nbefore"]
    for place, (name, color) in enumerate((("rebound", MUTED), ("effect", MODEL)), 1):
        draws = fit.draws(name)
        axes.bar(place, draws.mean(), bottom=level, color=color, width=0.6, alpha=0.8)
        axes.vlines(place, *(level + interval(draws)), color="black", linewidth=1.5)
        axes.hlines(level, place - 0.7, place - 0.3, color=MUTED, linewidth=0.8)
        low, high = interval(draws)
        ends = f"({low:.{digits}f} to {high:.{digits}f})"
        names.append(f"{name.capitalize()} {draws.mean():+.{digits}f}\n{ends}")
        level += draws.mean()
    axes.use_sticky_edges = False
    axes.set_ylim(bottom=0)
    axes.set_xticks(range(4), [*names, "Observed\nafter"])
    axes.set_ylabel(literal(f"{fit.columns['outcome']} per unit of exposure", width=40, lines=2))
    return collection


def _smooth_quantile(counts: Any, probability: float) -> np.ndarray:
    """Each count's probability is spread over the half unit on either side of it."""
    whole = counts.ppf(probability)
    return np.maximum(whole + 0.5 - (counts.cdf(whole) - probability) / counts.pmf(whole), 0)
