"""A model's latents, and the values of the terms that mention them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.data import expressions
from kelley.data.formulas import evaluate_latent
from kelley.latent.measures.measure import Measure


@dataclass(frozen=True)
class Latent:
    name: str
    measure: Measure
    first_column: int
    variables: Mapping[str, str] = field(default_factory=dict)
    """The model variable behind each of the measure's parameters."""

    @property
    def columns(self) -> slice:
        return slice(self.first_column, self.first_column + len(self.measure.columns))

    def own(
        self, parameters: Mapping[str, Any], data: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """The measure's parameters under its own keys, with any `row_data`."""
        own = {key: parameters[variable] for key, variable in self.variables.items()}
        return own | ({"se": data[f"{self.name}_se"]} if data and f"{self.name}_se" in data else {})

    def logp(
        self, value: TensorVariable, theta: TensorVariable, parameters: Mapping[str, Any]
    ) -> TensorVariable:
        """Of each person's measure, at the values of the latent in `theta` (person, node)."""
        values = value[:, self.columns]
        is_blank = pt.isnan(values)
        # A value that someone gave is valid for everyone, so no NaN can reach a gradient.
        valid = pt.where(is_blank, -np.inf, values).max(axis=0)
        filled = pt.where(is_blank, pt.where(pt.isinf(valid), 0.0, valid), values)
        logp = self.measure.logp(filled[:, None, :], theta[:, :, None], self.own(parameters))
        return pt.where(is_blank[:, None, :], 0.0, logp).sum(axis=2)


def hints(latents: Sequence[Latent], values: np.ndarray) -> np.ndarray:
    """Each latent's raw score and any outcome, from which to guess a blank covariate."""
    scores = [x.measure.raw_score(values[:, x.columns]) for x in latents]
    return np.column_stack([*scores, values[:, latents[-1].columns.stop if latents else 0 :]])


def is_linear(factors: Sequence[str], names: Collection[str], known: Collection[str]) -> bool:
    """Whether a term is one of the latents times what is `known`, or is known itself."""
    unknown = [
        factor
        for factor in factors
        if not set(known).issuperset(names_in(factor, [*names, *known]))
    ]
    return len(unknown) <= 1 and set(names).issuperset(unknown)


def names_in(factor: str, names: Collection[str]) -> list[str]:
    """The latents that a factor reads."""
    return [factor] if factor in names else expressions.variables(expressions.parse(factor))


def factors_value(factors: Sequence[str], values: Mapping[str, Any], xp: Any) -> Any:
    """The product of some latents, or transforms of them, as a formula names them."""
    return math.prod(
        values[factor] if factor in values else evaluate_latent(factor, dict(values), xp)
        for factor in factors
    )


def with_scores(
    matrix: np.ndarray, factors: Sequence[Sequence[str]], scores: Mapping[str, np.ndarray]
) -> np.ndarray:
    """A copy of a design, with scores in place of the latents among each column's `factors`."""
    matrix = matrix.copy()
    with np.errstate(all="ignore"):
        for at, own in enumerate(factors):
            matrix[:, at] *= factors_value(own, scores, np)
    return matrix


def change_over_sd(
    factors: Sequence[str], values: Mapping[str, Any], name: str, sd: Any, xp: Any
) -> Any:
    """How much that product changes as one latent rises by `sd`, about each person's value."""
    low, high = ({**values, name: values[name] + side * sd} for side in (-0.5, 0.5))
    return factors_value(factors, high, xp) - factors_value(factors, low, xp)
