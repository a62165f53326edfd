"""Studies in which units are picked for an extreme count."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from kelley.classical import arguments as check
from kelley.classical.arguments import Seed

_LOWEST_TREATED_RATE = 0.05


def fleet(
    n: int = 500,
    *,
    baseline: int | Mapping[int, float] = 1,
    followup: int = 1,
    share_treated: float = 0.1,
    effect: float = 0.0,
    rate_ratio: float = 1.0,
    holdout: float = 0.0,
    shape: float = 4.0,
    mean: float = 4.0,
    exposure_spread: float = 0.0,
    drift_shape: float | None = None,
    seed: Seed = None,
) -> pd.DataFrame:
    """Failures of `n` machines, of which the worst at baseline are then treated.

    Parameters
    ----------
    baseline, followup
        Numbers of periods. A mapping from baseline length to probability, such as
        ``{1: 0.4, 3: 0.4, 12: 0.2}``, gives unequal histories that end together.
    share_treated, holdout
        The share selected for the highest baseline rate, ties broken at random, and the share
        of those that is then left untreated at random.
    effect, rate_ratio
        Treatment multiplies a rate by `rate_ratio` and adds `effect`, which cannot push it below
        0.05. The defaults make it a placebo.
    shape, mean
        Of the gamma distribution of the machines' rates.
    exposure_spread
        The SD of each row's log exposure. Exposure has mean 1.
    drift_shape
        If given, the shape of a mean-1 gamma multiplier on each row's rate.

    Returns
    -------
    DataFrame
        One row per ``unit`` and ``period`` (from 1), with ``exposure``, ``failures``, ``after``,
        ``selected`` (in all the unit's rows), ``treated`` (only in rows under treatment),
        ``true_rate`` (the unit's lasting, untreated rate) and ``true_effect`` (on the row's rate).
    """
    rng = np.random.default_rng(seed)
    n, followup = check.size("n", n), check.size("followup", followup, 0)
    check.proportion("share_treated", share_treated)
    check.proportion("holdout", holdout)
    check.finite("effect", effect)
    check.non_negative("rate_ratio", rate_ratio)
    check.non_negative("exposure_spread", exposure_spread)
    history = _history_lengths(baseline, n, rng)
    last = history.max()
    unit, period = np.nonzero(np.arange(last + followup) >= last - history[:, None])
    after = period >= last

    lasting = rng.gamma(check.positive("shape", shape), check.positive("mean", mean) / shape, n)
    rate = lasting[unit]
    if drift_shape is not None:
        rate *= rng.gamma(check.positive("drift_shape", drift_shape), 1 / drift_shape, len(unit))
    exposure = rng.lognormal(-(exposure_spread**2) / 2, exposure_spread, len(unit))
    failures = rng.poisson(rate * exposure)

    observed = np.bincount(unit, failures * ~after) / np.bincount(unit, exposure * ~after)
    worst = np.lexsort((rng.random(n), -observed))[: round(share_treated * n)]
    treated = np.isin(unit, rng.permutation(worst)[round(holdout * len(worst)) :]) & after
    scaled = rate * rate_ratio
    changed = np.maximum(scaled + effect, np.minimum(scaled, _LOWEST_TREATED_RATE))
    failures[treated] = rng.poisson((changed * exposure)[treated])
    return pd.DataFrame(
        {
            "unit": unit,
            "period": period + 1,
            "exposure": exposure,
            "failures": failures,
            "after": after.astype(int),
            "selected": np.isin(unit, worst).astype(int),
            "treated": treated.astype(int),
            "true_rate": lasting[unit],
            "true_effect": np.where(treated, changed - rate, 0.0),
        }
    )


def variants(
    n: int = 10, *, trials: int = 2000, probability: float = 0.05, seed: Seed = None
) -> pd.DataFrame:
    """An A/B test of `n` identical arms, with a second run of it in ``next_conversions``.

    >>> list(variants(seed=1))
    ['variant', 'trials', 'conversions', 'next_conversions', 'true_rate']
    """
    n, trials = check.size("n", n), check.size("trials", trials)
    check.proportion("probability", probability)
    first, second = np.random.default_rng(seed).binomial(trials, probability, (2, n))
    return pd.DataFrame(
        {
            "variant": [f"variant_{number + 1}" for number in range(n)],
            "trials": trials,
            "conversions": first,
            "next_conversions": second,
            "true_rate": probability,
        }
    )


def _history_lengths(
    baseline: int | Mapping[int, float], n: int, rng: np.random.Generator
) -> np.ndarray:
    if not isinstance(baseline, Mapping):
        return np.full(n, check.size("baseline", baseline))
    lengths = check.whole("baseline", list(baseline), 1).astype(int)
    shares = check.proportion("baseline", list(baseline.values()))
    if not np.isclose(shares.sum(), 1):
        raise ValueError(f"The probabilities in `baseline` must sum to 1, not {shares.sum():g}.")
    return rng.choice(lengths, n, p=shares / shares.sum())
