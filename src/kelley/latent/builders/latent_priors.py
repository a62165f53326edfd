"""The latents' SDs given the covariates."""

from collections.abc import Sequence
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
