"""Regression on things that are measured with error."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from kelley.classical.arguments import one_of
from kelley.data import formulas, frames
from kelley.data.formulas import Design
from kelley.graph.precomputed import shared
from kelley.graph.settings import new_model
from kelley.graph.units import finish
from kelley.latent.builders.latent_model import (
    LatentModel,
    bind_latents,
    check_latents,
    refuse_reuse,
)
from kelley.latent.builders.reliability import refuse_conflicts
from kelley.latent.likelihood import (
    Latent,
    LatentLikelihood,
    change_over_sd,
    factors_value,
)
from kelley.latent.measures.measure import Measure
from kelley.regression import families
from kelley.regression.predictor import PRIOR_WIDTH, add_coef, coefficients
from kelley.regression.priors import POSITIVE, Priors


def mese(
    formula: str,
    data: Any,
    *,
    latent: Mapping[str, Measure] | None = None,
    family: str = "gaussian",
    conditioning: str | None = None,
    reference: str | None = None,
    marginalize: bool = True,
    priors: Mapping[str, Any] | None = None,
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
        `"gaussian"`, `"bernoulli"` (logit link) or `"poisson"` (log link).
    conditioning
        The right side of the latents' own regression. By default, every error-free term.
    reference
        A boolean column marking the people whose SD `effect_per_sd` uses. By default, everyone.
    marginalize
        Integrate the latents out wherever one integral does it. False keeps them as variables.
    priors
        Priors or fixed numbers by key. `describe_priors` lists the keys with their defaults.
    context
        The user's own functions in the formula, by name.

    Returns
    -------
    pm.Model
        With the variables `coef`, `effect_per_sd`, `latent_sd`, `reliability`, `latent_corr`,
        `conditioning_coef`, `residual_sd` and the measures' own.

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
    one_of("family", family, frames.FAMILIES)
    measures = check_latents({} if latent is None else latent)
    left, right = formulas.split_formula(formula)
    frame, choices = frames.read_frame(data), Priors(priors)
    if left in measures:
        raise ValueError(f"The outcome {left!r} is a latent. Use `true_score` for that.")
    outcome = formulas.outcome(left, frame, context=context)
    families.check_outcome(outcome, family, frame, left)
    design = formulas.build_design(right, frame, latents=measures, context=context)
    outcome_columns = formulas.outcome_columns(left, frame)
    if len(outcome_columns) == 1 and outcome_columns[0] in design.columns:
        raise ValueError(f"{outcome_columns[0]!r} is on both sides of the formula. Remove one.")
    _check_latent_terms(design, measures, marginalize and not any(map(choices.has, measures)))
    designs = {"design": (design, "term")}
    if measures:
        right = conditioning or formulas.error_free_part(
            right, measures, frame=frame, context=context
        )
        given = formulas.build_design(
            right.strip().removeprefix("~"), frame, latents=measures, context=context
        )
        if any(given.latent_factors):
            raise ValueError("`conditioning` cannot name a latent. List error-free terms only.")
        designs["conditioning"] = (given, "conditioning_term")
    elif conditioning is not None or reference is not None:
        raise ValueError("`conditioning` and `reference` describe latents. Pass `latent=` too.")
    latents, values = bind_latents(measures, frame, taken=[left])
    values = np.column_stack([values, outcome])
    if measures:
        refuse_reuse(latents, [*design.columns, *given.columns])
        refuse_conflicts(frame, latents, values, given.matrix, has_outcome=True)
    is_free = np.array([not factors for factors in design.latent_factors], bool)
    if family == "bernoulli":
        terms = np.array(design.terms)[is_free].tolist()
        families.warn_of_separation(outcome, design.matrix[:, is_free], terms)
    plain = np.flatnonzero(~is_free & (design.matrix == 1).all(axis=0)).tolist()
    likelihood = LatentLikelihood(latents, (), family, design.latent_factors, plain)

    with new_model() as model:
        parts = LatentModel(frame, likelihood, values, designs, choices, marginalize)
        centre, scale = families.predictor_scale(outcome, family)
        stand_ins = _stand_in_designs(design, latents, values)
        parts.parameters["coef"] = add_coef(
            choices, design.terms, stand_ins, centre=centre, scale=scale
        )
        if family == "gaussian":
            default = partial(pm.HalfNormal, sigma=shared(PRIOR_WIDTH * scale))
            parts.parameters["residual_sd"] = choices.variable(
                "residual_sd", default, bounds=POSITIVE
            )
        if latents:
            _add_conditioning(parts, given)
            _add_effect_per_sd(parts, design, _reference_rows(frame, reference))
        parts.observe([*(str(c) for x in latents for c in x.measure.columns), left])
        recipes = {name: built.recipe for name, (built, _) in designs.items()}
        record = parts.record() | {"recipes": recipes, "outcome": left}
        record["outcome_columns"] = outcome_columns
        finish("mese", frame, choices, record, tuple(parts.likelihood.sampled))
    return model


def _check_latent_terms(design: Design, names: Mapping[str, Measure], marginalize: bool) -> None:
    for term, factors in zip(design.terms, design.latent_factors, strict=True):
        if marginalize and (len(factors) > 1 or not names.keys() >= set(factors)):
            raise ValueError(
                f"The term {term!r} is not linear in a latent, so it cannot be integrated out. "
                "Pass `marginalize=False`."
            )
    used = " ".join(factor for factors in design.latent_factors for factor in factors)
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


def _add_conditioning(parts: LatentModel, design: Design) -> None:
    by_latent = [
        coefficients(
            parts.priors,
            design.terms,
            [design.matrix],
            centre=latent.measure.origin,
            scale=latent.measure.unit,
            mean_zero=not latent.measure.sets_location,
            key="conditioning_coef",
            latent=latent.name,
        )
        for latent in parts.likelihood.latents
    ]
    pm.modelcontext(None).add_coord("latent", parts.names)
    parts.priors.variables["conditioning_coef"] = "conditioning_coef"
    parts.parameters["conditioning_coef"] = pm.Deterministic(
        "conditioning_coef", pt.stack(by_latent), dims=("latent", "conditioning_term")
    )
    parts.add_latents(parts.parameters["conditioning_coef"])


def _reference_rows(frame: pd.DataFrame, reference: str | None) -> np.ndarray:
    chosen = np.ones(len(frame), bool) if reference is None else frames.flags(frame, reference) == 1
    if not chosen.any():
        raise ValueError(f"`reference` column {reference!r} is true in no row. Mark the group.")
    return chosen


def _add_effect_per_sd(parts: LatentModel, design: Design, reference: np.ndarray) -> None:
    """Each latent's slope, averaged over the reference group, times its SD there."""
    pm.Data("reference", reference.astype(np.int8), dims="row")
    means, _ = parts.units.moments(design.matrix, reference)
    coef, effects = parts.parameters["coef"], []
    for at, name in enumerate(parts.names):
        sd = pt.sqrt(parts.true_variance(at, reference))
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
