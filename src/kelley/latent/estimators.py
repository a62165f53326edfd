"""Textbook regressions with a score in place of each latent."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kelley.classical.estimates import wald_rows
from kelley.classical.glm import regress
from kelley.classical.pooling import rubin
from kelley.data.groupings import Groups
from kelley.latent.between import means_of_scores
from kelley.latent.latent_reader import LatentFit
from kelley.latent.likelihood import LatentLikelihood
from kelley.latent.mixed_model import mixed_rows, sd_labels
from kelley.latent.moments import latent_moments
from kelley.latent.posterior import People
from kelley.latent.terms import Latent, change_over_sd, with_scores
from kelley.regression.families.gaussian import FAMILY as GAUSSIAN
from kelley.regression.groups import LATENT
from kelley.regression.spread import PATTERNS, patterns_of
from kelley.results.reader import Fit
from kelley.results.summaries import model_rows

Scores = Mapping[str, np.ndarray]
_POOLED, _IN_MEDIAN = 20, 5


def latent_tables(fit: LatentFit, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    likelihood, terms, people = fit.likelihood, fit.labels("term"), fit.people
    latents, weights, outcome = likelihood.latents, fit.weights, likelihood.outcome
    effects = [f"effect_per_sd[{x}]" for x in likelihood.regressors if likelihood.has_regression]
    is_stacked = not likelihood.has_regression and len(latents) > 1
    quantities = (
        [f"{x}: {term}" for x in likelihood.names for term in terms]
        if is_stacked
        else terms + effects
    )

    def rows(estimator: str, scores: Scores) -> pd.DataFrame:
        estimates, errors, df = _regress(fit, {k: fit.measured_rows(x) for k, x in scores.items()})
        table = wald_rows(estimator, quantities[: len(estimates)], estimates, errors, df)
        return table[~np.isnan(estimates)]

    raw = {x.name: fit.measured_rows(_raw_score(x, people)) for x in latents}
    if likelihood.has_regression and (effects or not latents):
        own = {} if outcome is None else {outcome: raw[outcome]}
        yield rows("no control" if latents else "maximum likelihood", own)
    groups = fit.effects[""].groups if "" in fit.effects and not is_stacked else Groups()
    if latents:
        yield rows("raw score", raw)
        if groups:
            yield _mixed_rows(fit, groups, _with_means(fit, raw), rng)
        if any(latent.measure.has_curves for latent in latents):
            yield rows("ML score", {x.name: fit.observed_scores(x, people) for x in latents})
        for estimator, is_pooled in (("EAP", True), ("EAP given covariates", False)):
            yield rows(estimator, {x.name: _eap(fit, x, weights, is_pooled) for x in latents})

        chosen = rng.choice(fit.size, _POOLED, replace=fit.size < _POOLED)
        fits, kept = [], list[Scores]()
        for at in chosen:
            values = people.given(fit.parameters(at), people.uniforms(rng, 1)[:, 0]).draws
            fits.append(_regress(fit, values))
            kept += [values] * (len(kept) < _IN_MEDIAN)
        estimates, errors, dfs = map(np.array, zip(*fits, strict=True))
        if np.isfinite(estimates + errors).all():
            pooled = rubin(estimates, errors, complete_df=dfs[0])
            yield wald_rows("plausible values", quantities, pooled.estimate, pooled.se, pooled.df)
        medians = {x.name: np.median([values[x.name] for values in kept], axis=0) for x in latents}
        yield rows("median of plausible values", medians)
    variables = ["coef"] + ["effect_per_sd"] * bool(effects) + ["group_sd"] * bool(groups)
    draws = np.column_stack([fit.draws(name).reshape(fit.size, -1) for name in variables])
    yield model_rows(quantities + sd_labels(groups), draws)


def _with_means(fit: LatentFit, scores: Scores) -> Scores:
    """With the groups' mean scores in place of any `between` terms."""
    if not fit.between or not scores.keys() >= set(fit.likelihood.regressors):
        return scores
    return {**scores, **means_of_scores(fit.between, fit.effects[LATENT].groups, scores)}


def _mixed_rows(
    fit: LatentFit, groups: Groups, scores: Scores, rng: np.random.Generator
) -> pd.DataFrame:
    family, design = fit.likelihood.family, fit.people.stored["design"]
    outcome = fit.values[:, -1] if family else scores[fit.likelihood.names[-1]]
    outcome = np.where(fit.is_complete, outcome, np.nan)
    design = with_scores(design, fit.likelihood.factors, scores)
    by_group = with_scores(groups.matrix, groups.latent_factors, scores)
    return mixed_rows(
        outcome, family or GAUSSIAN, fit.labels("term"), design, groups, by_group, rng
    )


def _regress(fit: LatentFit, scores: Scores) -> tuple[np.ndarray, np.ndarray, Any]:
    """Estimates, SEs and degrees of freedom, for each of the model's quantities."""
    likelihood = fit.likelihood
    if likelihood.has_regression:
        outcome = fit.values[:, -1] if likelihood.outcome is None else scores[likelihood.outcome]
        return _regress_one(fit, outcome, scores)
    each = (np.broadcast_arrays(*_regress_one(fit, scores[x], {})) for x in likelihood.names)
    estimates, errors, dfs = map(np.concatenate, zip(*each, strict=True))
    return estimates, errors, dfs


