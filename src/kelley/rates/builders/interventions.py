"""A treatment in `gamma_poisson`: whether the data can show its effect, and what is reported."""

import re
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.data import frames
from kelley.data.collinearity import least_squares
from kelley.data.text_columns import warn
from kelley.graph.kernel_ops import CompiledOp
from kelley.graph.precomputed import shared
from kelley.kernels import counts as kernels
from kelley.rates.builders.count_model import CountModel
from kelley.rates.likelihood import filled, log_rate
from kelley.rates.panels import covariates, is_thin


def picked_units(parts: CountModel, selected: Hashable | None) -> np.ndarray:
    """By unit: whether it was picked for treatment, even if it was then held out."""
    panel = parts.panel
    if selected is None:
        return panel.is_treated
    picked = panel.by_unit(frames.flags(parts.frame, selected)) > 0
    problem = f"a treated unit must have {selected!r} = 1. Mark every unit that was picked"
    unpicked = (panel.treated > 0) & ~picked[panel.unit_code]
    frames.refuse_rows(parts.frame, unpicked, parts.columns["treatment"], panel.treated, problem)
    return picked


def check_design(parts: CountModel, picked: np.ndarray) -> None:
    """Refuse what would give a wrong or arbitrary answer."""
    panel, priors, name = parts.panel, parts.priors, parts.columns["treatment"]
    terms = parts.design.terms
    is_free = [key is None for key in parts.predictor.prior_keys(priors)]
    design = panel.design[panel.seen]
    free_terms = [term for term, own in zip(terms, is_free, strict=True) if own]
    has_periods = len(parts.periods) > 1 and not priors.has("period_effect")
    only_picked = picked[panel.has_data].all()
    periods = panel.period_code[panel.seen] * (has_periods and not only_picked)
    within = _within(design, periods)
    if periods.any():
        _refuse_period_terms(design[:, is_free], within[:, is_free], free_terms)
    for grouping in parts.predictor.groups.groupings:
        if periods.any() and not _within(grouping.codes[panel.seen, None], periods).any():
            raise ValueError(
                f"The groups of {frames.show(grouping.name)} change only with the period, so they "
                "cannot be told from the period effects. Remove their term from the formula."
            )
    if name is None:
        return

    _refuse_unordered(parts)
    if not panel.is_treated.any():
        raise ValueError(f"No row with a count has {name!r} = 1. Check it, or omit `treatment`.")
    if not (panel.before & panel.is_treated[panel.unit_code]).any():
        raise ValueError(
            f"No treated unit has a count from before its treatment. {name!r} must be 1 only in "
            "rows under treatment, not in all the rows of a unit that is treated later."
        )
    if only_picked:
        needed = [f"coef[{term}]" for term in free_terms]
        needed += ["shape"] * (not (priors.has("shape") or priors.has("dispersion")))
        needed += ["group_sd"] * (bool(parts.predictor.groups) and not priors.has("group_sd"))
        if needed:
            raise ValueError(
                "Every unit in the frame was picked for treatment, so the rebound cannot be "
                "estimated. Add the population that they were picked from, or give its published "
                f"values in `priors=` for {frames.listing(needed)}. A `coef` is on the log of the "
                "rate per unit of exposure."
            )
    else:
        for group in (panel.is_treated, picked):
            marks = _within(group[panel.unit_code][panel.seen, None] * 1.0, periods)
            if involved := _explained_by(within, marks[:, 0], terms):
                raise ValueError(
                    f"The formula marks the units picked for treatment, through "
                    f"{frames.listing(involved)}. That makes their bad luck at baseline a lasting "
                    "difference, and the rebound an effect. Remove it from the formula."
                )
    treated = _within(panel.treated[panel.seen, None], periods)[:, 0]
    if not treated.any():
        raise ValueError(
            f"No period has both treated and untreated counts, so {name!r} cannot be told from "
            "the period effects. Add untreated units' counts for the periods under treatment, or "
            'give the known trend in log rates as `priors={"period_effect": ...}`.'
        )
    if involved := _explained_by(within, treated, terms):
        raise ValueError(
            f"The treatment {name!r} is also in the formula, through {frames.listing(involved)}. "
            "Remove it from the formula: its effect is `rate_ratio`."
        )
    _warn_of_thin_baselines(parts)


