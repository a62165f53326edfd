"""What to expect of the units that were picked for being extreme."""

from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import integrate, special, stats

from kelley.classical import arguments as check
from kelley.classical.arguments import Values
from kelley.classical.rates import own_data_weight


def baseline_length(
    periods: ArrayLike, *, shape: float, mean: float, share: float = 0.1, side: str = "highest"
) -> pd.DataFrame:
    """Pick the ``"highest"`` or ``"lowest"`` `share` of gamma-Poisson units after so many periods.

    Returns population values, with ties split, in one row per number of periods: the picked units'
    ``baseline`` rate, their true and so ``next_rate``, the ``apparent_drop`` as a share of the
    baseline, and the share that is ``truly_extreme``. ``correlation`` is over all units, between
    the baseline and one further period.

    >>> baseline_length([1, 12], shape=4, mean=4)["apparent_drop"].round(3).tolist()
    [0.298, 0.04]
    """
    check.one_of("side", side, ("highest", "lowest"))
    check.positive("shape", shape)
    check.positive("mean", mean)
    check.open_proportion("share", share)
    lengths = np.atleast_1d(check.positive("periods", periods))
    baseline, truly_extreme = np.transpose(
        [_picked(length, shape, mean, share, side == "highest") for length in lengths]
    )
    weight = own_data_weight(lengths, shape=shape, mean=mean)
    next_rate = mean + weight * (baseline - mean)
    return pd.DataFrame(
        {
            "baseline": baseline,
            "next_rate": next_rate,
            "apparent_drop": 1 - next_rate / np.where(baseline > 0, baseline, np.nan),
            "correlation": np.sqrt(weight * own_data_weight(1, shape=shape, mean=mean)),
            "truly_extreme": truly_extreme,
        },
        index=pd.Index(np.atleast_1d(periods), name="periods"),
    )


def expected_maximum(n: ArrayLike) -> Values:
    """The expected largest of `n` independent standard normals.

    >>> print(expected_maximum(10).round(4))
    1.5388
    """
    distinct, places = np.unique(check.whole("n", n, 1), return_inverse=True)
    n, z = distinct[:, None], np.linspace(-12, 12, 2401)
    density = n * np.exp(stats.norm.logpdf(z) + (n - 1) * special.log_ndtr(z))
    return integrate.trapezoid(z * density, z)[places]


def winners_curse(
    *, arms: ArrayLike, trials: ArrayLike, rate: ArrayLike, method: str = "exact"
) -> Values:
    """By how much the best of several identical arms overstates their true `rate`, on average.

    `method` is ``"exact"`` for binomial arms of `trials` each, or ``"normal"``.

    >>> print(winners_curse(arms=10, trials=2000, rate=0.05).round(6))
    0.007622
    """
    check.one_of("method", method, ("exact", "normal"))
    arms, trials = check.whole("arms", arms, 1), check.whole("trials", trials, 1)
    rate = check.proportion("rate", rate)
    if method == "normal":
        return np.sqrt(rate * (1 - rate) / trials) * expected_maximum(arms)
    return _expected_best_count(arms, trials, rate) / trials - rate


@np.vectorize
@lru_cache(maxsize=1024)
def _expected_best_count(arms: float, trials: float, rate: float) -> float:
    # Outside this window, the best count is all but certainly above or below.
    reach = 12 * np.sqrt(trials * rate * (1 - rate)) + 40
    counts = np.arange(max(0, int(trials * rate - reach)), min(trials, trials * rate + reach))
    return float(counts[0] + np.sum(1 - stats.binom.cdf(counts, trials, rate) ** arms))


def _picked(
    periods: float, shape: float, mean: float, share: float, highest: bool
) -> tuple[float, float]:
    """The picked units' mean observed rate, and the share of them that is truly as extreme."""
    success = shape / (shape + mean * periods)
    totals = stats.nbinom(shape, success)
    cut = totals.isf(share) if highest else totals.ppf(share)

    def beyond(distribution: Values, count: float, *parameters: float) -> float:
        if highest:
            return distribution.sf(count, *parameters)
        return distribution.cdf(count - 1, *parameters)

    tied = share - beyond(stats.nbinom, cut, shape, success)
    # Weighting a negative binomial by its count adds one to both its shape and its count.
    tail_rate = mean * beyond(stats.nbinom, cut - 1, shape + 1, success)
    tie_chance = tied / totals.pmf(cut)
    quantile = special.gammainccinv if highest else special.gammaincinv

    def chance_picked(tail: float) -> float:
        expected = periods * mean / shape * quantile(shape, tail)
        return beyond(stats.poisson, cut, expected) + tie_chance * stats.poisson.pmf(cut, expected)

    overlap = integrate.quad(chance_picked, 0, share, limit=200)[0]
    return (tail_rate + tied * cut / periods) / share, overlap / share
