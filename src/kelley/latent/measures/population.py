"""A latent's distribution over the sample, as its measure may need it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.data.groupings import Groups
from kelley.graph.precomputed import shared
from kelley.graph.rows import Rows, summarised
from kelley.graph.units import Units
from kelley.regression.groups import DESIGN, GROUP_DATA
from kelley.regression.linear import COLUMNS, compressed, linear_in


@dataclass(frozen=True, eq=False)
class Population:
    """The latent is `conditioning @ coef` and any group `effects`, plus a residual with SD `sd`."""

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
    groups: Groups = field(default_factory=Groups)
    effects: Any = None

    def mean(self, among: np.ndarray) -> TensorVariable:
        mean = self.units.means(self.conditioning, among) @ self.coef
        if not self.groups:
            return mean
        shares = (self.groups.matrix * among[:, None]).ravel() / among.sum()
        return mean + shared(np.bincount(self.groups.index.ravel(), shares)) @ self.effects

    def variance(self, among: np.ndarray, within: np.ndarray | None = None) -> TensorVariable:
        """Among some rows, or pooled `within` groups, with the covariates' part included."""
        if self.draws is None:
            return self.sd**2 * self.mean_square_ratio(among) + self._explained(among, within)
        rows = np.flatnonzero(among)
        codes = None if within is None else shared(within[rows])
        return pooled_variance(self.draws[shared(rows)], shared(np.ones(len(rows))), codes)

    def _explained(self, among: np.ndarray, within: np.ndarray | None) -> TensorVariable:
        data = compressed({"matrix": shared(self.conditioning)}, ["matrix"])
        if len(data) == 1 and not self.groups:
            _, root = self.units.moments(self.conditioning, among, within)
            return ((root @ self.coef) ** 2).sum()
        if self.groups:
            arrays = map(shared, (self.groups.matrix, self.groups.index))
            data |= zip(GROUP_DATA, arrays, strict=True)
        data |= {} if within is None else {"within": shared(within)}
        rows = Rows(shared(np.zeros(len(among))), self.units.row_weights * shared(among), data)
        _, weights, few = summarised(
            rows, exact=["matrix" + COLUMNS], shifts=[*GROUP_DATA, "within"]
        )
        fitted = linear_in(few, "matrix", self.coef)
        if self.groups:
            fitted += linear_in(few, DESIGN, self.effects)
        return pooled_variance(fitted, weights, few.get("within"))


def pooled_variance(values: TensorVariable, weights: TensorVariable, codes: Any) -> TensorVariable:
    """Pooled within the groups that any `codes` form."""
    shares = weights / weights.sum()
    if codes is None:
        return (shares * (values - (shares * values).sum()) ** 2).sum()
    sums, masses = (pt.zeros(codes.max() + 1)[codes].inc(x) for x in (shares * values, shares))
    return (shares * (values - (sums / pt.maximum(masses, 1e-300))[codes]) ** 2).sum()
