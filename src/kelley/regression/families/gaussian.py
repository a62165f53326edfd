"""A continuous outcome with normal residuals."""

import math
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from kelley.regression.family import Family, Parameters
from kelley.regression.priors import Priors


class Gaussian(Family):
    name, is_normal = "gaussian", True

    def link_scale(self, values: np.ndarray) -> tuple[float, float]:
        return float(np.nanmean(values)), float(np.nanstd(values))

    def add_parameters(self, priors: Priors, values: np.ndarray) -> dict[str, TensorVariable]:
        return {"residual_sd": priors.sd("residual_sd", self.link_scale(values)[1])}

    def conditions(self, parameters: Parameters) -> list[TensorVariable]:
        return [parameters["residual_sd"] >= 0]

    def logp(self, values: Any, predictor: Any, parameters: Parameters, xp: Any) -> Any:
        sd = parameters["residual_sd"]
        return -0.5 * (((values - predictor) / sd) ** 2 + math.log(2 * math.pi)) - xp.log(sd)

    def draw(
        self, rng: np.random.Generator, predictor: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        return rng.normal(predictor, parameters["residual_sd"])


FAMILY = Gaussian()
