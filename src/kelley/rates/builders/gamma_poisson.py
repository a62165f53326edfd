"""Event rates that differ between units, and treatments aimed at the worst of them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import linalg

from kelley.graph.coordinates import transformed
from kelley.graph.precomputed import shared
from kelley.graph.settings import new_model
from kelley.rates.builders import interventions
from kelley.rates.builders.count_model import CountModel
from kelley.rates.likelihood import GammaPoisson
from kelley.regression.predictor import linear_normal
from kelley.regression.priors import ABOVE_ZERO, PRIOR_WIDTH

MOST_PERIODS = 1000
_TYPICAL_DRIFT = 0.25


def gamma_poisson(
    formula: str,
    data: Any,
    *,
    exposure: Hashable | None = None,
    unit: Hashable | None = None,
    period: Hashable | None = None,
    treatment: Hashable | None = None,
    selected: Hashable | None = None,
    drift: bool | None = None,
    marginalize: bool = True,
    priors: Mapping[str, Any] | None = None,
    trust: Sequence[Any] = (),
    context: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Counts of events, with a true rate for each unit.

    ::

        relative_rate[unit] ~ Gamma(shape, shape)
        drift[row] ~ Gamma(drift_shape, drift_shape)
        rate = exp(terms @ coef + period_effect) * relative_rate * drift * rate_ratio**treated
        count ~ Poisson(exposure * rate)

    Units may be picked for treatment by their earlier counts in any way, provided that the frame
    holds those counts and the units that were passed over.

    Parameters
    ----------
    formula
        The count on the left and covariates on the right, such as `"crashes ~ log(traffic)"`.
        Group effects such as `(1 | county)` may join them.
    data
        A pandas or polars frame, one row for each unit and period. A blank count is unobserved.
    exposure
        The column of time, distance or people at risk. By default 1.
    unit
        The column that says which rows belong together. By default each row is a unit.
    period
        Adds an effect for each period. The labels must sort in order of time.
    treatment
        A 0/1 column that is 1 only in rows under treatment. It needs `unit` and `period`.
    selected
        A 0/1 column marking the units picked for treatment, where some were then held out at
        random. It adds the holdout to `compare_estimators`, and leaves the model as it is.
    drift
        Whether a unit's rate wanders from row to row. By default it does, if units repeat.
    marginalize
        False keeps each unit's `relative_rate` as a variable.
    priors
        Priors or fixed numbers by key. `describe_priors` lists the keys with their defaults;
        `dispersion` may stand in for `shape`. A frame of only treated units needs the published
        `coef[...]` and `shape`. It has no drift or period effects unless these are given too.
    trust
        Columns whose far-off values are real, and not codes for missing values or slips.
    context
        The user's own functions in the formula, by name.

    Returns
    -------
    pm.Model
        With `coef`, `shape`, `dispersion` (1 / shape), `reliability` (of one unit of exposure),
        `period_effect` and `drift_shape`. A treatment adds `rate_ratio`, and two rates per unit of
        exposure over the treated rows: `effect`, the treated less the untreated rate, and
        `rebound`, the untreated less the observed baseline rate. Group effects add `group_sd`,
        `group_corr`, `group_effect` and `icc`.

    Examples
    --------
    >>> import kelley as kl
    >>> fleet = kl.simulate.fleet(seed=1)
    >>> model = kl.gamma_poisson(
    ...     "failures ~ 1", fleet, unit="unit", period="period", treatment="treated"
    ... )
    >>> {"rate_ratio", "effect", "rebound"} <= model.named_vars.keys()
    True
    """
    if drift is not None and not isinstance(drift, bool | np.bool_):
        raise TypeError(f"`drift` must be True, False or None, not {drift!r}.")
    if treatment is not None and (unit is None or period is None):
        raise ValueError(
            "`treatment` needs `unit` and `period`. Without period effects, a common trend would "
            "pass for an effect of the treatment."
        )
    if selected is not None and treatment is None:
        raise ValueError("`selected` marks the units picked for a treatment, so name `treatment`.")
    columns = {"exposure": exposure, "unit": unit, "period": period, "treatment": treatment}
    parts = CountModel(formula, data, columns, priors, trust, context)
    panel, parameters = parts.panel, parts.parameters
    if len(parts.periods) > MOST_PERIODS:
        raise ValueError(
            f"`period` has {len(parts.periods):,} values, over the limit of {MOST_PERIODS:,}. Add "
            "up each unit's counts, and its exposures (1 a row by default), over longer periods. "
            "None may span the start of a treatment."
        )
    picked = interventions.picked_units(parts, selected)
    interventions.check_design(parts, picked)
    only_picked = picked[panel.has_data].all()
    can_learn_drift = panel.by_unit(panel.seen).max() > 1 and not only_picked
    if drift is None or drift:
        has_prior = parts.priors.has("drift_shape")
        if drift and not (can_learn_drift or has_prior):
            raise ValueError(
                "Drift can be estimated only from repeated rows of units that were not all picked "
                "for treatment. Add such rows and name `unit`, or give "
                '`priors={"drift_shape": ...}`.'
            )
        drift = can_learn_drift or has_prior
    events, sizes = panel.totals()

    with new_model() as model:
        parts.store(np.log((events.sum() + 0.5) / sizes.sum()))
        if selected is not None:
            pm.Data("selected", picked[panel.unit_code] * 1.0, dims="row")
        shape = parameters["shape"] = _add_shape(parts)
        parts.add_effects(shape)
        if drift:
            # Drift that is not there would make part of a real effect pass for rebound.
            parameters["drift_shape"] = parts.spread_prior(
                "drift_shape", typical=_TYPICAL_DRIFT, is_doubtful=True
            )
        if period is not None:
            parameters["period_effect"] = _add_period_effect(parts, only_picked)
        if treatment is not None:
            parameters["rate_ratio"] = parts.priors.variable(
                "rate_ratio",
                lambda name, dims: transformed(
                    name, pm.Normal.dist(0.0, PRIOR_WIDTH), pt.exp, pt.log
                ),
                bounds=ABOVE_ZERO,
            )
        if not marginalize:
            parameters["relative_rate"] = pm.Gamma("relative_rate", shape, shape, dims="unit")
        noise = shape * pt.exp(-parts.units.moments(panel.design)[0] @ parameters["coef"])
        if drift:
            noise += (shape + 1) / parameters["drift_shape"]
        pm.Deterministic("reliability", 1 / (1 + noise))
        observed = parts.observe(GammaPoisson())
        if treatment is not None:
            interventions.add_effect_and_rebound(parts, observed)
        parts.finish("gamma_poisson", "relative_rate", has_holdout=selected is not None)
    return model


def _add_shape(parts: CountModel) -> TensorVariable:
    priors = parts.priors
    if not priors.has("dispersion"):
        shape = parts.spread_prior("shape")
        pm.Deterministic("dispersion", 1 / shape)
        return shape
    if priors.has("shape"):
        raise ValueError(
            "`priors` has both 'shape' and 'dispersion', which is 1 / shape. Keep one."
        )
    return pm.Deterministic("shape", 1 / parts.spread_prior("dispersion"))


def _add_period_effect(parts: CountModel, only_picked: bool) -> TensorVariable:
    """Effects that average zero over the exposure, so that `coef` describes a typical period."""
    panel, labels = parts.panel, list(map(str, parts.periods))

    def default(name: str, dims: Any) -> TensorVariable:
        if only_picked or len(labels) == 1:
            return shared(np.zeros(len(labels)))
        exposure = np.bincount(panel.period_code, panel.size * panel.seen)
        contrasts = linalg.null_space(exposure[None] / exposure.sum())
        return linear_normal(name, 1.0, shared(np.zeros(len(labels))), contrasts, contrasts.T, dims)

    return parts.priors.variable("period_effect", default, labels, dim="period")
