"""What a cutoff does with true values."""

from typing import Any

import xarray as xr
from arviz_plots import PlotCollection

from kelley.latent import classification as cutoffs
from kelley.results.plots.canvas import MODEL, literal, panels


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
