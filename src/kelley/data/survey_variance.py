"""The design variance of weighted totals, from clusters and strata or from replicate weights."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse


@dataclass(frozen=True, eq=False)
class SurveyDesign(ABC):
    """A design as arrays. Its variance is a sum of squares, one for each cluster or replicate."""

    weights: np.ndarray
    """One for each row, with mean 1 over those that are positive."""
    corrected: bool = field(default=True, kw_only=True)
    """Whether regressions go beyond linearising: by CR2, or by refitting each replicate."""

    @property
    @abstractmethod
    def df(self) -> float:
        """The degrees of freedom."""

    @abstractmethod
    def deviations(self, values: np.ndarray) -> np.ndarray:
        """What is squared, by cluster or replicate, for the weighted totals of some columns."""

    @abstractmethod
    def weight_change(self, amounts: np.ndarray) -> np.ndarray:
        """The change in the weights that moves any total by `amounts @ deviations`."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> Self:
        """The design with its rows rearranged. A row of -1 is new, and has no weight."""

    def stored(self) -> dict[str, tuple[tuple[str, ...], Any]]:
        """Dims and values by name, for a fit's constant data."""
        return {
            "survey_weights": (("row",), self.weights),
            "survey_corrected": ((), int(self.corrected)),
        }

    def variance(self, influence: np.ndarray, /) -> np.ndarray:
        """Covariance of the weighted column totals of unweighted per-row values."""
        influence = np.asarray(influence, float)
        if influence.ndim not in (1, 2) or len(influence) != len(self.weights):
            raise ValueError(
                f"`influence` needs the survey's {len(self.weights):,} rows, but has shape "
                f"{influence.shape}."
            )
        deviations = self.deviations(influence.reshape(len(influence), -1))
        return deviations.T @ deviations


@dataclass(frozen=True, eq=False)
class Clustered(SurveyDesign):
    """Clusters drawn with replacement within strata. A lone cluster is centred on the mean of all.

    Each row has a code for both, counted from 0 without gaps, and no cluster spans two strata.
    """

    cluster: np.ndarray
    stratum: np.ndarray

    @cached_property
    def df(self) -> float:
        counted = self.weights > 0
        return float(len(np.unique(self.cluster[counted])) - len(np.unique(self.stratum[counted])))

    @cached_property
    def stratum_sizes(self) -> np.ndarray:
        return np.bincount(self.stratum_of_cluster)

    def deviations(self, values: np.ndarray) -> np.ndarray:
        totals = self._to_clusters @ values
        centres = self._to_strata @ totals / self.stratum_sizes[:, None]
        centres[self.stratum_sizes == 1] = totals.mean(axis=0)
        totals -= centres[self.stratum_of_cluster]
        totals *= self.factors[:, None]
        return totals

    def weight_change(self, amounts: np.ndarray) -> np.ndarray:
        amounts, is_lone = amounts * self.factors, self.stratum_sizes == 1
        sums = self._to_strata @ amounts
        centres = np.where(is_lone, 0.0, sums / self.stratum_sizes)[self.stratum_of_cluster]
        return self.weights * (amounts - centres - sums[is_lone].sum() / len(amounts))[self.cluster]

    def take(self, rows: np.ndarray) -> Self:
        weights = np.where(rows < 0, 0.0, self.weights[rows])
        return replace(
            self, weights=weights, cluster=self.cluster[rows], stratum=self.stratum[rows]
        )

    def stored(self) -> dict[str, tuple[tuple[str, ...], Any]]:
        names = ("cluster", "stratum")
        return super().stored() | {
            f"survey_{name}": (("row",), getattr(self, name)) for name in names
        }

    @cached_property
    def stratum_of_cluster(self) -> np.ndarray:
        return self.stratum[np.unique(self.cluster, return_index=True)[1]]

    @cached_property
    def factors(self) -> np.ndarray:
        sizes = self.stratum_sizes
        return np.sqrt(sizes / np.maximum(sizes - 1, 1))[self.stratum_of_cluster]

    @cached_property
    def _to_clusters(self) -> sparse.csr_array:
        return _summing(self.cluster, self.weights)

    @cached_property
    def _to_strata(self) -> sparse.csr_array:
        return _summing(self.stratum_of_cluster, np.ones(len(self.stratum_of_cluster)))


@dataclass(frozen=True, eq=False)
class Replicated(SurveyDesign):
    """Squared differences between each replicate and the full sample, times a multiplier."""

    changes: np.ndarray
    """Each replicate weight minus the full weight, by row and replicate."""
    multiplier: float
    degrees: float

    @property
    def df(self) -> float:
        return self.degrees

    def deviations(self, values: np.ndarray) -> np.ndarray:
        return self.multiplier**0.5 * (self.changes.T @ values)

    def weight_change(self, amounts: np.ndarray) -> np.ndarray:
        return self.multiplier**0.5 * (self.changes @ amounts)

    def take(self, rows: np.ndarray) -> Self:
        is_old = rows >= 0
        return replace(
            self, weights=self.weights[rows] * is_old, changes=self.changes[rows] * is_old[:, None]
        )

    def stored(self) -> dict[str, tuple[tuple[str, ...], Any]]:
        return super().stored() | {
            "survey_changes": (("row", "survey_replicate"), self.changes),
            "survey_multiplier": ((), self.multiplier),
            "survey_df": ((), self.df),
        }


def stored_design(data: Mapping[Any, Any]) -> SurveyDesign | None:
    """The design in a fit's constant data, if it has one."""

    def read(name: str) -> np.ndarray:
        return np.asarray(data[f"survey_{name}"])

    # A fit that was saved without the flag was linearised, and keeps its tables.
    corrected = "survey_corrected" in data and bool(read("corrected"))
    if "survey_changes" in data:
        numbers = float(read("multiplier")), float(read("df"))
        return Replicated(read("weights"), read("changes"), *numbers, corrected=corrected)
    if "survey_cluster" in data:
        return Clustered(read("weights"), read("cluster"), read("stratum"), corrected=corrected)
    return None


def _summing(codes: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((weights, (codes, np.arange(len(codes)))))
