"""A linear predictor: a formula's right side, with coefficients whose prior suits any units."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import linalg

from kelley.data.formulas import Context, Design, rebuild_design
from kelley.data.groupings import Groups
from kelley.graph.coordinates import transformed
from kelley.graph.precomputed import shared
from kelley.regression.groups import GroupEffects
from kelley.regression.levels import Factor, large_factors
from kelley.regression.priors import PRIOR_WIDTH, Priors, dimension, plain_name


class Scale(NamedTuple):
    """Where a predictor roughly lies, and its unit."""

    centre: Any
    unit: float
    is_centred: bool = False
    """Whether it must average zero, wherever the terms with default priors can make it so."""
    latent: str | None = None
    """Which of several responses it predicts."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """A design, with the names of its coefficients, its stored matrix and its dim of terms."""

    design: Design
    key: str = "coef"
    data: str = "design"
    dim: str = "term"
    pools_levels: bool = False
    """Whether factors of many levels get a shared prior."""
    effects: GroupEffects | None = None

    @property
    def groups(self) -> Groups:
        return self.effects.groups if self.effects else Groups()

    @property
    def columns(self) -> list[str]:
        """The frame's columns that it reads."""
        grouped = (name for x in self.groups.groupings for name in (*x.covariates, *x.columns))
        return list(dict.fromkeys([*self.design.columns, *grouped]))

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """What `store` adds."""
        return {self.data: self.design.matrix} | (self.effects.arrays if self.effects else {})

    def with_groups(
        self, groups: Groups, prefix: str = "", latents: Sequence[str] = ()
    ) -> Predictor:
        return replace(self, effects=GroupEffects(groups, prefix, latents)) if groups else self

    def store(self) -> dict[str, TensorVariable]:
        """Add its data to the model."""
        pm.modelcontext(None).add_coord(self.dim, self.design.terms)
        stored = {self.data: pm.Data(self.data, self.design.matrix, dims=("row", self.dim))}
        return stored | (self.effects.store() if self.effects else {})

    def add_effects(self, priors: Priors, *arguments: Any) -> dict[str, TensorVariable]:
        """Add any group effects, with the arguments of `GroupEffects.add`."""
        return self.effects.add(priors, *arguments) if self.effects else {}

    def prior_keys(self, priors: Priors, latent: str | None = None) -> list[str | None]:
        """For each term, the most specific key that the user set, or None for the default."""
        chosen, prefixes = [], [f"{latent}, "] * (latent is not None) + [""]
        for labels in zip(self.design.terms, self.design.formula_terms, strict=True):
            keys = [f"{self.key}[{prefix}{label}]" for label in labels for prefix in prefixes]
            keys += [self.key] * (priors.has(self.key) and labels[0] != "Intercept")
            chosen.append(next(iter([key for key in keys if priors.has(key)]), None))
        return chosen

    def pooled_factors(self, priors: Priors, keys: Sequence[str | None]) -> list[Factor]:
        """Those whose levels get a shared prior, given the `prior_keys`."""
        found = large_factors(self.design) if self.pools_levels else []
        factors = [factor for factor in found if not any(keys[at] for at in factor.columns)]
        return [] if factors and priors.removes("level_sd", np.inf) else factors

    def add_coefficients(
        self,
        priors: Priors,
        *scales: Scale,
        matrices: Iterable[np.ndarray] | None = None,
        kept: Sequence[int] | None = None,
        shift: TensorVariable | None = None,
        has_level: bool = True,
    ) -> TensorVariable:
        """Add one coefficient for each term, in the data's units; by latent, if `scales` name them.

        The default prior is on the predictor itself: about its centre, each orthonormal direction
        of the design (or of the `matrices`, stacked) is Normal(0, `PRIOR_WIDTH` units). Terms with
        a user's prior keep their own coefficients, and the rest are orthogonalised around them.
        Terms that are not `kept` get 0, and `shift` moves the default prior's centre. Without
        `has_level`, other parameters take up the predictor's mean.
        """
        terms = self.design.terms
        if not terms and has_level:
            raise ValueError("The formula's right side has no terms. Write `~ 1` for an intercept.")
        pm.modelcontext(None).add_coord(self.dim, terms)
        priors.variables[self.key] = self.key
        root = _cross_product_root([self.design.matrix] if matrices is None else matrices)
        kept = range(len(terms)) if kept is None else kept
        offsets, maps, inverses = zip(
            *(self._affine(priors, x, root, kept, has_level) for x in scales), strict=True
        )
        if shift is not None:
            offsets = (offsets[0] + shift * shared(maps[0].any(axis=1)),)
        is_stacked = scales[0].latent is not None
        offset = pt.stack(offsets) if is_stacked else offsets[0]
        dims = ("latent", self.dim) if is_stacked else (self.dim,)
        to_terms, to_standard = linalg.block_diag(*maps), linalg.block_diag(*inverses)
        if not to_terms.size:
            return pm.Deterministic(self.key, offset, dims=dims)
        return linear_normal(self.key, PRIOR_WIDTH, offset, to_terms, to_standard, dims)

    def _affine(
        self, priors: Priors, scale: Scale, root: np.ndarray, kept: Sequence[int], has_level: bool
    ) -> tuple[TensorVariable, np.ndarray, np.ndarray]:
        """The coefficients as `offset + matrix @ standard`, and the matrix's left inverse."""
        terms, keys = self.design.terms, self.prior_keys(priors, scale.latent)
        factors = self.pooled_factors(priors, keys)
        pooled = {at for factor in factors for at in factor.columns}
        others = [at for at in kept if at not in pooled]
        free = np.eye(len(terms))[:, [at for at in others if keys[at] is None]]
        free = np.column_stack([free, *(factor.between(root, others) for factor in factors)])
        columns = root[:, :-1]
        if not has_level:
            columns = columns - np.outer(root[:, -1], root[:, -1] @ columns)
        basis, triangle = np.linalg.qr(columns @ free)
        to_terms = linalg.solve_triangular(triangle, free.T, trans="T").T
        to_basis = basis.T @ columns
        constant, directions, centre = basis.T @ root[:, -1], np.eye(len(triangle)), scale.centre
        if scale.is_centred and constant @ constant > 1 - 1e-8:
            centre, directions = 0.0, linalg.null_space(constant[None])
        if isinstance(centre, TensorVariable):
            offset = shared(to_terms @ constant) * centre
        else:
            offset = shared(to_terms @ constant * centre)
        for key in dict.fromkeys(keys[at] for at in kept if keys[at] is not None):
            own = [at for at in kept if keys[at] == key]
            around = np.eye(len(terms))[:, own] - to_terms @ to_basis[:, own]
            offset += shared(around) @ self._given(priors, str(key), own, scale.latent)
        for factor in factors:
            effects = factor.add_deviations(
                priors, self._name(scale.latent), scale.unit, len(terms)
            )
            offset += effects - shared(to_terms) @ (shared(to_basis) @ effects)
        return offset, scale.unit * to_terms @ directions, directions.T @ to_basis / scale.unit

    def _name(self, latent: str | None) -> str:
        return self.key if latent is None else f"{latent}_{self.key}"

    def _given(
        self, priors: Priors, key: str, own: list[int], latent: str | None
    ) -> TensorVariable:
        """The coefficients that a user's prior sets: one term's, a factor's, or all the slopes."""
        labels = [self.design.terms[at] for at in own]
        name = self._name(latent)
        if key.endswith(f"{labels[0]}]") and len(own) == 1:
            return priors.make(key, plain_name(f"{name}[{labels[0]}]"), None)[None]
        part = "slopes" if key == self.key else self.design.formula_terms[own[0]]
        name = plain_name(f"{name}[{part}]")
        return priors.make(key, name, (dimension("slope_term", labels, name),))


