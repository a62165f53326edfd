"""A count outcome with a log link, and variance `mean + dispersion * mean**2`."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.classical.glm import POISSON
from kelley.graph.coordinates import transformed
from kelley.graph.precomputed import shared
from kelley.graph.special import for_distinct, functions, log_rising
from kelley.kernels import outcomes
from kelley.regression.family import Family, KernelForm, Parameters
from kelley.regression.priors import ABOVE_ZERO, Priors

# A wide prior reaches rates that NumPy refuses.
_LARGEST_RATE = 1e17


class Poisson(Family):
    """The textbook case, with the dispersion fixed at 0."""

    name, textbook, kernel = "poisson", POISSON, outcomes.POISSON
    own_noise: str | None = None

    def settled(self, left: str, frame: pd.DataFrame, priors: Priors) -> Family:
        return Poisson() if priors.removes("dispersion") else NegativeBinomial()

    def residual_variance(self, values: np.ndarray, parameters: Parameters) -> Any:
        """Of a lognormal with the relative variance of a count at the mean."""
        return pt.log1p(shared(1 / np.nanmean(values)) + parameters.get("dispersion", 0.0))

    def can_explain(self, seen: np.ndarray) -> bool:
        return bool(seen.any())

    def kernel_form(
        self, values: Any, offset: Any, slope: Any, parameters: Parameters, xp: Any
    ) -> KernelForm:
        return KernelForm(offset, slope, constant=-functions(xp).gammaln(values + 1))

    def kernel_logp(self, values: Any, predictor: Any, shape: Any, xp: Any) -> Any:
        return values * predictor - xp.exp(predictor)

    def draw(
        self, rng: np.random.Generator, predictor: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        rate = np.exp(np.minimum(predictor, 100))
        if "dispersion" in parameters:
            rate *= rng.gamma(1 / parameters["dispersion"], parameters["dispersion"], rate.shape)
        return rng.poisson(np.minimum(rate, _LARGEST_RATE))


class NegativeBinomial(Poisson):
    name, kernel = "negbinomial", outcomes.NEGATIVE_BINOMIAL
    own_noise = "the overdispersion, which the model has already"

    def add_parameters(
        self, priors: Priors, values: np.ndarray, centre: Any = 0.0
    ) -> dict[str, TensorVariable]:
        def default(name: str, dims: Any) -> TensorVariable:
            # The square of a normal. On a log scale, Poisson data would leave a tail and a cliff.
            return transformed(name, pm.Normal.dist(), pt.square, pt.sqrt, start=0.5)

        return {"dispersion": priors.variable("dispersion", default, bounds=ABOVE_ZERO)}

    def conditions(self, parameters: Parameters) -> list[TensorVariable]:
        return [parameters["dispersion"] > 0]

    def kernel_form(
        self, values: Any, offset: Any, slope: Any, parameters: Parameters, xp: Any
    ) -> KernelForm:
        dispersion = parameters["dispersion"]
        rising = for_distinct(lambda counts: log_rising(1 / dispersion, counts, xp), values, xp)
        return KernelForm(offset, slope, dispersion, rising - functions(xp).gammaln(values + 1))

    def kernel_logp(self, values: Any, predictor: Any, shape: Any, xp: Any) -> Any:
        return values * predictor - (values + 1 / shape) * xp.log1p(shape * xp.exp(predictor))


FAMILY = Poisson()
