"""A continuous outcome with normal residuals."""

import math
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from kelley.regression.family import Family, KernelForm, Parameters
from kelley.regression.priors import Priors


class Gaussian(Family):
    name, is_normal = "gaussian", True

    def link_scale(self, values: np.ndarray) -> tuple[float, float]:
        return float(np.nanmean(values)), float(np.nanstd(values))

    def add_parameters(
        self, priors: Priors, values: np.ndarray, centre: Any = 0.0
    ) -> dict[str, TensorVariable]:
        return {"residual_sd": priors.sd("residual_sd", self.link_scale(values)[1])}

    def residual_variance(self, values: np.ndarray, parameters: Parameters) -> Any:
        return parameters["residual_sd"] ** 2

    def conditions(self, parameters: Parameters) -> list[TensorVariable]:
        return [parameters["residual_sd"] >= 0]

    def kernel_form(
        self, values: Any, offset: Any, slope: Any, parameters: Parameters, xp: Any
    ) -> KernelForm:
        sd = parameters["residual_sd"]
        return KernelForm(
            (offset - values) / sd, slope / sd, 0.0, -xp.log(sd * math.sqrt(2 * math.pi))
        )

    def kernel_logp(self, values: Any, predictor: Any, shape: Any, xp: Any) -> Any:
        return -0.5 * predictor**2

    def draw(
        self, rng: np.random.Generator, predictor: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        return rng.normal(predictor, parameters["residual_sd"])


FAMILY = Gaussian()
