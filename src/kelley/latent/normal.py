"""Jointly normal latents, updated in closed form by one noisy reading at a time.

Means and covariances are held entry by entry, each a number or one value per person, in NumPy or
PyTensor. That keeps a graph elementwise, and lets every person have their own blanks and errors.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

Loadings = Mapping[str, Any]


def linear(matrix: Any, coef: Any) -> Any:
    """Each row's linear predictor; by draw too, if `coef` has the shape (term, draw, 1)."""
    return matrix @ coef if coef.ndim == 1 else coef[..., 0].T @ matrix.T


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
