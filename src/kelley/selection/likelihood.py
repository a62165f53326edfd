"""The likelihood behind `range_restriction`: all applicants' predictors, and the seen outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from kelley.graph.observed import Arrays, Likelihood, Tensors
from kelley.graph.precomputed import precompute
from kelley.graph.rows import Rows, distinct, masked, summarised
from kelley.graph.special import log_normal_cdf
from kelley.regression.families.bernoulli import Bernoulli
from kelley.regression.families.gaussian import FAMILY as GAUSSIAN
from kelley.regression.family import Family, Parameters
from kelley.regression.groups import GROUP_DATA, group_part
from kelley.regression.linear import linear
from kelley.selection.applicant_moments import log_tilt, shift_and_tilt, total_log_tilt


class Probit(Bernoulli):
    """Passing means that a liability with residual SD 1 is above zero."""

    def link_scale(self, values: np.ndarray) -> tuple[float, float]:
        return special.ndtri(np.nanmean(values)), 1.0

    def residual_variance(self, values: np.ndarray, parameters: Parameters) -> Any:
        return 1.0

    def kernel_logp(self, values: Any, predictor: Any, shape: Any, xp: Any) -> Any:
        return log_normal_cdf((2 * values - 1) * predictor, xp)

    def mean(self, predictor: np.ndarray, parameters: Parameters) -> np.ndarray:
        return special.ndtr(predictor)

    def draw(
        self, rng: np.random.Generator, predictor: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        return (rng.normal(predictor) > 0).astype(float)


FAMILIES = {family.name: family for family in (GAUSSIAN, Probit())}


def outcome_predictor(data: Mapping[str, Any], parameters: Parameters) -> Any:
    return linear(data["design"], parameters["slopes"]) + group_part(data, parameters)


@dataclass(frozen=True, eq=False)
class SelectionLikelihood(Likelihood):
    """Columns are the design's `modelled` ones, then the outcome.

    Outcomes depend on the stored design, so replicated outcomes are those of the people who were
    selected, and can be checked against the real ones.
    """

    family: Family
    modelled: Sequence[int]
    """Empty where the rows are not all the applicants."""

    def logp(self, value: TensorVariable, data: Tensors, parameters: Tensors) -> TensorVariable:
        outcome, seen = masked(value[:, -1], pt)
        logp = seen * self._outcome(outcome, data, parameters)
        if not self.modelled:
            return logp
        return logp + log_tilt(_whitened(value, parameters), *shift_and_tilt(parameters, pt), pt)

    def fast_logp(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        outcome, weights, *data = precompute(_seen, rows.value, rows.weights, *rows.data.values())
        seen = Rows(outcome, weights, dict(zip(rows.data, data, strict=True)))
        seen = summarised(seen, shifts=GROUP_DATA) if self.family.is_normal else distinct(seen)[0]
        total = (seen.weights * self._outcome(seen.value, seen.data, parameters)).sum()
        if self.modelled:
            whitened, shift = _whitened(rows.value, parameters), shift_and_tilt(parameters, pt)[0]
            total += total_log_tilt(whitened, rows.weights, parameters["to_tilt"], shift)
        return self.logp(rows.value, rows.data, parameters), total

    def conditions(self, parameters: Tensors) -> list[TensorVariable]:
        return self.family.conditions(parameters)

    def draw(self, rng: np.random.Generator, data: Arrays, parameters: Arrays) -> np.ndarray:
        design = data["design"]
        outcome = self.family.draw(rng, outcome_predictor(data, parameters), parameters)
        if not self.modelled:
            return outcome[:, None]
        whitened = design[:, [0, *self.modelled]] @ parameters["whitener"]
        chances = special.softmax(log_tilt(whitened, *shift_and_tilt(parameters, np), np))
        rows = rng.choice(len(design), len(design), p=chances)
        return np.column_stack([design[np.ix_(rows, self.modelled)], outcome])

    def _outcome(
        self, outcome: Any, data: Mapping[str, Any], parameters: Tensors
    ) -> TensorVariable:
        return self.family.logp(outcome, outcome_predictor(data, parameters), parameters, pt)


def _whitened(value: TensorVariable, parameters: Tensors) -> TensorVariable:
    whitener = parameters["whitener"]
    return whitener[0] + value[:, :-1] @ whitener[1:]


def _seen(value: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
    rows = np.flatnonzero(~np.isnan(value[:, -1]))
    return [value[rows, -1], *(array[rows] for array in arrays)]
