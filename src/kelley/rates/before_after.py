"""Textbook estimators of a treatment's effect on a rate.

Units that start in the same period form a cohort, which is compared with the units that are never
treated. Units and cohorts count in proportion to their exposure afterwards.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize

from kelley.classical.estimates import wald_rows
from kelley.classical.rates import empirical_bayes, gamma_posterior
from kelley.data.collinearity import orthonormalizer
from kelley.rates.posterior import Tallies
from kelley.rates.reader import CountFit

_LONGEST_WINDOW = 24


class _Cohort(NamedTuple):
    fit: CountFit
    start: float
    members: np.ndarray
    before: np.ndarray
    after: np.ndarray
    exposure: np.ndarray

    def coefficient(
        self, outcome: np.ndarray, among: np.ndarray, *columns: np.ndarray
    ) -> np.ndarray | None:
        """The last coefficient of a regression, followed by each unit's HC3 influence on it."""
        weights = self.exposure * self.fit.unit_weights
        used = among & np.isfinite(outcome) & (weights > 0)
        matrix = np.column_stack([np.ones(used.sum()), *(column[used] for column in columns)])
        if not used.any():
            return None
        to_columns = orthonormalizer(matrix * np.sqrt(weights[used, None]))
        if not to_columns.any(axis=1).all():
            return None
        basis = matrix @ to_columns
        estimate, pull = (weights * outcome)[used] @ basis, basis * self.exposure[used, None]
        residual = outcome[used] - basis @ estimate
        if self.fit.sampling is None:
            leverage = np.vecdot(pull, basis)
            # A unit that is fitted exactly shows no noise, so it gets the others'.
            is_free = leverage < 1 - 1e-10
            typical = np.sqrt(np.mean(residual[is_free] ** 2)) if is_free.any() else np.nan
            residual = np.where(is_free, residual / np.maximum(1 - leverage, 1e-10), typical)
        influence = np.zeros(len(outcome))
        influence[used] = pull @ to_columns[-1] * residual
        return np.append(estimate @ to_columns[-1], influence)


