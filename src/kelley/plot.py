"""Figures from fits and tables. Each function returns an ArviZ `PlotCollection`."""

from kelley.latent.plots.classification import classification
from kelley.latent.plots.items import information, item_fit
from kelley.latent.plots.retest import prepost
from kelley.rates.plots import before_after, funnel
from kelley.results.plots.estimators import compare_estimators
from kelley.results.plots.null import rtm_null
from kelley.results.plots.sensitivity import sensitivity
from kelley.results.plots.true_values import plausible_values, rank, shrinkage, true_values
from kelley.selection.plots import range_restriction, selection_residuals

__all__ = [
    "before_after",
    "classification",
    "compare_estimators",
    "funnel",
    "information",
    "item_fit",
    "plausible_values",
    "prepost",
    "range_restriction",
    "rank",
    "rtm_null",
    "selection_residuals",
    "sensitivity",
    "shrinkage",
    "true_values",
]
