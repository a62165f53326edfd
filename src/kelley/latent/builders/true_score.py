"""True scores, given each person's group."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from kelley.data import formulas, frames
from kelley.data.group_checks import refuse_unidentified
from kelley.data.groupings import read_right
from kelley.graph.settings import new_model
from kelley.latent.builders.latent_checks import bind_latents, check_latents
from kelley.latent.builders.latent_model import LatentModel
from kelley.latent.builders.latent_rows import LatentRows
from kelley.latent.likelihood import LatentLikelihood
from kelley.latent.measures.measure import Measure
from kelley.regression.predictor import Predictor
from kelley.regression.priors import Priors
from kelley.regression.spread import read_spread


def true_score(
    formula: str,
    data: Any,
    *,
    latent: Mapping[str, Measure],
    spread: str | None = None,
    distribution: str = "flexible",
    impute: Sequence[Any] | bool = False,
    marginalize: bool = True,
    priors: Mapping[str, Any] | None = None,
    trust: Sequence[Any] = (),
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
        Group effects such as `(1 | school)` may join them. `"a + b ~ group"` has two correlated
        latents, and `coef` then has a row for each.
    data
        A pandas or polars frame, one row for each person. Someone whose measure is blank gets the
        distribution for their covariates.
    latent
        Each latent's name and its measure.
    spread
        The right side of a regression for the log SDs of the latent, which is shrunk
        towards equal SDs. By default, the binary and categorical main effects that have up to 12
        levels. `"1"` gives everyone the same.
    distribution
        Of an item latent about its regression: `"flexible"` may be skewed or heavy-tailed and is
        shrunk towards `"normal"`.
    impute
        Covariates whose blanks are modelled with the rest, so that no row is lost; or True for all.
        Whether a value is blank may depend on anything that is seen, but not on the value itself.
    marginalize
        False keeps the latent as a variable.
    priors
        Priors or fixed numbers by key. `describe_priors` lists the keys with their defaults.
    trust
        Columns whose far-off values are real, and not codes for missing values or slips.
    context
        The user's own functions in the formula, by name.

    Returns
    -------
    pm.Model
        With the variables `coef`, `latent_sd`, `latent_spread`, `reliability` and the measure's
        own. `Items` add `latent_skew`. With a `Score`, `paradox_gap` is each term's true gap
        between people with the same observed score. Group effects add `group_sd`, `group_corr`,
        `group_effect` and `icc`.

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
    formulas.warn_of_unused_context(context, formula, spread)
    names = [left] if left in measures else [name.strip(" `") for name in left.split("+")]
    if sorted(measures) != sorted(names):
        raise ValueError(
            f"`latent` must hold just the formula's left side, {frames.listing(names)}, but has "
            f"{frames.listing(measures) or 'nothing'}. To regress one on another, use `mese`."
        )
    measures = {name: measures[name] for name in names}
    keep_empty = frames.holds_only(data, [x for own in measures.values() for x in own.columns])
    frame = frames.read_frame(data, keep_empty=keep_empty, trust=trust)
    latents, values = bind_latents(measures, frame)
    rows = LatentRows(frame, impute, [right, spread], latents, (), values, context)
    frame = rows.frame
    design, groups = read_right(right, frame, latents=measures, context=context)
    if any(design.latent_factors) or any(groups.latent_factors):
        raise ValueError("A latent cannot be on both sides of the formula.")
    by = read_spread(spread, [design], frame, measures, context)
    refuse_unidentified(
        groups, design, ~np.isnan(values).all(axis=1), own_noise="the latent's own spread"
    )
    with new_model() as model:
        likelihood = LatentLikelihood(latents, (), None, (), ())
        parts = LatentModel(
            rows,
            likelihood,
            values,
            [
                Predictor(design, pools_levels=True).with_groups(
                    groups, "", names * (len(names) > 1)
                )
            ],
            choices,
            marginalize,
            by,
            distribution,
        )
        parts.add_latents()
        if len(latents) == 1 and latents[0].measure.is_normal:
            gap = (1 - parts.reliability[0]) * parts.parameters["coef"]
            pm.Deterministic("paradox_gap", gap, dims="term")
        parts.finish("true_score")
    return model
