"""Regression on things that are measured with error."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from kelley.data import formulas, frames
from kelley.data.formulas import Design
from kelley.graph.precomputed import shared
from kelley.graph.settings import new_model
from kelley.latent.builders.latent_model import LatentModel, bind_latents, check_latents
from kelley.latent.likelihood import LatentLikelihood
from kelley.latent.measures.measure import Measure
from kelley.latent.terms import Latent, change_over_sd, factors_value
from kelley.regression.families import family_named
from kelley.regression.families.gaussian import Gaussian
from kelley.regression.outcome import read_outcome
from kelley.regression.predictor import Predictor, Scale, without_intercept
from kelley.regression.priors import Priors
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
        Such as `"log_wage ~ skill + focal + C(region)"`. A latent may interact with error-free
        terms; any other transform of it needs `marginalize=False`.
    data
        A pandas or polars frame, one row for each person. A row with a blank outcome still informs
        the measures. A blank covariate is an error.
    latent
        The measure of each latent that the formula names. Without it, an ordinary regression.
    family
        `"gaussian"`, `"student"` (heavy tails), `"bernoulli"` (logit link), `"ordinal"`
        (cumulative logit), or `"poisson"` (log link). Counts may be overdispersed, so
        `"negbinomial"` is the same model; `priors={"dispersion": 0}` makes it plain Poisson.
    conditioning
        The right side of the latents' own regression. By default, every error-free term.
    reference
        A boolean column marking the people whose SD `effect_per_sd` uses. By default, everyone.
    spread
        The right side of a regression for the log SDs of the latents and residuals, which is shrunk
        towards equal SDs. By default, the binary and categorical main effects that have up to 12
        levels. `"1"` gives everyone the same.
    distribution
        Of an item latent about its regression: `"flexible"` may be skewed or heavy-tailed and is
        shrunk towards `"normal"`. Two or more item latents are normal.
    marginalize
        Integrate the latents out wherever one integral does it. False keeps them as variables.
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
        `residual_sd`, `residual_spread`, `nu`, `dispersion` or `cutpoint`.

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
    if left in measures:
        raise ValueError(f"The outcome {left!r} is a latent. Use `true_score` for that.")
    kind = kind.settled(left, frame, choices)
    outcome = read_outcome(left, frame, kind, context)
    kind = kind.with_values(outcome.values, left)
    design = formulas.build_design(right, frame, latents=measures, context=context)
    outcome.refuse_as_covariate(design.columns)
    _check_latent_terms(design, measures, marginalize and not any(map(choices.has, measures)))

    if not kind.has_intercept:
        design = without_intercept(
            design, f"With `family={family!r}` the cutpoints take the intercept's place."
        )
    predictors = [Predictor(design, pools_levels=bool(measures) or not isinstance(kind, Gaussian))]
    if measures:
        if conditioning is None:
            conditioning = formulas.error_free_part(right, measures, frame=frame, context=context)
        right = conditioning.strip().removeprefix("~")
        given = formulas.build_design(right, frame, latents=measures, context=context)
        if any(given.latent_factors):
            raise ValueError("`conditioning` cannot name a latent. List error-free terms only.")
        outcome.refuse_as_covariate(given.columns)
        predictors.append(
            Predictor(
                given, "conditioning_coef", "conditioning", "conditioning_term", pools_levels=True
            )
        )
    elif conditioning is not None or reference is not None or not marginalize:
        raise ValueError(
            "`conditioning`, `reference` and `marginalize` describe latents. Pass `latent=` too."
        )

    by = None
    if measures or isinstance(kind, Gaussian):
        by = read_spread(spread, [x.design for x in predictors], frame, measures, context)
        outcome.refuse_as_covariate(by.columns if by else ())
    elif spread is not None and spread != "1":
        raise ValueError(
            f"With `family={family!r}` and no latent, `spread` has no SD to describe. Drop it."
        )

    latents, values = bind_latents(measures, frame, taken=[left])
    values = np.column_stack([values, outcome.values])
    is_free = np.array([not factors for factors in design.latent_factors], bool)
    plain = np.flatnonzero(~is_free & (design.matrix == 1).all(axis=0)).tolist()
    for factor in predictors[0].pooled_factors(choices):
        is_free[factor.columns] = False
    kind.warn_of_design(
        outcome.values, design.matrix[:, is_free], np.array(design.terms)[is_free].tolist()
    )
    likelihood = LatentLikelihood(latents, (), kind, design.latent_factors, plain)
    with new_model() as model:
        parts = LatentModel(
            frame, likelihood, values, predictors, choices, marginalize, by, distribution
        )
        coef = parts.parameters["coef"] = predictors[0].add_coefficients(
            choices,
            Scale(*kind.link_scale(outcome.values)),
            matrices=_stand_in_designs(design, latents, values),
            has_level=kind.has_intercept,
        )
        centre: Any = 0.0
        if not kind.has_intercept:
            means = [matrix.mean(axis=0) for matrix in _stand_in_designs(design, latents, values)]
            centre = shared(np.mean(means, axis=0)) @ coef
        parts.parameters |= kind.add_parameters(choices, outcome.values, centre)
        if parts.spread and isinstance(kind, Gaussian):
            parts.parameters["residual_spread"] = parts.spread.add(choices, "residual_spread")
        if latents:
            parts.add_latents()
            _add_effect_per_sd(parts, design, _reference_rows(frame, reference))
        parts.finish("mese", **outcome.record())
    return model


def _check_latent_terms(design: Design, names: Mapping[str, Measure], marginalize: bool) -> None:
    for term, factors in zip(design.terms, design.latent_factors, strict=True):
        if marginalize and (len(factors) > 1 or not names.keys() >= set(factors)):
            raise ValueError(
                f"The term {term!r} is not linear in a latent, so it cannot be integrated out. "
                "Pass `marginalize=False`."
            )
    used = {
        word
        for factors in design.latent_factors
        for x in factors
        for word in (x, *re.findall(r"`([^`]*)`", x), *re.findall(r"\w+", x))
    }
    if unused := [name for name in names if name not in used]:
        raise ValueError(
            f"The formula does not use the latent {frames.listing(unused)}. Add it to the right "
            "side, or drop it from `latent`."
        )


def _stand_in_designs(
    design: Design, latents: Sequence[Latent], values: np.ndarray
) -> Iterator[np.ndarray]:
    """The design with each latent a little either side of a rough score, to scale the prior."""
    if not latents:
        yield design.matrix
    rough = {x.name: x.measure.rough_latent(values[:, x.columns]) for x in latents}
    for latent in latents:
        for side in (-0.3, 0.3):
            moved = rough | {latent.name: rough[latent.name] + side * latent.measure.unit}
            matrix = design.matrix.copy()
            with np.errstate(all="ignore"):
                for at, factors in enumerate(design.latent_factors):
                    matrix[:, at] *= factors_value(factors, moved, np)
            yield np.nan_to_num(matrix, copy=False, posinf=0, neginf=0)


def _reference_rows(frame: pd.DataFrame, reference: str | None) -> np.ndarray:
    chosen = np.ones(len(frame), bool) if reference is None else frames.flags(frame, reference) == 1
    if not chosen.any():
        raise ValueError(f"`reference` column {reference!r} is true in no row. Mark the group.")
    return chosen


def _add_effect_per_sd(parts: LatentModel, design: Design, reference: np.ndarray) -> None:
    """Each latent's slope, averaged over the reference group, times its SD there."""
    pm.Data("reference", reference.astype(np.int8), dims="row")
    means = parts.units.means(design.matrix, reference)
    coef, effects = parts.parameters["coef"], []
    for population in parts.populations:
        name, sd = population.name, pt.sqrt(population.variance(reference))
        is_linear = shared([float(factors == (name,)) for factors in design.latent_factors])
        effect = (coef * means * is_linear).sum() * sd
        for term, factors in enumerate(design.latent_factors):
            if factors and (len(factors) > 1 or factors[0] not in parts.names):
                # A transformed latent contributes its mean change over one SD about each person.
                change = change_over_sd(factors, parts.draws, name, sd, pt)
                shares = shared(design.matrix[:, term] * reference / reference.sum())
                effect += coef[term] * (shares * change).sum()
        effects.append(effect)
    pm.Deterministic("effect_per_sd", pt.stack(effects), dims="latent")
