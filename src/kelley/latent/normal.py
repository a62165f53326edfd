"""Jointly normal latents, updated in closed form by one noisy reading at a time.

Means and covariances are held entry by entry, each a number or one value per person, in NumPy or
PyTensor. That keeps a graph elementwise, and lets every person have their own blanks and errors.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kelley.graph.special import functions, log_normal_cdf

Loadings = Mapping[str, Any]


@dataclass(frozen=True)
class Normal:
    means: Mapping[str, Any]
    covariances: Mapping[frozenset[str], Any]

    def variance(self, name: str) -> Any:
        return self.covariances[frozenset([name])]

    def project(self, loadings: Loadings) -> tuple[Any, Any, dict[str, Any]]:
        """The mean and variance of a weighted sum, and its covariance with each latent."""
        cross = {
            name: sum(
                loading * self.covariances[frozenset([name, other])]
                for other, loading in loadings.items()
            )
            for name in self.means
        }
        mean = sum(loading * self.means[name] for name, loading in loadings.items())
        return mean, sum(loading * cross[name] for name, loading in loadings.items()), cross

    def given_indicator(
        self, loadings: Loadings, value: Any, error_variance: Any, seen: Any, xp: Any
    ) -> tuple[Normal, Any]:
        """Update on `value` = weighted sum + error, where `seen` is 1. Also gives its logp."""
        mean, variance, cross = self.project(loadings)
        # The blank's stand-in variance keeps a zero from being divided by.
        variance = variance + error_variance + (1 - seen)
        residual, precision = value - mean, seen / variance
        logp = -0.5 * (seen * xp.log(2 * math.pi * variance) + precision * residual**2)
        return self._moved(cross, residual, precision), logp

    def given_censored(
        self, loadings: Loadings, cut: Any, error_variance: Any, side: Any, node: Any, xp: Any
    ) -> tuple[Normal, Any]:
        """Update on weighted sum + error lying above `cut` where `side` is 1, or below where -1.

        Where `node` is positive, the value is put where that share of its tail lies further out.
        Elsewhere the result is the normal with the right mean and covariance.
        """
        mean, variance, cross = self.project(loadings)
        sd = xp.sqrt(variance + error_variance + (1 - abs(side)))
        excess = side * (mean - cut) / sd
        logp = log_normal_cdf(excess, xp)
        hazard = xp.exp(-0.5 * excess**2 - logp) / math.sqrt(2 * math.pi)
        share, residual = hazard * (hazard + excess), 1 / (hazard + excess)
        if node is not None:
            tail = xp.where(node > 0, node * xp.exp(xp.maximum(logp, -600.0)), 0.5)
            share = xp.where(node > 0, 1.0, share)
            residual = xp.where(node > 0, math.sqrt(2) * functions(xp).erfcinv(2 * tail), residual)
        return self._moved(cross, side * sd * residual, abs(side) * share / sd**2), abs(side) * logp

    def extended(self, name: str, loadings: Loadings, offset: Any, variance: Any) -> Normal:
        """With another latent: `offset` plus a weighted sum, plus a residual of this variance."""
        mean, explained, cross = self.project(loadings)
        added = {frozenset([name, other]): value for other, value in cross.items()}
        added[frozenset([name])] = explained + variance
        return Normal({**self.means, name: offset + mean}, {**self.covariances, **added})

    def tilted(self, sums: Sequence[Loadings], on_means: Any, on_covariances: Any) -> Normal:
        """The moments after any evidence on some weighted sums.

        They follow from the gradients of its log-probability on those sums' own moments.
        """
        crosses = [self.project(loadings)[2] for loadings in sums]
        shifts = {
            x: sum(own[x] * on for own, on in zip(crosses, on_means, strict=True))
            for x in self.means
        }
        gains = {
            name: [
                sum(own[name] * on for own, on in zip(crosses, row, strict=True))
                for row in on_covariances
            ]
            for name in self.means
        }
        covariances = {}
        for pair, entry in self.covariances.items():
            one, other = min(pair), max(pair)
            change = sum(gain * own[other] for gain, own in zip(gains[one], crosses, strict=True))
            covariances[pair] = entry + 2 * change - shifts[one] * shifts[other]
        return Normal({name: mean + shifts[name] for name, mean in self.means.items()}, covariances)

    def with_moments(self, name: str, mean: Any, variance: Any) -> Normal:
        """With other moments for one latent, and the rest's regression on it kept."""
        own, old, cross = self.project({name: 1.0})
        means = self._moved(cross, mean - own, 1 / old).means
        return Normal(means, self._moved(cross, 0.0, (old - variance) / old**2).covariances)

    def given_sum(self, loadings: Loadings, value: Any) -> Normal:
        """Update on the exact value of a weighted sum."""
        mean, variance, cross = self.project(loadings)
        return self._moved(cross, value - mean, 1 / (variance + 1e-300))

    def given(self, name: str, value: Any) -> Normal:
        """The other latents, given this one."""
        updated = self.given_sum({name: 1.0}, value)
        return Normal(
            {other: mean for other, mean in updated.means.items() if other != name},
            {pair: entry for pair, entry in updated.covariances.items() if name not in pair},
        )

    def _moved(self, cross: Mapping[str, Any], residual: Any, precision: Any) -> Normal:
        gains = {name: covariance * precision for name, covariance in cross.items()}
        return Normal(
            {name: mean + gains[name] * residual for name, mean in self.means.items()},
            {
                pair: entry - gains[min(pair)] * cross[max(pair)]
                for pair, entry in self.covariances.items()
            },
        )
