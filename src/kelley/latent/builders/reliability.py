"""Reliability: the error that a stated one implies, its limits, and the one that is reported."""

import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.data import frames
from kelley.data.collinearity import least_squares
from kelley.graph.kernel_ops import CompiledOp
from kelley.graph.precomputed import shared
from kelley.kernels.curves import information
from kelley.latent.likelihood import Integrand, Latent
from kelley.latent.measures.items import Items
from kelley.latent.measures.score import Score
from kelley.regression.priors import from_prior

if TYPE_CHECKING:
    from kelley.latent.builders.latent_model import LatentModel

_POPULATION = np.linspace(-4, 4, 24)
_POPULATION_SHARES = np.exp(-(_POPULATION**2) / 2) / np.exp(-(_POPULATION**2) / 2).sum()
_MOST_PEOPLE = 200


def implied_error_variance(model: LatentModel, at: int, score: Score) -> TensorVariable:
    """The error variance as a function of the parameters, so that it carries their uncertainty."""
    if score.reliability == 1:
        # Zero times the true variance would reach a square root, whose gradient there is infinite.
        return shared(0.0)
    latent = model.likelihood.latents[at]
    name = f"{latent.name}_stated_reliability"
    reliability = from_prior(score.reliability, "`reliability`", name, None)
    scores = model.values[:, latent.first_column]
    seen, groups = ~np.isnan(scores), None
    if score.within is not None:
        groups, _ = frames.groups(model.frame, score.within)
        contrast = np.cos(np.arange(groups.max() + 1.0) ** 2)[groups]
        if _unexplained(contrast, model.conditioning) > 1e-12:
            # The model has no means for these groups, so convert to the whole sample's reliability.
            column = np.nan_to_num(scores)[:, None]
            within, whole = (
                model.units.moments(column, seen, by)[1][0, 0] for by in (groups, None)
            )
            reliability, groups = 1 - (1 - reliability) * (within / whole) ** 2, None
    return (1 - reliability) / reliability * model.true_variance(at, seen, groups)


def mean_error_variance(model: LatentModel, score: Score) -> TensorVariable:
    """The mean square of a column of standard errors, over the rows that have a score."""
    errors = score.errors(model.frame)
    seen = np.isfinite(errors)
    return model.units.means(np.where(seen, errors, 0.0)[:, None] ** 2, seen)[0]


def conditional_reliability(model: LatentModel, at: int) -> TensorVariable:
    """The latent's share of a measure's variance, among people with equal covariates."""
    latent = model.likelihood.latents[at]
    measure, own = latent.measure, latent.own(model.parameters)
    variance = model.parameters["latent_sd"][at] ** 2
    if isinstance(measure, Score):
        return variance / (variance + measure.composite_error_variance(own))
    values = model.values[:, latent.columns]
    is_seen = ~np.isnan(values)
    tested = is_seen.any(axis=1)
    if isinstance(measure, Items):
        mean = model.units.means(model.conditioning, tested) @ model.coefficients[at]
        theta = mean + pt.sqrt(model.true_variance(at, tested)) * _POPULATION
        *curves, first_step, is_partial = measure.test(own, pt)
        shares = model.units.means(is_seen, tested)
        ratio = variance * CompiledOp(information.path, (0,))(
            theta, shares, *curves, shared(first_step), shared(is_partial)
        )
        return (ratio / (1 + ratio) * _POPULATION_SHARES).sum()
    # A user's measure has no information curve: use the posterior variance of a spread of people.
    rows = np.flatnonzero(tested)[np.argsort(measure.rough_latent(values)[tested], kind="stable")]
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, _MOST_PEOPLE).astype(int))]
    mean = shared(model.conditioning[rows]) @ model.coefficients[at]
    value = model.values[rows].copy()
    value[:, latent.columns.stop :] = np.nan
    integrand = Integrand(latent, {}, mean, variance, 0.0, 0.0)
    _, nodes, log_weights = model.likelihood.quadrature(shared(value), integrand, model.parameters)
    weights = pt.exp(log_weights)
    deviations = nodes - (weights * nodes).sum(axis=1, keepdims=True)
    return 1 - (weights * deviations**2).sum(axis=1).mean() / variance


def refuse_conflicts(
    frame: pd.DataFrame,
    latents: Sequence[Latent],
    values: np.ndarray,
    covariates: np.ndarray,
    has_outcome: bool,
) -> None:
    """Refuse a stated error that is larger than all that the other columns leave unexplained."""
    for latent in latents:
        score = latent.measure
        if not isinstance(score, Score) or score.kind is not None:
            continue
        others = [
            x.first_column for x in latents if isinstance(x.measure, Score) and x is not latent
        ]
        table = values[:, [latent.first_column, *others, *[-1] * has_outcome]]
        rows = ~np.isnan(table).any(axis=1)
        scores, predictors = table[rows, 0], np.column_stack([covariates[rows], table[rows, 1:]])
        spare = len(scores) - predictors.shape[1]
        if spare < 10 or np.ptp(scores) == 0:
            continue
        residual = _unexplained(scores, predictors)
        name = frames.show(score.columns[0])
        explained_by = (
            "the covariates" + (", the outcome" * has_outcome) + (", other scores" * bool(others))
        )
        if isinstance(score.reliability, numbers.Real):
            variance = scores.var()
            if score.within is not None:
                groups = frames.groups(frame, score.within)[0][rows]
                variance = (scores - pd.Series(scores).groupby(groups).transform("mean")).var(
                    ddof=0
                )
            if (1 - score.reliability) * variance > residual * (len(scores) - 1) / spare:
                raise ValueError(
                    f"The inputs conflict: `reliability` is {score.reliability:g} for {name}, but "
                    f"more of its variance than that is explained ({explained_by}). The smallest "
                    f"feasible reliability is {1 - residual / variance:.2f}. Check the figure, and "
                    "which variance it refers to (`within=`)."
                )
        elif score.se is not None and has_outcome:
            # True scores that do not vary are possible, but leave a slope on them undetermined.
            errors = score.errors(frame)[rows]
            if np.min(errors) ** 2 > residual * len(scores) / spare:
                raise ValueError(
                    f"The inputs conflict: `se` is at least {errors.min():g} for {name}, but only "
                    f"an SD of {residual**0.5:.3g} is left unexplained ({explained_by}). That is "
                    "the largest feasible SE. Check its units."
                )


def _unexplained(values: np.ndarray, predictors: np.ndarray) -> float:
    """The mean squared residual of a regression."""
    return float(np.mean(least_squares(predictors, values)[1] ** 2))
