"""A latent's distribution given the covariates. An outcome's follows from its regression."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kelley.latent.likelihood import LatentLikelihood


def latent_moments(
    likelihood: LatentLikelihood,
    name: str,
    data: Mapping[str, Any],
    parameters: Mapping[str, Any],
    xp: Any,
) -> tuple[Any, Any]:
    """A latent's mean and variance in each row, given the covariates."""
    normal = likelihood.prior(data, parameters, xp)
    whole = replace(likelihood, sampled=())
    if name != likelihood.outcome or whole.is_linear:
        normal = (
            likelihood.with_outcome(normal, {}, data, parameters, xp)
            if name == likelihood.outcome
            else normal
        )
        return normal.means[name], normal.variance(name)
    # Three Gauss-Hermite nodes are exact for squares and products. With no pivot, all the
    # latents move together, which is only a rough guide.
    given, mean, square = whole.given_pivot(), 0.0, 0.0
    for z, share in ((-(3**0.5), 1 / 6), (0.0, 2 / 3), (3**0.5, 1 / 6)):
        moved = given.sampled if given else likelihood.regressors
        own, known = (
            normal,
            {x: normal.means[x] + z * xp.sqrt(normal.variance(x)) for x in moved},
        )
        for latent, value in known.items():
            own = own.given(latent, value)
        own = likelihood.with_outcome(own, known, data, parameters, xp)
        mean += share * own.means[name]
        square += share * (own.means[name] ** 2 + own.variance(name))
    return mean, square - mean**2
