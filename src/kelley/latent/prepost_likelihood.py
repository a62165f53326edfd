"""The joint likelihood of a pretest and a posttest, written once for NumPy or PyTensor (`xp`)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.observed import Arrays, Likelihood, Tensors
from kelley.graph.rows import Rows, masked, summarised
from kelley.latent.normal import Normal, linear

Named = Mapping[str, Any]
_TRUE = "true pretest"


class PrePostLikelihood(Likelihood):
    """Columns are the pretest and the posttest. Without `error_sd`, the pretest is exact."""

    def logp(self, value: TensorVariable, data: Tensors, parameters: Tensors) -> TensorVariable:
        first, second = self.parts(value, data, parameters, pt)
        return first + second

    def fast_logp(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        _, total = super().fast_logp(summarised(rows), parameters)
        return self.logp(rows.value, rows.data, parameters), total

    def conditions(self, parameters: Tensors) -> list[TensorVariable]:
        spreads = ("pre_sd", "residual_sd", "error_sd")
        return [parameters[name] >= 0 for name in spreads if name in parameters]

    def parts(self, value: Any, data: Named, parameters: Named, xp: Any) -> tuple[Any, Any]:
        """The log-likelihoods of the pretest, and of the posttest given it."""
        true, first = _given_pretest(value[:, 0], data, parameters, xp)
        post, seen = masked(value[:, 1], xp)
        _, second = true.given_indicator(
            {_TRUE: parameters["pre_slope"]},
            post - linear(data["design"], parameters["coef"]),
            parameters["residual_sd"] ** 2,
            seen,
            xp,
        )
        return first, second

    def draw(self, rng: np.random.Generator, data: Arrays, parameters: Arrays) -> np.ndarray:
        spread = np.hypot(parameters["pre_sd"], parameters.get("error_sd", 0.0))
        pre = rng.normal(linear(data["pre_design"], parameters["pre_coef"]), spread)
        expected = self.expected_post(rng, pre, data, parameters)
        return np.column_stack([pre, rng.normal(expected, parameters["residual_sd"])])

    def expected_post(
        self, rng: np.random.Generator, pre: np.ndarray, data: Arrays, parameters: Arrays
    ) -> np.ndarray:
        """Given a draw of each person's true baseline."""
        true, _ = _given_pretest(pre, data, parameters, np)
        mean, variance, _ = true.project({_TRUE: parameters["pre_slope"]})
        spread = np.sqrt(np.maximum(variance, 0))
        return rng.normal(mean + linear(data["design"], parameters["coef"]), spread)


def _given_pretest(pre: Any, data: Named, parameters: Named, xp: Any) -> tuple[Normal, Any]:
    prior = Normal(
        {_TRUE: linear(data["pre_design"], parameters["pre_coef"])},
        {frozenset([_TRUE]): parameters["pre_sd"] ** 2},
    )
    score, seen = masked(pre, xp)
    return prior.given_indicator(
        {_TRUE: 1.0}, score, parameters.get("error_sd", 0.0) ** 2, seen, xp
    )
