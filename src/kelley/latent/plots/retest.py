"""Test against retest."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection

from kelley.data import frames
from kelley.data.labels import decode_index
from kelley.results.plots.canvas import MUTED, PALETTE, legend, literal, panels, refuse_many_groups
from kelley.results.reader import read_fit

_MOST_POINTS = 3000


def prepost(
    idata_or_data: Any, *, pre: Any = None, post: Any = None, by: Any = None
) -> PlotCollection:
    """Each test against the other, with the line of no change and the least-squares line.

    The line is flatter in both directions of time, so regression to the mean is not a process.
    Takes a fit of `kelley.prepost`, whose arms get a line each, or a frame with the columns `pre`,
    `post` and optionally `by`. Whole-number scores are jittered so that ties show.
    """
    if isinstance(idata_or_data, xr.DataTree):
        if any(name is not None for name in (pre, post, by)):
            raise ValueError("A fit knows its columns. Give `pre`, `post` and `by` with a frame.")
        scores, names, codes, labels, weights = _from_fit(idata_or_data)
    else:
        scores, names, codes, labels, weights = _from_frame(idata_or_data, pre, post, by)
    paired = ~np.isnan(scores).any(axis=1) & (weights > 0)
    if paired.sum() < 2:
        raise ValueError("Fewer than two rows have both tests, so there is nothing to draw.")
    rng = np.random.default_rng(0)
    is_shown = rng.permutation(len(scores)) < _MOST_POINTS
    is_whole = (scores[paired] % 1 == 0).all(axis=0)
    points = scores + is_whole * rng.uniform(-0.25, 0.25, scores.shape)

    titles = ["Forward in time", "Backward in time"]
    collection, axes = panels(titles, dim="direction", size=(4.4, 4.8))
    for panel, (x, y) in zip(axes, [(0, 1), (1, 0)], strict=True):
        slopes = []
        for code, label in enumerate(labels):
            rows, color = paired & (codes == code), PALETTE[code]
            shown = points[rows & is_shown]
            panel.scatter(shown[:, x], shown[:, y], s=10, c=color, alpha=0.35, lw=0)
            if rows.sum() < 2 or np.ptp(scores[rows, x]) == 0:
                continue
            line = np.polynomial.Polynomial.fit(
                scores[rows, x], scores[rows, y], 1, w=np.sqrt(weights[rows])
            )
            text = f"{labels.name} = {label}" if len(labels) > 1 else "regression line"
            panel.plot(*line.linspace(2), color=color, linewidth=2, label=literal(text, lines=2))
            slopes.append(f"{line.deriv()(0):.2f}")
        middle = scores[paired, x].mean()
        panel.axline((middle, middle), slope=1, color=MUTED, linestyle="--", label="no change")
        panel.set(xlabel=literal(names[x], 44, 2), ylabel=literal(names[y], 44, 2))
        panel.set_title(f"{panel.get_title()}\nslope {', '.join(slopes)}", size="medium")
    legend(collection, columns=3)
    return collection


type _Scores = tuple[np.ndarray, list[Any], np.ndarray, pd.Index, np.ndarray]


def _from_fit(idata: xr.DataTree) -> _Scores:

    fit = read_fit(idata)
    if fit.builder != "prepost":
        fit.refuse("plot.prepost")
    codes, labels = np.zeros(len(fit.values), int), pd.Index(["all"])
    if fit.record["arms"] is not None:
        codes = fit.data("arm")
        labels = decode_index(fit.record["arms"]).rename(fit.record["treatment"])
    return fit.values, fit.labels("column"), codes, labels, fit.weights


def _from_frame(data: Any, pre: Any, post: Any, by: Any) -> _Scores:
    frame = frames.read_frame(data)
    if pre is None or post is None:
        raise ValueError("With a frame, name its columns: `pre=` and `post=`.")
    scores = np.column_stack([frames.numbers(frame, x, allow_missing=True) for x in (pre, post)])
    codes, labels = np.zeros(len(frame), int), pd.Index(["all"])
    if by is not None:
        codes, labels = frames.groups(frame, by)
    refuse_many_groups(len(labels))
    return scores, [pre, post], codes, labels.rename(by), np.ones(len(frame))