def _regress_one(
    fit: LatentFit, outcome: np.ndarray, scores: Scores
) -> tuple[np.ndarray, np.ndarray, Any]:
    """Of each term and effect of one SD, with NaN for what `scores` cannot give."""
    likelihood, design = fit.likelihood, fit.people.stored["design"]
    controls = [name for name in likelihood.regressors if name in scores]
    used, contrasts = np.ones(design.shape[1], bool), np.eye(design.shape[1])
    if controls:
        scores, shares = _with_means(fit, scores), fit.weights * fit.data("reference")
        matrix = with_scores(design, likelihood.factors, scores)
        effects = [_effect_contrast(likelihood, x, scores, design, shares) for x in controls]
        contrasts = np.vstack([contrasts, effects])
    else:
        used[[at for at, factors in enumerate(likelihood.factors) if factors]] = False
        matrix = design[:, used]
    outcome = np.where(np.isfinite(matrix).all(axis=1) & fit.is_complete, outcome, np.nan)
    matrix = np.nan_to_num(matrix)
    if not used.any() or (~np.isnan(outcome)).sum() <= used.sum():
        return np.full(len(contrasts), np.nan), np.full(len(contrasts), np.nan), 1.0

    # A fit saved in format 1 gives the table that it gave then.
    is_robust = fit.record["format"] > 1
    result = (likelihood.family or GAUSSIAN).regress(
        outcome, matrix, robust=is_robust, survey=fit.sampling
    )
    estimates, errors, df = result.contrasts(contrasts[:, used])
    return np.where(contrasts[:, ~used].any(axis=1), np.nan, estimates), errors, df


def _effect_contrast(
    likelihood: LatentLikelihood, name: str, scores: Scores, design: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """What to weight the coefficients by for the effect of one SD of a score."""
    rows = np.isfinite(list(scores.values())).all(axis=0) & (shares > 0)
    if rows.sum() < 2:
        return np.full(design.shape[1], np.nan)
    own, shares = {other: values[rows] for other, values in scores.items()}, shares[rows]
    sd = np.sqrt(np.cov(own[name], aweights=shares))
    with np.errstate(all="ignore"):
        changes = [change_over_sd(factors, own, name, sd, np) for factors in likelihood.factors]
    return np.array(
        [np.average(x * c, weights=shares) for x, c in zip(design[rows].T, changes, strict=True)]
    )


def _raw_score(latent: Latent, people: People) -> np.ndarray:
    """Standardised, unless it is on the latent's scale already."""
    scores = latent.measure.raw_score(people.values[:, latent.columns])
    if latent.measure.is_normal or (~np.isnan(scores)).sum() < 2:
        return scores
    return (scores - np.nanmean(scores)) / (np.nanstd(scores, ddof=1) or 1.0)


def _eap(fit: LatentFit, latent: Latent, weights: np.ndarray, is_pooled: bool) -> np.ndarray:
    """Posterior means from one latent's measure alone, at the parameters' posterior means."""
    people, parameters = fit.people, fit.mean_parameters
    moments = latent_moments(fit.likelihood, latent.name, people.data, parameters, np)
    means, variances = np.broadcast_arrays(*moments)
    if is_pooled:
        centre = np.average(means, weights=weights)
        variance = np.average(variances + (means - centre) ** 2, weights=weights)
        means, variances = np.full(len(means), centre), np.full(len(means), variance)
    alone = LatentLikelihood([replace(latent, first_column=0)], (), None, (), ())
    stored = {name: x for name, x in people.stored.items() if name.endswith("_se")} | {
        "design": means[:, None],
        "spread": np.log(variances)[:, None] / 2,
    }
    own = {name: parameters[name] for name in latent.variables.values()}
    own |= {"coef": np.ones(1), "latent_sd": np.ones(1), "latent_spread": np.ones((1, 1))}
    own |= dict(zip(PATTERNS, patterns_of(np.zeros((1, 1)), np.ones(1)), strict=True))
    return People(alone, people.values[:, latent.columns], stored).given(own).means[latent.name]


def prepost_tables(fit: Fit, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    (pre, post), design = fit.values.T, fit.data("design")
    change, effects = post - pre, fit.record["effects"]
    columns = [fit.labels("term").index(term) for term in effects]

    def rows(
        estimator: str, names: list[str], y: np.ndarray, matrix: np.ndarray, at: list[int]
    ) -> pd.DataFrame:
        result = regress(y, matrix, robust=True, survey=fit.sampling)
        return wald_rows(estimator, names, *result.contrasts(np.eye(matrix.shape[1])[at]))

    for term, column in zip(effects, design[:, columns].T, strict=True):
        own = np.where(column == 1, change, np.nan)
        # A dose has no treated group whose change could be quoted.
        if np.isin(column, (0, 1)).all() and np.isfinite(own).sum() > 1:
            yield rows("raw change", [term], own, design[:, :1], [0])
    if effects:
        yield rows("difference in differences", effects, change, design, columns)
    else:
        yield rows("raw change", ["mean_change"], change, design[:, :1], [0])
    paired, adjusted = post + 0 * pre, np.column_stack([design, np.nan_to_num(pre)])
    yield rows("ANCOVA", [*effects, "pre_slope"], paired, adjusted, [*columns, -1])
    quantities, sds = [*(effects or ["mean_change"]), "pre_slope"], []
    if fit.effects:
        groups, terms = fit.effects[""].groups, [*fit.labels("term"), "pre_slope"]
        table = mixed_rows(paired, GAUSSIAN, terms, adjusted, groups, groups.matrix, rng)
        quantities, sds = quantities + sd_labels(groups), [fit.draws("group_sd")]
        yield table[table["quantity"].isin(quantities)]
    first = fit.draws("coef")[:, columns] if effects else fit.draws("mean_change")
    yield model_rows(quantities, np.column_stack([first, fit.draws("pre_slope"), *sds]))


BY_BUILDER = {"mese": latent_tables, "true_score": latent_tables, "prepost": prepost_tables}