def add_effect_and_rebound(parts: CountModel, observed: TensorVariable) -> None:
    """Both rest on the rate that the treated rows would have had without treatment."""
    panel, parameters = parts.panel, parts.parameters
    places = shared(np.flatnonzero(panel.is_treated[panel.has_data]))
    cells, weights = parts.data["cells"][places], parts.units.weights[places]
    counts, exposure = filled(observed[places], parts.data["size"][cells])
    rows = {name: values[cells.ravel()] for name, values in covariates(parts.data).items()}
    predictor = log_rate(rows, parameters)
    expected = exposure * pt.exp(predictor).reshape(cells.shape)
    shape, ratio = parameters["shape"], parameters["rate_ratio"]
    if "relative_rate" in parameters:
        mean, variance = parameters["relative_rate"][places], None
    elif "drift_shape" in parameters:
        shapes = pt.stack([shape, parameters["drift_shape"]])
        integrate = CompiledOp(kernels.drifting.path, (None, 0, 1, 2, 0, 0))
        pattern = pt.arange(cells.size)
        *_, mean, variance = integrate(weights, predictor, shapes, counts, exposure, pattern)
    else:
        rate = shape + expected.sum(axis=1)
        mean = (shape + counts.sum(axis=1)) / rate
        variance = mean / rate
    treated, before = parts.data["treated"][cells], shared(panel.before * 1.0)[cells]
    after = (exposure * treated).sum(axis=1)
    untreated = (expected * treated).sum(axis=1) / ratio

    # The units' multipliers are integrated out, but their average is still uncertain. One variable
    # carries that, through a lognormal with the average's exact mean and variance.
    error = None if variance is None else pm.Normal("untreated_rate_error", 0.0, 1.0)

    def untreated_rate(among: TensorVariable) -> TensorVariable:
        events = (among * untreated * mean).sum()
        if variance is not None:
            spread = pt.log1p(((among * untreated) ** 2 * variance).sum() / events**2)
            events *= pt.exp(error * pt.sqrt(spread) - spread / 2)
        return events / (among * after).sum()

    pm.Deterministic("effect", (ratio - 1) * untreated_rate(weights))
    history = (exposure * before).sum(axis=1)
    baseline = (counts * before).sum(axis=1) / pt.where(history > 0, history, 1.0)
    known = weights * (history > 0)
    observed_rate = (known * after * baseline).sum() / (known * after).sum()
    pm.Deterministic("rebound", untreated_rate(known) - observed_rate)


def _warn_of_thin_baselines(parts: CountModel) -> None:
    """`rebound` starts from the observed rates, so its interval does not show their noise."""
    panel = parts.panel
    history, rates = panel.totals(panel.before)[1], np.nan_to_num(panel.rates(panel.before))
    weights = panel.totals(panel.treated > 0)[1] * (history > 0)
    thin = is_thin(history) & (weights > 0)
    events = weights * rates
    if events[thin].sum() / events.sum(initial=1e-300) > 0.1 + weights[thin].sum() / weights.sum():
        warn(
            f"The baseline rates of {frames.listing(parts.unit_labels[thin & (rates > 0)])} rest "
            "on a tiny exposure, and swing `rebound` and the textbook estimators. Check those "
            "exposures. If they are right, report `effect` and `rate_ratio`, which allow for them."
        )


def _within(matrix: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The columns less their means in each group."""
    return matrix - pd.DataFrame(matrix).groupby(groups).transform("mean").to_numpy()


def _explained_by(matrix: np.ndarray, target: np.ndarray, names: Sequence[str]) -> list[str]:
    """The columns of which `target` is an exact combination, if there are any."""
    solution, residuals = least_squares(matrix, target)
    limit = 1e-7 * np.linalg.norm(target)
    if np.linalg.norm(residuals) >= limit:
        return []
    return [name for name, part in zip(names, solution, strict=True) if abs(part) > limit]


def _refuse_period_terms(matrix: np.ndarray, within: np.ndarray, names: list[str]) -> None:
    spreads = np.linalg.norm(matrix - matrix.mean(axis=0), axis=0)
    left = np.linalg.norm(within, axis=0)
    if fixed := [n for n, s, own in zip(names, spreads, left, strict=True) if own < 1e-9 * s]:
        raise ValueError(
            f"{frames.listing(fixed)} changes only with the period, so it cannot be told from the "
            "period effects. Remove it from the formula."
        )


def _refuse_unordered(parts: CountModel) -> None:
    """Text such as "after" and "before", or "week 10" and "week 2", sorts out of time."""
    name, labels = parts.columns["period"], list(parts.periods)
    dtype = frames.column(parts.frame, name).dtype
    is_categorical = isinstance(dtype, pd.CategoricalDtype)
    is_text = all(isinstance(label, str) for label in labels)
    # pandas sorts categories by alphabet when it makes them, even with `ordered=True`.
    if not is_text or (is_categorical and not dtype.categories.is_monotonic_increasing):
        return
    pieces = [re.split(r"([0-9]+)", label) for label in labels]
    numbers = [tuple(map(int, own[1::2])) for own in pieces]
    starts_with_year = all(len(own) <= 3 or len(own[1]) == 4 for own in pieces)
    is_numbered = len({tuple(own[::2]) for own in pieces}) == 1 and starts_with_year
    if not (numbers == sorted(numbers) if is_numbered else is_categorical and dtype.ordered):
        raise ValueError(
            f"Column {frames.show(name)} has text labels whose order in time is unclear: "
            f"{frames.listing(labels)}. Use numbers, dates, or an ordered categorical that lists "
            "them from first to last: `pd.Categorical(column, [first, ..., last], ordered=True)`."
        )
