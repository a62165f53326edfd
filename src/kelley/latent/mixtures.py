"""People whose posterior is a mixture: over a pivot's nodes, or over their blanks' values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kelley.data.blanks import Blanks, Candidates
from kelley.latent.imputed import covariate_logp
from kelley.latent.likelihood import LatentLikelihood
from kelley.latent.nonlinear import Nonlinear
from kelley.latent.posterior import Conditional, People

_CHOSEN = "chosen/candidate"
"""Among the draws, under a name that no latent can have: the candidate's place within its row."""


class Incomplete(NamedTuple):
    blanks: Blanks
    candidates: Candidates
    stored: Mapping[str, np.ndarray]
    """By candidate."""


def people_of(
    likelihood: LatentLikelihood,
    values: np.ndarray,
    stored: Mapping[str, np.ndarray],
    incomplete: Incomplete | None = None,
) -> People:
    if incomplete is not None:
        return OverBlanks(likelihood, values, stored, incomplete)
    return (People if likelihood.is_linear else OverPivot)(likelihood, values, stored)


class Mixture(People):
    """`parts` has a row for each of every person's components, and `owner` says whose it is."""

    parts: People
    owner: np.ndarray
    incomplete: Incomplete | None = None

    def under(self, likelihood: LatentLikelihood, values: np.ndarray | None = None) -> People:
        values = self.values if values is None else values
        return people_of(likelihood, values, self.stored, self.incomplete)

    def components(self, parameters: Mapping[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        """Their log weights, and their parameters."""
        raise NotImplementedError

    @property
    def uniform_count(self) -> int:
        """One more to pick a component, and one for a place within it."""
        return self.parts.uniform_count + 2

    def logp(self, parameters: Mapping[str, Any]) -> np.ndarray:
        log_weights, own = self.components(parameters)
        return self._shares(self.parts.logp(own) + log_weights)[0]

    def given(self, parameters: Mapping[str, Any], uniforms: Any = None) -> Conditional:
        log_weights, own = self.components(parameters)
        if uniforms is not None:
            shape = len(uniforms), *self.likelihood.batch(parameters), len(self)
            uniforms = np.broadcast_to(uniforms, shape)[..., self.owner]
        parts = self.parts.given(own, None if uniforms is None else uniforms[:-2])
        logp, shares = self._shares(parts.logp + log_weights)
        means = {name: self._sum(shares * x) for name, x in parts.means.items()}
        variances = {
            name: self._sum(
                shares * (parts.variances[name] + (x - means[name][..., self.owner]) ** 2)
            )
            for name, x in parts.means.items()
        }
        if uniforms is None:
            return Conditional(logp, means, variances, {})
        passed = self._sum(1 * (shares.cumsum(axis=-1) - self.owner < uniforms[-2]))
        place = np.minimum(passed, np.bincount(self.owner) - 1)
        draws = {name: self._chosen(x, place) for name, x in parts.draws.items()}
        return Conditional(logp, means, variances, draws | {_CHOSEN: place})

    def _chosen(self, by_part: Any, place: np.ndarray) -> np.ndarray:
        by_part = np.broadcast_to(by_part, (*place.shape[:-1], len(self.owner)))
        return np.take_along_axis(by_part, self._starts + place.astype(int), -1)

    def _shares(self, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        peaks = np.maximum.reduceat(heights, self._starts, axis=-1)
        masses = np.exp(heights - peaks[..., self.owner])
        totals = self._sum(masses)
        return peaks + np.log(totals), masses / totals[..., self.owner]

    def _sum(self, by_part: np.ndarray) -> np.ndarray:
        return np.add.reduceat(by_part, self._starts, axis=-1)

    @property
    def _starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.owner, prepend=-1))


class OverPivot(Mixture):
    def __init__(
        self, likelihood: LatentLikelihood, values: np.ndarray, stored: Mapping[str, np.ndarray]
    ) -> None:
        super().__init__(likelihood, values, stored)
        self.nonlinear = Nonlinear(likelihood)
        self.owner = np.arange(len(values)).repeat(self.nonlinear.count)
        by_node = {name: array[self.owner] for name, array in stored.items()}
        self.parts = People(self.nonlinear.given, values[self.owner], by_node)

    def components(self, parameters: Mapping[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        pivot, batch = self.nonlinear.pivot, self.likelihood.batch(parameters)
        nodes, step = self.nonlinear.nodes(self.values, self.data, parameters, np)
        heights = np.log(step) + np.zeros((*batch, len(self), self.nonlinear.count))
        for draw in () if pivot.measure.is_normal else np.ndindex(batch):
            own = {
                x: parameters[x][(..., *draw, 0) if batch else ...]
                for x in pivot.variables.values()
            }
            heights[draw] += self.nonlinear.item_heights(self.values, nodes[draw][0], own, np)
        known = {pivot.name: np.broadcast_to(nodes, heights.shape).reshape(*batch, -1)}
        return heights.reshape(*batch, -1), self.likelihood.for_rows(parameters, self.owner) | known

    def given(self, parameters: Mapping[str, Any], uniforms: Any = None) -> Conditional:
        result, name = super().given(parameters, uniforms), self.nonlinear.pivot.name
        if uniforms is not None:
            # Each node's mass is spread over its cell, then the added variance is taken back.
            step = self.nonlinear.nodes(self.values, self.data, parameters, np)[1][..., 0]
            deviation = result.draws[name] + (uniforms[-1] - 0.5) * step - result.means[name]
            kept = result.variances[name] / (result.variances[name] + step**2 / 12)
            result.draws[name] = result.means[name] + deviation * np.sqrt(kept)
        return result


class OverBlanks(Mixture):
    """`stored` is of the rows with one rough guess filled in."""

    incomplete: Incomplete

    def __init__(
        self,
        likelihood: LatentLikelihood,
        values: np.ndarray,
        stored: Mapping[str, np.ndarray],
        incomplete: Incomplete,
    ) -> None:
        super().__init__(likelihood, values, stored)
        self.incomplete, self.owner = incomplete, incomplete.candidates.owner
        self.parts = people_of(likelihood, values[self.owner], incomplete.stored)

    def rows(self, chosen: Any) -> People:
        """`chosen` must keep the rows in order."""
        blanks, candidates, stored = self.incomplete
        is_kept = np.isin(self.owner, np.arange(len(self))[chosen])
        owner, *rest = (array[is_kept] for array in candidates)
        own = (
            Candidates(np.unique_inverse(owner)[1], *rest),
            {k: x[is_kept] for k, x in stored.items()},
        )
        by_row = {name: array[chosen] for name, array in self.stored.items()}
        return OverBlanks(self.likelihood, self.values[chosen], by_row, Incomplete(blanks, *own))

    def components(self, parameters: Mapping[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        blanks, (_, log_weights, features), _ = self.incomplete
        log_weights = log_weights + covariate_logp(blanks, features, parameters, np)
        return log_weights, self.likelihood.for_rows(parameters, self.owner)

    def outcome(self, parameters: Mapping[str, Any], draws: Mapping[str, Any]) -> tuple[Any, Any]:
        by_part = {name: x[..., self.owner] for name, x in draws.items()}
        predictor, own = self.parts.outcome(parameters, by_part)
        if "residual_spread" in own:
            own = {**own, "residual_sd": self._chosen(own["residual_sd"], draws[_CHOSEN])}
        return self._chosen(predictor, draws[_CHOSEN]), own
