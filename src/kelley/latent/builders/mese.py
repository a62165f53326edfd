"""Regression on things that are measured with error."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from kelley.data import formulas, frames
from kelley.data.group_checks import refuse_unidentified
from kelley.data.groupings import Groups, read_right
from kelley.data.terms import quote_between
from kelley.graph.precomputed import shared
from kelley.graph.settings import new_model
from kelley.latent.between import means_of_scores, read_between
from kelley.latent.builders.effect_per_sd import add_effect_per_sd, reference_rows
from kelley.latent.builders.latent_checks import bind_latents, check_latents
from kelley.latent.builders.latent_model import LatentModel
from kelley.latent.builders.latent_rows import LatentRows
from kelley.latent.builders.mese_terms import (
    check_latent_terms,
    read_conditioning,
    read_units,
    stand_in,
    stand_in_designs,
)
from kelley.latent.likelihood import LatentLikelihood
from kelley.latent.measures.measure import Measure
from kelley.regression.families import family_named
from kelley.regression.families.gaussian import Gaussian
from kelley.regression.groups import LATENT
from kelley.regression.outcome import Outcome, read_outcome
from kelley.regression.predictor import Predictor, Scale, without_intercept
from kelley.regression.priors import POSITIVE, Priors
from kelley.regression.spread import read_spread


def mese(
    formula: str,
    data: Any,
    *,
    latent: Mapping[str, Measure] | None = None,
    family: str = "gaussian",
    conditioning: str | None = None,
    reference: str | None = None,
    spread: str | None = None,
    distribution: str = "flexible",
    unit: Any = None,
    impute: Sequence[Any] | bool = False,
    marginalize: bool = True,
    priors: Mapping[str, Any] | None = None,
    trust: Sequence[Any] = (),
    context: Mapping[str, Any] | None = None,
) -> pm.Model:
    """A regression whose latent predictors are seen only through items or scores.

    This is the mixed effects structural equations model of Junker, Schofield and Taylor (2012)::

        latents ~ Normal(conditioning terms @ conditioning_coef, latent_sd, latent_corr)
        measures ~ each measure's model, given its latent
        outcome ~ family(formula's terms @ coef)

    Parameters
    ----------
    formula
        Such as `"log_wage ~ skill + focal + C(region)"`. A latent may be transformed, and may
        interact with error-free terms or with another latent. Group effects are written as in
        lme4, such as `(1 + skill | school)`, and `between(skill)` is a school's true mean.
    data
        A pandas or polars frame, one row for each person. A row with a blank outcome still informs
        the measures. A blank covariate is an error, unless `impute` names it.
    latent
        The measure of each latent that the formula names. Without it, an ordinary regression. The
        outcome may be a latent too.
    family
        `"gaussian"`, `"student"` (heavy tails), `"bernoulli"` (logit link), `"ordinal"`
        (cumulative logit), or `"poisson"` (log link). Counts may be overdispersed, so
        `"negbinomial"` is the same model; `priors={"dispersion": 0}` makes it plain Poisson.
    conditioning
        The right side of the latents' own regression. By default, every error-free term, and an
        intercept for each of the formula's groupings.
    reference
        A boolean column marking the people whose SD `effect_per_sd` uses. By default, everyone.
    spread
        The right side of a regression for the log SDs of the latents and residuals, which is shrunk
        towards equal SDs. By default, the binary and categorical main effects that have up to 12
        levels. `"1"` gives everyone the same.
    distribution
        Of an item latent about its regression: `"flexible"` may be skewed or heavy-tailed and is
        shrunk towards `"normal"`. A latent outcome is normal, as are two or more item latents, and
        one that stands beside a `Score` before an outcome that is not Gaussian.
    unit
        The column that says which rows are one person's. They share one true value of each latent,
        and its measure may stand in one of them or be repeated in all. Add `(1 | unit)` to the
        formula for whatever else they share.
    impute
        Covariates whose blanks are modelled with the rest, so that no row is lost; or True for all.
        Whether a value is blank may depend on anything that is seen, but not on the value itself.
    marginalize
        Integrate the latents out wherever that can be done. False keeps them as variables.
    priors
        Priors or fixed numbers by key. `describe_priors` lists the keys with their defaults.
    trust
        Columns whose far-off values are real, and not codes for missing values or slips.
    context
        The user's own functions in the formula, by name.

    Returns
    -------
    pm.Model
        With the variables `coef`, `effect_per_sd`, `latent_sd`, `reliability`, `latent_corr`,
        `conditioning_coef`, `latent_spread`, `latent_skew`, the measures' own, and the family's:
        `residual_sd`, `residual_spread`, `nu`, `dispersion` or `cutpoint`. Group effects add
        `group_sd`, `group_corr`, `group_effect`, `icc` and the latents' `latent_group_sd`. A latent
        outcome adds `outcome_sd` and `outcome_reliability`.

    Examples
    --------
    >>> import kelley as kl
    >>> people = kl.simulate.recovery(seed=1)
    >>> table = kl.simulate.recovery_items()
    >>> skill = kl.Items(table.index, kind="rasch", parameters=table, scaling=1)
    >>> model = kl.mese("y ~ skill + focal", people, latent={"skill": skill})
    >>> model.coords["term"]
    ('Intercept', 'skill', 'focal')
    """
    kind, measures = family_named(family), check_latents({} if latent is None else latent)
    left, right = formulas.split_formula(formula)
    formulas.warn_of_unused_context(context, formula, conditioning, spread)
    frame, choices = frames.read_frame(data, trust=trust), Priors(priors)
    repeated = None if unit is None else read_units(frame, unit, measures, left, choices)
    if repeated:
        frame = repeated.measured_once(frame, measures.values())
    if is_latent := left in measures:
        if family != "gaussian":
            raise ValueError(
                f"The outcome {left!r} is a latent, and so continuous: its measure says how it was "
                "recorded. Drop `family`."
            )
        measures[left] = measures.pop(left)
    else:
        kind = kind.settled(left, frame, choices)
        outcome = read_outcome(left, frame, kind, context)
        kind = kind.with_values(outcome.values, left)
    latents, values = bind_latents(measures, frame, taken=[] if is_latent else [left])
    rough = {x.name: x.measure.rough_latent(values[:, x.columns]) for x in latents}
    if repeated:
        rough = {name: x[repeated.first][repeated.codes] for name, x in rough.items()}
    names = [name for name in measures if name != left]
    if is_latent:
        is_measured = ~np.isnan(values[:, latents[-1].columns]).all(axis=1)
        outcome = Outcome(left, np.where(is_measured, rough[left], np.nan), [])
    else:
        values = np.column_stack([values, outcome.values])
    right, means = quote_between(right)
    rows = LatentRows(frame, impute, [right, conditioning, spread], latents, means, values, context)
    frame = rows.frame
    design, groups = read_right(right, frame, latents=[*measures, *means], context=context)
    if not kind.has_intercept:
        design = without_intercept(
            design, f"With `family={family!r}` the cutpoints take the intercept's place."
        )
    pools_levels = bool(names) or not isinstance(kind, Gaussian)
    predictors = [Predictor(design, pools_levels=pools_levels).with_groups(groups)]
    if names:
        terms, own = read_conditioning(
            conditioning, right, groups, frame, [*measures, *means], context
        )
        if repeated:
            kept = (
                x
                for x in own.groupings
                if len(x.labels) < len(repeated.labels) and repeated.is_constant(x.codes)
            )
            terms, own = repeated.averaged(terms), own if conditioning else Groups(tuple(kept))
        given = Predictor(terms, "conditioning_coef", "conditioning", "conditioning_term", True)
        predictors.append(given.with_groups(own, LATENT, names))
    elif conditioning is not None or reference is not None or not (marginalize or measures):
        raise ValueError(
            "`conditioning`, `reference` and `marginalize` describe latents. Pass `latent=` too."
        )
    between = read_between(means, names, predictors[-1].groups)
    outcome.refuse_as_covariate([column for x in predictors for column in x.columns])
    check_latent_terms(predictors[0], names, between, left * is_latent)
    seen = ~np.isnan(outcome.values)
    refuse_unidentified(groups, design, seen, own_noise=kind.own_noise, known=between)

    by = None
    if measures or isinstance(kind, Gaussian):
        by = read_spread(spread, [x.design for x in predictors], frame, measures, context)
        outcome.refuse_as_covariate(by.columns if by else ())
    elif spread is not None and spread != "1":
        raise ValueError(
            f"With `family={family!r}` and no latent, `spread` has no SD to describe. Drop it."
        )

    is_free = np.array([not factors for factors in design.latent_factors], bool)
    plain = np.flatnonzero(~is_free & (design.matrix == 1).all(axis=0)).tolist()
    for factor in predictors[0].pooled_factors(choices, predictors[0].prior_keys(choices)):
        is_free[factor.columns] = False
    kind.warn_of_design(
        outcome.values, design.matrix[:, is_free], np.array(design.terms)[is_free].tolist()
    )
    if names:
        own_columns = slice(latents[len(names) - 1].columns.stop)
        given, is_measured = predictors[1], ~np.isnan(values[:, own_columns]).all(axis=1)
        refuse_unidentified(
            given.groups, given.design, is_measured, own_noise="the latent's own spread"
        )
    likelihood = LatentLikelihood(
        latents,
        (),
        None if is_latent else kind,
        design.latent_factors,
        plain,
        group_factors=groups.latent_factors,
        between=list(between),
        outcome=left if is_latent else None,
    )
    is_integrated = marginalize and not repeated and not any(map(choices.has, measures))
    if is_integrated and not likelihood.is_linear and likelihood.integrated().sampled:
        raise ValueError(
            "The formula is not linear in the latents, even given one of them, so they cannot be "
            "integrated out. Pass `marginalize=False`."
        )
    rough |= means_of_scores(between, predictors[-1].groups, rough)
    with new_model() as model:
        parts = LatentModel(
            rows,
            likelihood,
            values,
            predictors,
            choices,
            marginalize,
            by,
            distribution,
            between,
            repeated,
        )
        centre, size = kind.link_scale(outcome.values)
        measure = latents[-1].measure if is_latent else None
        coef = parts.parameters["coef"] = predictors[0].add_coefficients(
            choices,
            Scale(centre, size, measure is not None and not measure.sets_location),
            matrices=stand_in_designs(design, latents[: len(names)], rough),
            has_level=kind.has_intercept,
        )
        level: Any = 0.0
        if not kind.has_intercept:
            level = (shared(stand_in(design, rough).mean(axis=0)) * coef).sum()
        if measure is None or measure.sets_scale:
            parts.parameters |= kind.add_parameters(choices, outcome.values, level)
        else:
            sd = choices.variable("residual_sd", lambda name, dims: shared(1.0), bounds=POSITIVE)
            parts.parameters["residual_sd"] = sd
        if groups:
            noise = kind.residual_variance(outcome.values, parts.parameters)
            by_group = stand_in(groups, rough)
            parts.parameters |= predictors[0].add_effects(choices, [size], noise, by_group)
        if parts.spread and isinstance(kind, Gaussian):
            parts.parameters["residual_spread"] = parts.spread.add(choices, "residual_spread")
        if latents:
            parts.add_latents()
        if names:
            chosen = reference_rows(frame, reference)
            if repeated:
                chosen = np.isin(np.arange(len(frame)), repeated.first[repeated.codes[chosen]])
            add_effect_per_sd(parts, design, chosen)
        parts.finish("mese", **outcome.record())
    return model
