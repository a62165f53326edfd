"""A 0/1 outcome with a logit link."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from kelley.classical.glm import LOGISTIC, regress
from kelley.data import frames
from kelley.graph.special import functions
from kelley.kernels import outcomes
from kelley.regression.family import Family, Parameters


class Bernoulli(Family):
    name, textbook, kernel = "bernoulli", LOGISTIC, outcomes.BERNOULLI

    def warn_of_design(self, values: np.ndarray, matrix: np.ndarray, terms: Sequence[str]) -> None:
        """Name the terms that predict the outcome perfectly, in all rows or some."""
        seen = ~np.isnan(values)
        if not terms or seen.sum() <= len(terms):
            return
        fit = regress(values, matrix, LOGISTIC)
        if fit.separated:
            looseness = np.nan_to_num(fit.standard_errors * matrix[seen].std(axis=0))
            named = [t for t, x in zip(terms, looseness, strict=True) if x > 0.05 * looseness.max()]
            warnings.warn(
                f"Perfect separation: {frames.listing(named)} predicts the outcome without error "
                "in some or all rows. The estimate is finite only because of its prior, so report "
                "it as a bound, or set `priors=`.",
                stacklevel=3,
            )

    def residual_variance(self, values: np.ndarray, parameters: Parameters) -> Any:
        return np.pi**2 / 3

    def kernel_logp(self, values: Any, predictor: Any, shape: Any, xp: Any) -> Any:
        return -functions(xp).softplus((1 - 2 * values) * predictor)

    def draw(
        self, rng: np.random.Generator, predictor: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        return rng.binomial(1, self.mean(predictor, parameters))


FAMILY = Bernoulli()
