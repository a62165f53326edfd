"""The likelihood behind `range_restriction`: all applicants' predictors, and the seen outcomes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import normal_lcdf
from pytensor.tensor import TensorVariable
from scipy import special

from kelley.graph.observed import Arrays, Likelihood, Tensors
from kelley.graph.precomputed import precompute
from kelley.graph.rows import Rows, distinct, summarised
from kelley.latent.normal import masked
from kelley.selection.applicant_moments import log_tilt, total_log_tilt


def outcome_logp(outcome: Any, predictor: Any, residual_sd: Any, xp: Any) -> Any:
    """Normal, or probit where `residual_sd` is None."""
    if residual_sd is None:
        signed = (2 * outcome - 1) * predictor
        return normal_lcdf(0.0, 1.0, signed) if xp is pt else special.log_ndtr(signed)
    standard = (outcome - predictor) / residual_sd
    return -0.5 * (standard**2 + math.log(2 * math.pi)) - xp.log(residual_sd)


def draw_outcome(rng: np.random.Generator, predictor: np.ndarray, residual_sd: Any) -> np.ndarray:
    if residual_sd is None:
        return (rng.normal(predictor) > 0).astype(float)
    return rng.normal(predictor, residual_sd)


@dataclass(frozen=True, eq=False)
class SelectionLikelihood(Likelihood):
    """Columns are the design's `modelled` ones, then the outcome.

    Outcomes depend on the stored design, so replicated outcomes are those of the people who were
    selected, and can be checked against the real ones.
    """

    modelled: Sequence[int]
    """Empty where the rows are not all the applicants."""

    def logp(self, value: TensorVariable, data: Tensors, parameters: Tensors) -> TensorVariable:
        outcome, seen = masked(value[:, -1], pt)
        logp = seen * self._outcome(outcome, data, parameters)
        if not self.modelled:
            return logp
        whitened = _whitened(value, parameters)
        return logp + log_tilt(whitened, parameters["tilt"], parameters["shift"], pt)

    def fast_logp(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        outcome, weights, design = precompute(_seen, rows.value, rows.weights, rows.data["design"])
        seen = Rows(outcome, weights, {"design": design})
        seen = summarised(seen) if "residual_sd" in parameters else distinct(seen)[0]
        total = (seen.weights * self._outcome(seen.value, seen.data, parameters)).sum()
        if self.modelled:
            whitened, shift = _whitened(rows.value, parameters), parameters["shift"]
            total += total_log_tilt(whitened, rows.weights, parameters["to_tilt"], shift)
        return self.logp(rows.value, rows.data, parameters), total

    def conditions(self, parameters: Tensors) -> list[TensorVariable]:
        return [parameters["residual_sd"] > 0] if "residual_sd" in parameters else []

    def draw(self, rng: np.random.Generator, data: Arrays, parameters: Arrays) -> np.ndarray:
        design = data["design"]
        outcome = draw_outcome(rng, design @ parameters["slopes"], parameters.get("residual_sd"))
        if not self.modelled:
            return outcome[:, None]
        whitened = design[:, [0, *self.modelled]] @ parameters["whitener"]
        chances = special.softmax(log_tilt(whitened, parameters["tilt"], parameters["shift"], np))
        rows = rng.choice(len(design), len(design), p=chances)
        return np.column_stack([design[np.ix_(rows, self.modelled)], outcome])

    @staticmethod
    def _outcome(outcome: Any, data: Mapping[str, Any], parameters: Tensors) -> TensorVariable:
        predictor = data["design"] @ parameters["slopes"]
        return outcome_logp(outcome, predictor, parameters.get("residual_sd"), pt)


def _whitened(value: TensorVariable, parameters: Tensors) -> TensorVariable:
    whitener = parameters["whitener"]
    return whitener[0] + value[:, :-1] @ whitener[1:]


def _seen(value: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    rows = np.flatnonzero(~np.isnan(value[:, -1]))
    return [value[rows, -1], *(array[rows] for array in arrays)]
