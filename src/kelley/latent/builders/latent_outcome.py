"""The distribution of a latent outcome over the sample, which its regression implies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.precomputed import shared
from kelley.graph.rows import Rows
from kelley.latent.likelihood import LatentLikelihood
from kelley.latent.measures.population import Population, pooled_variance
from kelley.latent.moments import latent_moments


@dataclass(frozen=True, eq=False, kw_only=True)
class OutcomePopulation(Population):
    """Its `sd` is the whole sample's. With `draws`, those stand in for the regression."""

    likelihood: LatentLikelihood
    data: Mapping[str, TensorVariable] = field(default_factory=dict)
    parameters: Mapping[str, TensorVariable] = field(default_factory=dict)

    def mean(self, among: np.ndarray) -> TensorVariable:
        if self.draws is not None:
            return self.draws[shared(np.flatnonzero(among))].mean()
        rows, means, _ = self._moments(among, None)
        return (rows.weights * means).sum() / rows.weights.sum()

    def variance(self, among: np.ndarray, within: np.ndarray | None = None) -> TensorVariable:
        if self.draws is not None:
            return super().variance(among, within)
        rows, means, variances = self._moments(among, within)
        between = pooled_variance(means, rows.weights, rows.data.get("within"))
        return between + (rows.weights * variances).sum() / rows.weights.sum()

    def _moments(self, among: np.ndarray, within: np.ndarray | None) -> tuple[Rows, Any, Any]:
        data = {**self.data, **({} if within is None else {"within": shared(within)})}
        weights = self.units.row_weights * shared(among)
        rows = Rows(shared(np.zeros(len(among))), weights, data)
        if replace(self.likelihood, sampled=()).is_linear:
            rows = self.likelihood.summarised(rows)
        mean, variance = latent_moments(self.likelihood, self.name, rows.data, self.parameters, pt)
        return rows, mean + pt.zeros_like(rows.weights), variance
