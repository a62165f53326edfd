"""`impute=`: each incomplete row's likelihood, summed over the values that its blanks may have.

Each imputed column is regressed on the complete covariates and on the imputed columns before it:
by a normal model if it is continuous, and otherwise by a multinomial logit.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable
from scipy import linalg

from kelley.data.blanks import Blanks, Candidates
from kelley.data.collinearity import orthonormalizer
from kelley.graph.observed import Arrays, Likelihood, Tensors
from kelley.graph.precomputed import shared
from kelley.graph.rows import Rows
from kelley.graph.special import as_data, functions
from kelley.regression.linear import linear
from kelley.regression.predictor import linear_normal
from kelley.regression.priors import POSITIVE, PRIOR_WIDTH, Priors

CANDIDATE = "candidate_"
"""Starts the names of the arrays that have a row for each candidate."""


def add_covariate_model(
    blanks: Blanks, features: np.ndarray, priors: Priors
) -> dict[str, TensorVariable]:
    """The default priors are those of a `Predictor`. `features` is of the filled rows."""
    labels, maps, offsets, units = [], [], [], {}
    for column, span in zip(blanks.columns, blanks.spans, strict=True):
        to_terms = orthonormalizer(features[:, : span.start]) * math.sqrt(len(features))
        for at in span:
            centre, unit = 0.0, 1.0
            if column.levels is None:
                centre, unit = features[:, at].mean(), features[:, at].std()
                units[blanks.labels[at]] = unit
            labels += [f"{blanks.labels[at]} ~ {term}" for term in blanks.labels[: span.start]]
            offsets.append(centre * np.eye(span.start)[0])
            maps.append(unit * to_terms)

    def coef(name: str, dims: Any) -> TensorVariable:
        matrix, inverse = linalg.block_diag(*maps), linalg.block_diag(*map(np.linalg.pinv, maps))
        return linear_normal(
            name, PRIOR_WIDTH, shared(np.concatenate(offsets)), matrix, inverse, dims
        )

    def sd(name: str, dims: Any) -> TensorVariable:
        return pm.HalfNormal(name, shared(PRIOR_WIDTH * np.array(list(units.values()))), dims=dims)

    made = {"impute_coef": priors.variable("impute_coef", coef, labels, dim="impute_term")}
    if units:
        made["impute_sd"] = priors.variable(
            "impute_sd", sd, list(units), dim="imputed", bounds=POSITIVE
        )
    return made


def covariate_logp(blanks: Blanks, features: Any, parameters: Mapping[str, Any], xp: Any) -> Any:
    """Of each row's imputed columns, given its complete covariates."""
    logp, first, continuous = 0.0, 0, 0
    for column, span in zip(blanks.columns, blanks.spans, strict=True):
        given, predictors = features[:, as_data(np.arange(span.start), xp)], []
        for _ in span:
            own = as_data(np.arange(first, first := first + span.start), xp)
            predictors.append(linear(given, parameters["impute_coef"][own]))
        values = [features[:, as_data(at, xp)] for at in span]
        if column.levels is None:
            sd, continuous = parameters["impute_sd"][continuous], continuous + 1
            logp -= ((values[0] - predictors[0]) / sd) ** 2 / 2 + xp.log(
                sd * math.sqrt(2 * math.pi)
            )
        else:
            logp += sum(x * predictor for x, predictor in zip(values, predictors, strict=True))
            logp -= functions(xp).logsumexp(xp.stack([0 * predictors[0], *predictors]), axis=0)
    return logp


@dataclass(frozen=True, eq=False)
class Imputed(Likelihood):
    """`data` is by candidate, and `candidates` are those of the observed variable's units."""

    given: Likelihood
    blanks: Blanks
    candidates: Candidates

    def logp(self, value: TensorVariable, data: Tensors, parameters: Tensors) -> TensorVariable:
        owner = self.candidates.owner
        heights = self.given.logp(value[shared(owner)], data, parameters)
        return _sum_by_owner(heights + self._log_weights(slice(None), parameters, pt), owner)

    def fast_logp(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        owner, parts = self.candidates.owner, []
        is_complete = np.bincount(owner) == 1
        for chosen in (is_complete, ~is_complete):
            if len(at := np.flatnonzero(chosen[owner])):
                logp, total = self.given.fast_logp(self._rows(rows, at), parameters)
                own, weights = (
                    self._log_weights(at, parameters, pt),
                    rows.weights[shared(np.flatnonzero(chosen))],
                )
                if chosen is is_complete:
                    parts.append((logp + own, total + (weights * own).sum()))
                else:
                    logp = _sum_by_owner(logp + own, owner[at])
                    parts.append((logp, (weights * logp).sum()))
        pointwise, totals = zip(*parts, strict=True)
        order = shared(np.argsort(np.argsort(~is_complete, kind="stable")))
        return pt.concatenate(pointwise)[order], sum(totals)

    def error(self, rows: Rows, parameters: Tensors) -> TensorVariable | None:
        """The model's own, at each row's likeliest candidate."""
        first = np.unique(self.candidates.owner, return_index=True)[1]
        return self.given.error(self._rows(rows, first), parameters)

    def draw(self, rng: np.random.Generator, data: Arrays, parameters: Arrays) -> np.ndarray:
        owner, heights = self.candidates.owner, self._log_weights(slice(None), parameters, np)
        order = np.lexsort((-heights - rng.gumbel(size=len(owner)), owner))
        chosen = order[np.unique(owner, return_index=True)[1]]
        return self.given.draw(rng, {name: x[chosen] for name, x in data.items()}, parameters)

    def conditions(self, parameters: Tensors) -> list[TensorVariable]:
        own = [parameters["impute_sd"] > 0] if "impute_sd" in parameters else []
        return self.given.conditions(parameters) + own

    def reparametrised(self, values: Tensors, point: Arrays) -> Tensors:
        return self.given.reparametrised(values, point)

    def _rows(self, rows: Rows, at: np.ndarray) -> Rows:
        owner, own = shared(self.candidates.owner[at]), shared(at)
        return Rows(
            rows.value[owner], rows.weights[owner], {name: x[own] for name, x in rows.data.items()}
        )

    def _log_weights(self, at: Any, parameters: Mapping[str, Any], xp: Any) -> Any:
        _, log_weights, features = (as_data(x[at], xp) for x in self.candidates)
        return log_weights + covariate_logp(self.blanks, features, parameters, xp)


def _sum_by_owner(heights: TensorVariable, owner: np.ndarray) -> TensorVariable:
    """On the log scale. Each owner's first candidate is close enough to its largest."""
    _, first, codes = map(shared, np.unique(owner, return_index=True, return_inverse=True))
    level = disconnected_grad(heights[first])
    return level + pt.log(
        pt.zeros_like(level)[codes].inc(pt.exp(pt.minimum(heights - level[codes], 600)))
    )
