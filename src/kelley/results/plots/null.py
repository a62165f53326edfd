"""Observed change against what regression to the mean alone would give."""

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from kelley.classical.null import null_draws
from kelley.results.plots.canvas import MODEL, OBSERVED, legend, panels

_BARS = 30


def rtm_null(result: pd.DataFrame) -> PlotCollection:
    """Each bin's null distribution of mean change, with the observed change on it.

    `result` is the table from `kelley.rtm_null`, or some of its rows.
    """
    draws = null_draws(result)
    titles = [f"Bin {row.Index}: mean pretest {row.pre_mean:.4g}" for row in result.itertuples()]
    collection, axes = panels(titles, dim="bin", columns=4, size=(3.0, 3.0), sharex=True)
    for panel, row in zip(axes, result.itertuples(), strict=True):
        values = draws[row.Index].to_numpy()
        edges = _edges(values, row.n).tolist()
        panel.hist(values, edges, color=MODEL, alpha=0.55, label="Null distribution")
        panel.axvspan(row.lower, row.upper, color=MODEL, alpha=0.12, lw=0, label="Null interval")
        panel.axvline(row.change, color=OBSERVED, linewidth=2, label="Observed")
        panel.set_title(f"{panel.get_title()}\nn = {row.n}, p = {row.p_value:.2g}", size="medium")
        panel.set(xlabel="Mean change", yticks=[])
        panel.use_sticky_edges = False
        panel.set_ylim(bottom=0)
        panel.spines["left"].set_visible(False)
        panel.tick_params(labelbottom=True)
    legend(collection)
    return collection


def _edges(values: np.ndarray, n: int) -> np.ndarray:
    """Bars that each span equally many possible values, or whole scores would draw a comb."""
    span = np.ptp(values)
    if span == 0:
        return np.histogram_bin_edges(values, 1)
    # Means of whole scores move in steps of 1 / n; on a finer scale, take the step from the draws.
    step = 1 / n
    if span < 10 * step:
        step = span * np.median(np.diff(np.unique(((values - values.min()) / span).round(9))))
    width = step * np.ceil(span / _BARS / step)
    return np.arange(values.min() - step / 2, values.max() + width, width)
