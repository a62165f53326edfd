"""A continuous outcome with heavy-tailed residuals, whose scale is `residual_sd`."""

import math
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from kelley.graph.special import functions
from kelley.kernels import outcomes
from kelley.regression.families.gaussian import Gaussian
from kelley.regression.family import KernelForm, Parameters
from kelley.regression.priors import ABOVE_ZERO, Priors


class Student(Gaussian):
    name, is_normal, kernel, nodes = "student", False, outcomes.STUDENT, 193

    def add_parameters(
        self, priors: Priors, values: np.ndarray, centre: Any = 0.0
    ) -> dict[str, TensorVariable]:
        nu = priors.variable("nu", partial(pm.Gamma, alpha=2.0, beta=0.1), bounds=ABOVE_ZERO)
        return super().add_parameters(priors, values, centre) | {"nu": nu}

    def conditions(self, parameters: Parameters) -> list[TensorVariable]:
        return [parameters["residual_sd"] > 0, parameters["nu"] > 0]

    def kernel_logp(self, values: Any, predictor: Any, shape: Any, xp: Any) -> Any:
        return -shape * xp.log1p(predictor**2)

    def kernel_form(
        self, values: Any, offset: Any, slope: Any, parameters: Parameters, xp: Any
    ) -> KernelForm:
        nu, gammaln = parameters["nu"], functions(xp).gammaln
        width, power = parameters["residual_sd"] * xp.sqrt(nu), (nu + 1) / 2
        constant = gammaln(power) - gammaln(nu / 2) - xp.log(width * math.sqrt(math.pi))
        return KernelForm((offset - values) / width, slope / width, power, constant)

    def draw(
        self, rng: np.random.Generator, predictor: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        return predictor + parameters["residual_sd"] * rng.standard_t(
            parameters["nu"], predictor.shape
        )


FAMILY = Student()