def treatment_tables(fit: CountFit, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
    panel, picked = fit.panel, _picked(fit)
    controls = ~panel.is_treated & panel.has_data
    compared = panel.is_treated & (panel.totals(panel.before)[1] > 0)
    sums: dict[str, np.ndarray] = {}
    masses: dict[str, float] = {}
    for start in np.unique(panel.starts[compared]):
        members = compared & (panel.starts == start)
        later = (panel.period_code >= start) & ((panel.treated > 0) | controls[panel.unit_code])
        rates = panel.rates(panel.period_code < start), panel.rates(later)
        cohort = _Cohort(fit, start, members, *rates, panel.totals(later)[1])
        mass = fit.unit_weights @ (members * cohort.exposure)
        for name, result in _effects(cohort, controls, picked & controls, rng).items():
            if result is not None:
                sums[name] = sums.get(name, 0) + mass * result
                masses[name] = masses.get(name, 0) + mass

    naive = sums["naive change"] / masses["naive change"]
    hauer = _hauer(fit, compared)
    for name, total in sums.items():
        effect = total / masses[name]
        parts = {"effect": effect} | ({} if name == "naive change" else {"rebound": naive - effect})
        errors = [_se(fit, part[1:]) for part in parts.values()]
        yield wald_rows(name, list(parts), [part[0] for part in parts.values()], errors, _df(fit))
        if name == "naive change":
            yield next(hauer)
    yield from hauer


def _picked(fit: CountFit) -> np.ndarray:
    """By unit: whether it was picked for treatment, even if it was then held out."""
    panel = fit.panel
    return (
        panel.by_unit(fit.data("selected")) > 0 if fit.record["has_holdout"] else panel.is_treated
    )


def _se(fit: CountFit, influence: np.ndarray) -> float:
    """Of a total over units."""
    if fit.sampling is None:
        return float(np.linalg.norm(influence))
    by_row = np.bincount(fit.panel.cells[:, 0], influence, len(fit.weights))
    return float(np.linalg.norm(fit.sampling.deviations(by_row[:, None])))


def _df(fit: CountFit) -> float:
    return np.inf if fit.sampling is None else fit.sampling.df


def _effects(
    cohort: _Cohort, controls: np.ndarray, holdout: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray | None]:
    members, change = cohort.members, cohort.after - cohort.before
    controls = controls & np.isfinite(change)
    naive = cohort.coefficient(change, members)
    effects = {"naive change": naive}
    if naive is None or not controls.any():
        return effects
    everyone, ties = members | controls, rng.random(len(members))
    effects["difference in differences"] = cohort.coefficient(change, everyone, members)
    effects["ANCOVA"] = cohort.coefficient(cohort.after, everyone, cohort.before, members)
    side = 1 if cohort.before[members].mean() >= cohort.before[controls].mean() else -1
    opposite = _highest(-side * cohort.before, controls, members.sum(), ties)
    if (mirror := cohort.coefficient(change, opposite)) is not None:
        effects["mirror"] = naive + mirror
    effects["holdout"] = cohort.coefficient(change, members | holdout, members)
    effects["earlier selection"] = _earlier(cohort, members | holdout, side, ties)
    return effects


def _highest(values: np.ndarray, among: np.ndarray, count: int, ties: np.ndarray) -> np.ndarray:
    candidates = np.flatnonzero(among & np.isfinite(values))
    result = np.zeros(len(values), bool)
    result[candidates[np.lexsort((ties[candidates], -values[candidates]))[:count]]] = True
    return result


def _earlier(cohort: _Cohort, picked: np.ndarray, side: int, ties: np.ndarray) -> np.ndarray | None:
    """The change less that of units picked by the same rule one period sooner.

    The rule is taken to be the rate over whichever run of recent periods best reproduces the real
    choice. If that run is the whole history, there was no earlier chance to apply it.
    """
    panel, start = cohort.fit.panel, int(cohort.start)

    def rate(first: int, end: int) -> np.ndarray:
        return panel.rates((panel.period_code >= first) & (panel.period_code < end))

    def choice(first: int, end: int) -> np.ndarray:
        return _highest(side * rate(first, end), panel.starts >= start, picked.sum(), ties)

    firsts = [0, *range(max(1, start - _LONGEST_WINDOW), start)]
    first = max(firsts, key=lambda first: (choice(first, start) & picked).sum())
    if first == 0:
        return None
    real = cohort.coefficient(cohort.after - rate(first, start), cohort.members)
    change = rate(start - 1, start) - rate(first - 1, start - 1)
    placebo = cohort.coefficient(change, choice(first - 1, start - 1))
    return None if real is None or placebo is None else real - placebo


def _hauer(fit: CountFit, compared: np.ndarray) -> Iterator[pd.DataFrame]:
    """The naive ratio, then empirical Bayes. Neither allows for a trend or for drift."""
    panel, weights = fit.panel, fit.unit_weights[compared]
    under_treatment = panel.seen & (panel.treated > 0)
    before, before_exposure = (total[compared] for total in panel.totals(panel.before))
    after, after_exposure = (total[compared] for total in panel.totals(under_treatment))
    events, exposure = weights @ after, weights @ after_exposure

    def ratio_se(expected: np.ndarray, variance: np.ndarray) -> float:
        ratio = events / (weights @ expected)
        if fit.sampling is None:
            return np.sqrt(max(events, 1) + ratio**2 * variance.sum()) / expected.sum()
        influence = np.zeros(panel.units)
        influence[compared] = (after - ratio * expected) / (weights @ expected)
        return _se(fit, influence)

    growth = after_exposure / before_exposure
    naive = np.nan, np.nan
    if (baseline := weights @ (before * growth)) > 0:
        naive = events / baseline, ratio_se(before * growth, before * growth**2)
    yield wald_rows("naive change", ["rate_ratio"], *naive, _df(fit))

    coef, shape = _reference_prior(fit)
    predicted = panel.size * np.exp(panel.design @ coef)
    prior = {"shape": shape, "mean": 1.0}
    past, future = (panel.by_unit(predicted * r)[compared] for r in (panel.before, under_treatment))
    posterior = gamma_posterior(before, exposure=past, **prior)
    expected, variances = posterior.mean * future, (posterior.sd * future) ** 2
    if fit.sampling is None:
        ratio, se, *_ = empirical_bayes(
            before=before, after=after, before_exposure=past, after_exposure=future, **prior
        )
    else:
        ratio, se = events / (weights @ expected), ratio_se(expected, variances)
    total, variance = weights @ expected, weights**2 @ variances
    estimates = [(events - total) / exposure, (total - baseline) / exposure, ratio]
    errors = [np.sqrt(weights**2 @ after + variance) / exposure, np.sqrt(variance) / exposure, se]
    yield wald_rows("empirical Bayes", ["effect", "rebound", "rate_ratio"], estimates, errors)


def _reference_prior(fit: CountFit) -> tuple[np.ndarray, float]:
    """A negative binomial regression of every unit's baseline, or else the published prior."""
    panel, weights = fit.panel, fit.unit_weights
    coef, shape = fit.draws("coef").mean(axis=0), float(np.median(fit.draws("shape")))
    rows = panel.before & (panel.period_code < panel.starts[panel.is_treated].max())
    counts, exposure = panel.totals(rows)
    if _picked(fit)[exposure > 0].all() or not counts.any():
        return coef, shape
    events, weights = np.where(rows, panel.counts, 0), weights / (weights @ (exposure > 0))
    # In these coordinates the baseline's design is orthonormal, whatever the covariates' units.
    to_coef = orthonormalizer(panel.design[rows]) * np.sqrt(rows.sum())
    tallies = Tallies(counts)

    def loss(point: np.ndarray) -> float:
        log_rates, shape = panel.design @ (coef + to_coef @ point[1:]), np.exp(point[0])
        expected = panel.by_unit(panel.size * rows * np.exp(log_rates))
        logp = panel.by_unit(events * log_rates) + tallies.rising(shape)
        return -weights @ (logp - (shape + counts) * np.log1p(expected / shape))

    start = np.append(np.clip(np.log(shape), -10, 10), np.zeros(to_coef.shape[1]))
    bounds = [(-10, 25), *[(-20, 20)] * to_coef.shape[1]]
    options = {"ftol": 1e-14, "gtol": 1e-8}
    with np.errstate(all="ignore"):
        best = optimize.minimize(
            loss, start, method="L-BFGS-B", jac="3-point", bounds=bounds, options=options
        ).x
    return coef + to_coef @ best[1:], float(np.exp(best[0]))
