"""True scores, given each person's group."""

from collections.abc import Mapping
from typing import Any

import pymc as pm

from kelley.data import formulas, frames
from kelley.graph.settings import new_model
from kelley.graph.units import finish
from kelley.latent.builders.latent_model import (
    LatentModel,
    bind_latents,
    check_latents,
    refuse_reuse,
)
from kelley.latent.builders.reliability import refuse_conflicts
from kelley.latent.likelihood import LatentLikelihood
from kelley.latent.measures.measure import Measure
from kelley.latent.measures.score import Score
from kelley.regression.predictor import add_coef
from kelley.regression.priors import Priors


def true_score(
    formula: str,
    data: Any,
    *,
    latent: Mapping[str, Measure],
    marginalize: bool = True,
    priors: Mapping[str, Any] | None = None,
    context: Mapping[str, Any] | None = None,
) -> pm.Model:
    """A regression of a latent on covariates: Kelley's estimates, or an IRT latent regression.

    ::

        latent ~ Normal(formula's terms @ coef, latent_sd)
        measure ~ its model, given the latent

    Group-conditional estimates are for research on groups. Using them to select individuals
    treats equal scores differently, and is unlawful in many places.

    Parameters
    ----------
    formula
        The latent on the left and error-free terms on the right, such as `"skill ~ group"`.
    data
        A pandas or polars frame, one row for each person. Someone whose measure is blank gets the
        distribution for their covariates.
    latent
        The latent's name and its measure.
    marginalize
        False keeps the latent as a variable.
    priors
        Priors or fixed numbers by key. `describe_priors` lists the keys with their defaults.
    context
        The user's own functions in the formula, by name.

    Returns
    -------
    pm.Model
        With the variables `coef`, `latent_sd`, `reliability` and the measure's own. With a
        `Score`, `paradox_gap` is each term's true gap between people with the same observed score.

    Examples
    --------
    >>> import pandas as pd, kelley as kl
    >>> people = pd.DataFrame({"test": [96, 120, 104, 70, 91, 88], "group": list("aaabbb")})
    >>> skill = kl.Score("test", reliability=0.8, within="group")
    >>> kl.true_score("skill ~ group", people, latent={"skill": skill}).coords["term"]
    ('Intercept', 'group[T.b]')
    """
    measures, choices = check_latents(latent), Priors(priors)
    left, right = formulas.split_formula(formula)
    if list(measures) != [left]:
        raise ValueError(
            f"`latent` must hold just the formula's left side, {left!r}, but has "
            f"{frames.listing(measures) or 'nothing'}. For several latents use `mese`."
        )
    # In a frame that holds only the measure, an empty row is a person who answered nothing.
    frame = frames.read_frame(data, keep_empty=True)
    if frame.shape[1] > len(measures[left].columns):
        frame = frames.read_frame(frame)
    design = formulas.build_design(right, frame, latents=measures, context=context)
    if any(design.latent_factors):
        raise ValueError(f"The latent {left!r} cannot be on both sides of the formula.")
    latents, values = bind_latents(measures, frame)
    refuse_reuse(latents, design.columns)
    refuse_conflicts(frame, latents, values, design.matrix, has_outcome=False)
    measure = latents[0].measure
    is_pair = (
        isinstance(measure, Score) and measure.kind == "congeneric" and len(measure.columns) == 2
    )
    if is_pair and len(design.terms) < 2:
        raise ValueError(
            'Two congeneric scores alone do not identify the model. Use `kind="parallel"`, or add '
            "a third score."
        )

    with new_model() as model:
        likelihood = LatentLikelihood(latents, (), None, (), ())
        parts = LatentModel(
            frame, likelihood, values, {"design": (design, "term")}, choices, marginalize
        )
        coef = parts.parameters["coef"] = add_coef(
            choices,
            design.terms,
            [design.matrix],
            centre=measure.origin,
            scale=measure.unit,
            mean_zero=not measure.sets_location,
        )
        parts.add_latents(coef[None])
        if isinstance(measure, Score):
            pm.Deterministic("paradox_gap", (1 - parts.reliability[0]) * coef, dims="term")
        parts.observe(list(map(str, measure.columns)))
        record = parts.record() | {"recipes": {"design": design.recipe}}
        finish("true_score", frame, choices, record, tuple(parts.likelihood.sampled))
    return model
