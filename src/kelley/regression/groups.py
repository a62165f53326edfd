"""Group effects in a predictor: their prior, and their part of each row's value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.data.groupings import Groups
from kelley.graph.effects import Effects, add_effects
from kelley.graph.precomputed import shared
from kelley.regression.correlations import Pair, add_correlations, covariance_root, pairs_of
from kelley.regression.linear import COLUMNS, linear_in
from kelley.regression.priors import Priors

LATENT = "latent_"
"""Starts the names that belong to the latents' own regression."""
DESIGN, EFFECT = "group_design", "group_effect"
GROUP_DATA = (DESIGN, DESIGN + COLUMNS)


def group_part(
    data: Mapping[str, Any], parameters: Mapping[str, Any], prefix: str = "", at: Any = ...
) -> Any:
    """What the group effects add to each row's predictor. `at` picks a latent."""
    if prefix + DESIGN not in data:
        return 0.0
    return linear_in(data, prefix + DESIGN, parameters[prefix + EFFECT][at])


@dataclass(frozen=True, eq=False)
class GroupEffects:
    """The effects of some groups, on one response or on each of several `latents`.

    A *column* is one response's effect of one term, counted by response and then by term.
    """

    groups: Groups
    prefix: str = ""
    latents: Sequence[str] = ()

    @property
    def name(self) -> str:
        return self.prefix + EFFECT

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The sparse design, as `group_part` reads it."""
        names = (self.prefix + name for name in GROUP_DATA)
        return dict(zip(names, (self.groups.matrix, self.groups.index), strict=True))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        size = sum(at.size for at in self.groups.places)
        return (len(self.latents), size) if self.latents else (size,)

    @cached_property
    def places(self) -> list[np.ndarray]:
        """For each grouping, positions in the flattened effects by level and column."""
        starts = self.shape[-1] * np.arange(self._responses)
        return [np.hstack([at + start for start in starts]) for at in self.groups.places]

    @cached_property
    def members(self) -> list[list[int]]:
        """Each grouping's columns."""
        return [
            [at for at, (owner, _) in enumerate(self._blocks) if owner == grouping]
            for grouping in range(len(self.groups.groupings))
        ]

    @cached_property
    def pairs(self) -> list[Pair]:
        return pairs_of(self._blocks)

    def roots(self, sds: Any, correlations: Any, xp: Any) -> list[Any]:
        """For each grouping, a square root of its columns' covariance. `sds` is by column."""
        return [covariance_root(sds, correlations, self.pairs, own, xp) for own in self.members]

    def store(self) -> dict[str, TensorVariable]:
        dim = f"{self.prefix}group_term"
        pm.modelcontext(None).add_coord(dim, self.groups.term_labels)
        return {name: pm.Data(name, x, dims=("row", dim)) for name, x in self.arrays.items()}

    def add(
        self,
        priors: Priors,
        units: Sequence[float],
        residual_variance: Any = None,
        matrix: np.ndarray | None = None,
    ) -> dict[str, TensorVariable]:
        """Add the effects, their SDs and correlations, and given a residual variance the `icc`.

        `units` has each response's, and `matrix` stands in for a design that holds latents. The
        default prior is on the effects at the terms' means, so it suits any origin.
        """
        matrix = self.groups.matrix if matrix is None else matrix
        means, to_origin = np.tile(matrix.mean(axis=0), self._responses), self._to_origin(matrix)
        width, has_origin = matrix.shape[1], np.count_nonzero(to_origin) > len(to_origin)
        sizes = np.sqrt(np.mean((matrix @ to_origin[:width, :width]) ** 2, axis=0))
        scales = np.outer(units, 1 / sizes).ravel()
        keys = f"{self.prefix}group_sd", f"{self.prefix}group_corr"
        if has_origin and not any(map(priors.mentions, keys)):
            centred = self._add_covariance(
                priors.prefixed("centred_", shares_dims=True), keys, scales
            )
            roots = [
                shared(to_origin[np.ix_(own, own)]) @ root
                for own, root in zip(self.members, centred, strict=True)
            ]
            self._report(priors, keys, roots)
        else:
            roots = self._add_covariance(priors, keys, np.sqrt(to_origin**2 @ scales**2))

        groupings, model = self.groups.groupings, pm.modelcontext(None)
        labels = [
            f"{x}[{y}]" for own in groupings for x in own.term_labels for y in own.level_labels
        ]
        model.add_coord(dim := f"{self.prefix}group_level", labels)
        parts = [
            Effects(x.name, x.codes, places, root)
            for x, places, root in zip(groupings, self.places, roots, strict=True)
        ]
        effects = add_effects(self.name, parts, self.shape, self._dims(dim))
        if residual_variance is not None:
            typical = (shared(means[at]) @ x for at, x in zip(self.members, roots, strict=True))
            variances = pt.stack([(row**2).sum() for row in typical])
            model.add_coord("grouped_by", [x.name for x in groupings])
            pm.Deterministic(
                "icc", variances / (variances.sum() + residual_variance), dims="grouped_by"
            )
        return {self.name: effects}

    def to_record(self) -> dict[str, Any]:
        return {"groupings": self.groups.to_record(), "latents": list(self.latents)}

    @property
    def _responses(self) -> int:
        return len(self.latents) or 1

    @cached_property
    def _blocks(self) -> list[tuple[int, int]]:
        """For each column, its grouping and the block within which it is correlated."""
        groupings = enumerate(self.groups.groupings)
        return [(at, block) for at, x in groupings for block in x.blocks] * self._responses

    def _dims(self, dim: str) -> tuple[str, ...]:
        return ("latent", dim) if self.latents else (dim,)

    def _to_origin(self, matrix: np.ndarray) -> np.ndarray:
        """From effects whose intercepts are at their blocks' means, to those at 0."""
        terms = [term for x in self.groups.groupings for term in x.terms]
        result = np.eye(len(terms))
        for first, second in self.pairs:
            if second < len(terms) and terms[first] == "Intercept":
                # Never exactly zero, so that a model's variables do not depend on its data.
                result[first, second] = -matrix[:, second].mean() or 1e-300
        return np.kron(np.eye(self._responses), result)

    def _add_covariance(self, priors: Priors, keys: Sequence[str], scales: np.ndarray) -> list[Any]:
        labels, dim = self.groups.term_labels, f"{self.prefix}group_term"
        scales = scales.reshape(*self.shape[:-1], -1)
        sds = priors.spread(keys[0], scales, labels=labels, dim=dim, latents=self.latents)
        if len(self.latents) > 1:
            labels = [f"{latent}: {label}" for latent in self.latents for label in labels]
        correlations = None
        if self.pairs:
            dim = f"{self.prefix}group_pair"
            correlations = add_correlations(priors, keys[1], dim, labels, self.pairs)
        return self.roots(sds.ravel(), correlations, pt)

    def _report(self, priors: Priors, keys: Sequence[str], roots: Sequence[Any]) -> None:
        """Add the SDs and correlations at the terms' origin."""
        rows = {
            column: root[at]
            for own, root in zip(self.members, roots, strict=True)
            for at, column in enumerate(own)
        }
        sds = [pt.sqrt((rows[column] ** 2).sum()) for column in sorted(rows)]
        correlations = pt.stack(
            [(rows[i] * rows[j]).sum() / (sds[i] * sds[j]) for i, j in self.pairs]
        )
        by_latent = pt.stack(sds).reshape((*self.shape[:-1], -1))
        pm.Deterministic(keys[0], by_latent, dims=self._dims(f"{self.prefix}group_term"))
        pm.Deterministic(keys[1], correlations, dims=f"{self.prefix}group_pair")
        for key in keys:
            priors.variables[key] = priors.variables.pop(f"centred_{key}")
