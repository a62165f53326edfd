"""The latents' SDs and correlations given the covariates."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.coordinates import transformed
from kelley.graph.precomputed import shared
from kelley.latent.terms import Latent
from kelley.regression.priors import POSITIVE, PRIOR_WIDTH, Priors


def add_sds(priors: Priors, latents: Sequence[Latent]) -> TensorVariable:
    """1 for a latent whose measure does not set its unit."""
    free = [at for at, latent in enumerate(latents) if latent.measure.sets_scale]
    widths, count = shared([PRIOR_WIDTH * latents[at].measure.unit for at in free]), len(latents)

    def default(name: str, dims: Any) -> TensorVariable:
        if len(free) == count:
            return pm.HalfNormal(name, widths, dims=dims)
        if not free:
            return shared(np.ones(count))
        maps = (lambda sds: pt.ones(count)[free].set(sds)), (lambda sds: sds[free])
        return transformed(name, pm.HalfNormal.dist(widths), *maps, dims=dims)

    names = [latent.name for latent in latents]
    return priors.variable("latent_sd", default, names, dim="latent", bounds=POSITIVE)


def add_correlations(priors: Priors, names: Sequence[str]) -> TensorVariable:
    """Uniform over correlation matrices (LKJ with shape 1), through partial correlations."""
    pairs = list(combinations(range(len(names)), 2))

    def convert(given: TensorVariable, is_partial: bool) -> TensorVariable:
        """From partial correlations, each given the latents before its pair, or back to them."""
        partials, results = dict[tuple[int, int], Any](), []
        for at, (first, second) in enumerate(pairs):
            value = given[at]
            for earlier in reversed(range(first)) if is_partial else range(first):
                left, right = partials[earlier, first], partials[earlier, second]
                rest = pt.sqrt((1 - left**2) * (1 - right**2))
                value = value * rest + left * right if is_partial else (value - left * right) / rest
            partials[first, second] = given[at] if is_partial else value
            results.append(value)
        return pt.stack(results)

    def default(name: str, dims: Any) -> TensorVariable:
        shape = np.array([(len(names) - first) / 2 for first, _ in pairs])
        maps = (lambda x: convert(2 * x - 1, True)), (lambda x: (convert(x, False) + 1) / 2)
        return transformed(name, pm.Beta.dist(shape, shape), *maps, dims=dims)

    labels = [", ".join(pair) for pair in combinations(names, 2)]
    return priors.variable("latent_corr", default, labels, dim="latent_pair", bounds=(-1, 1))
