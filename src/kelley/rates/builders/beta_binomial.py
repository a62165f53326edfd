"""Proportions that differ between units."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from kelley.data import frames
from kelley.graph.precomputed import shared
from kelley.graph.settings import new_model
from kelley.rates.builders.count_model import CountModel
from kelley.rates.likelihood import BetaBinomial, predictor
from kelley.regression.families.bernoulli import FAMILY as BERNOULLI


def beta_binomial(
    formula: str,
    data: Any,
    *,
    trials: Hashable | None = None,
    unit: Hashable | None = None,
    marginalize: bool = True,
    priors: Mapping[str, Any] | None = None,
    trust: Sequence[Any] = (),
    context: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Successes out of trials, for the arms of an A/B test or any other proportions.

    ::

        mean = logistic(formula's terms @ coef)
        probability[unit] ~ Beta(mean * concentration, (1 - mean) * concentration)
        successes ~ Binomial(trials, probability[unit])

    Parameters
    ----------
    formula
        The successes on the left, and terms that describe units on the right. Group effects such
        as `(1 | site)` may join them.
    data
        A pandas or polars frame. A unit with only blank counts gets the prior for its covariates.
    trials
        The column of trials. Without it each row is one trial, and `unit` is required.
    unit
        The column that says which rows share a probability. By default each row is a unit.
    marginalize
        False keeps each unit's `probability` as a variable.
    priors
        Priors or fixed numbers by key. `describe_priors` lists the keys with their defaults.
    trust
        Columns whose far-off values are real, and not codes for missing values or slips.
    context
        The user's own functions in the formula, by name.

    Returns
    -------
    pm.Model
        With the variables `coef` and `concentration`. Group effects add `group_sd`, `group_corr`,
        `group_effect` and `icc`.

    Examples
    --------
    >>> import kelley as kl
    >>> arms = kl.simulate.variants(seed=1)
    >>> "concentration" in kl.beta_binomial("conversions ~ 1", arms, trials="trials").named_vars
    True
    """
    parts = CountModel(formula, data, {"trials": trials, "unit": unit}, priors, trust, context)
    panel = parts.panel
    groups, names, table = parts.predictor.groups, list(parts.design.terms), panel.design
    if groups:
        names, table = (
            names + 2 * groups.term_labels,
            np.hstack([table, groups.matrix, groups.index]),
        )
    if (differs := table != table[panel.cells[panel.unit_code, 0]]).any():
        row, term = np.argwhere(differs)[0]
        raise ValueError(
            f"The term {names[term]!r} changes within a unit, first in row "
            f"{frames.show(parts.frame.index[row])}. A unit has one probability, so its terms must "
            "be constant. Remove the term, or make each combination its own unit."
        )
    successes, sizes = panel.totals()
    if sizes.max() < 2 and not parts.priors.has("concentration"):
        raise ValueError(
            "No unit has more than one trial, so the data cannot show how much units differ. Name "
            "the column of `trials=`, or the `unit=` that rows share."
        )
    # Each unit stands for one success if it has any, and one failure if it has any.
    outcomes = np.where([successes > 0, successes < sizes], [[1.0], [0.0]], np.nan).ravel()
    by_unit = np.tile(panel.design[panel.cells[:, 0]], (2, 1))
    if len(parts.design.terms) > 1:
        BERNOULLI.warn_of_design(outcomes, by_unit, parts.design.terms)
    pooled = (successes.sum() + 0.5) / (sizes.sum() + 1)

    with new_model() as model:
        parts.store(special.logit(pooled))
        # With this factor, the relative spread is about the SD of the units' log odds.
        concentration = parts.spread_prior("concentration", 1 / (pooled * (1 - pooled)))
        parts.parameters["concentration"] = concentration
        parts.add_effects(concentration * shared(pooled), concentration * shared(1 - pooled))
        if not marginalize:
            logit = predictor(parts.data, parts.parameters)[parts.data["cells"][:, 0]]
            alpha, beta = concentration * pt.sigmoid(logit), concentration * pt.sigmoid(-logit)
            parts.parameters["probability"] = pm.Beta("probability", alpha, beta, dims="unit")
        parts.observe(BetaBinomial())
        parts.finish("beta_binomial", "probability")
    return model
