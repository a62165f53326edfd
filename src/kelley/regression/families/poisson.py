"""A count outcome with a log link."""

from typing import Any

import numpy as np

from kelley.classical.glm import POISSON
from kelley.kernels import outcomes
from kelley.regression.family import Family, KernelForm, Parameters, functions


class Poisson(Family):
    name, textbook, kernel = "poisson", POISSON, outcomes.POISSON

    def can_explain(self, seen: np.ndarray) -> bool:
        return bool(seen.any())

    def logp(self, values: Any, predictor: Any, parameters: Parameters, xp: Any) -> Any:
        return values * predictor - xp.exp(predictor) - functions(xp).gammaln(values + 1)

    def kernel_form(
        self, values: Any, offset: Any, slope: Any, parameters: Parameters, xp: Any
    ) -> KernelForm:
        return KernelForm(offset, slope, constant=-functions(xp).gammaln(values + 1))

    def draw(
        self, rng: np.random.Generator, predictor: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        # A wide prior reaches rates that NumPy refuses.
        return rng.poisson(np.exp(np.minimum(predictor, 40)))


FAMILY = Poisson()
