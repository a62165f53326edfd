"""A latent's distribution over the sample, as its measure may need it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.precomputed import shared
from kelley.graph.rows import Rows, summarised
from kelley.graph.units import Units
from kelley.regression.linear import compressed, linear_in


@dataclass(frozen=True, eq=False)
class Population:
    """The latent is `conditioning @ coef`, plus a residual whose SD is `sd`."""

    name: str
    frame: pd.DataFrame
    values: np.ndarray
    """The measure's, by row and column."""
    units: Units
    conditioning: np.ndarray
    coef: TensorVariable
    sd: TensorVariable
    draws: TensorVariable | None = None
    """Each row's latent under a user's own distribution, whose `sd` is only a scale."""

    mean_square_ratio: Callable[[np.ndarray], Any] = lambda among: 1.0
    """Under `spread`, the residual's variance among some rows over that in the whole sample."""

    def mean(self, among: np.ndarray) -> TensorVariable:
        return self.units.means(self.conditioning, among) @ self.coef

    def variance(self, among: np.ndarray, groups: np.ndarray | None = None) -> TensorVariable:
        """Among some rows, or pooled within groups, with the covariates' part included."""
        if self.draws is None:
            return self.sd**2 * self.mean_square_ratio(among) + self._explained(among, groups)
        rows = np.flatnonzero(among)
        codes = np.zeros(len(rows), int) if groups is None else groups[rows]
        draws, sizes = self.draws[shared(rows)], np.maximum(np.bincount(codes), 1.0)
        means = pt.zeros(len(sizes))[shared(codes)].inc(draws) / shared(sizes)
        return ((draws - means[shared(codes)]) ** 2).mean()

    def _explained(self, among: np.ndarray, groups: np.ndarray | None) -> TensorVariable:
        data = compressed({"matrix": shared(self.conditioning)}, ["matrix"])
        if len(data) == 1 or groups is not None:
            _, root = self.units.moments(self.conditioning, among, groups)
            return ((root @ self.coef) ** 2).sum()
        rows = Rows(shared(np.zeros(len(among))), self.units.row_weights * shared(among), data)
        _, weights, few = summarised(rows, exact=data.keys() - {"matrix"})
        fitted, shares = linear_in(few, "matrix", self.coef), weights / weights.sum()
        return (shares * (fitted - (shares * fitted).sum()) ** 2).sum()