def linear_normal(
    name: str, sd: float, offset: Any, matrix: np.ndarray, inverse: np.ndarray, dims: Any
) -> TensorVariable:
    """Add `offset + matrix @ z`, for independent normal `z`."""

    def value_of(z: Any, offset: Any, matrix: Any, _: Any) -> Any:
        return offset + (matrix @ z if offset.ndim == 1 else (matrix @ z).reshape(offset.shape))

    def base_of(value: Any, offset: Any, _: Any, inverse: Any) -> Any:
        return inverse @ (value - offset).ravel()

    base = pm.Normal.dist(0.0, sd, shape=shared(len(inverse)))
    return transformed(
        name, base, value_of, base_of, offset, shared(matrix), shared(inverse), dims=dims
    )


def without_intercept(design: Design, reason: str) -> Design:
    """The design with its factors coded as if it had one."""
    if design.terms[:1] != ("Intercept",):
        raise ValueError(f"{reason} Remove the `0 +` or `- 1`.")
    by_term = ("terms", "formula_terms", "latent_factors")
    cut = {name: getattr(design, name)[1:] for name in by_term}
    return replace(design, matrix=design.matrix[:, 1:], recipe=design.recipe | {"first": 1}, **cut)


def rebuild(recipe: Mapping[str, Any], frame: pd.DataFrame, context: Context) -> np.ndarray:
    """A stored matrix for new rows."""
    return rebuild_design(recipe, frame, context=context)[
        :, recipe.get("kept", slice(recipe.get("first", 0), None))
    ]


def recipes(*predictors: Predictor) -> dict[str, Any]:
    """For the record: what makes each stored matrix again from new rows."""
    return {
        "recipes": {predictor.data: predictor.design.recipe for predictor in predictors},
        "group_effects": {x.effects.prefix: x.effects.to_record() for x in predictors if x.effects},
    }


def _cross_product_root(matrices: Iterable[np.ndarray]) -> np.ndarray:
    """A small matrix whose columns have the mean cross-products of the terms and a constant."""
    roots = [
        np.linalg.qr(np.column_stack([matrix, np.ones(len(matrix))]), mode="r") / len(matrix) ** 0.5
        for matrix in matrices
    ]
    return np.concatenate(roots) / len(roots) ** 0.5
