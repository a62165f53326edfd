"""A pretest and a posttest as a regression on one latent, under `prepost`'s own names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.observed import Arrays, Likelihood, Tensors
from kelley.graph.rows import Rows, masked
from kelley.latent.curve import Curve
from kelley.latent.likelihood import LatentLikelihood
from kelley.latent.measures.bounds import Bounds
from kelley.latent.measures.score import Score
from kelley.latent.terms import Latent
from kelley.regression.families.gaussian import FAMILY as GAUSSIAN
from kelley.regression.groups import EFFECT, LATENT
from kelley.regression.linear import linear

Named = Mapping[str, Any]
BASELINE = "baseline"


class PrePostLikelihood(Likelihood):
    """Columns are the pretest and the posttest. Without `error_sd`, the pretest is exact."""

    def __init__(
        self, terms: int, curve: Curve | None, bounds: Sequence[Bounds | None], group_terms: int
    ) -> None:
        score = Score(BASELINE, reliability=1.0)
        score.column_bounds, self.curve = bounds[:1], curve
        terms += len(curve.knots) if curve else 0
        latent, factors = Latent(BASELINE, score, 0, {"error_sd": "error_sd"}), [()] * terms
        self.general = LatentLikelihood(
            [latent],
            (),
            GAUSSIAN,
            [*factors, (BASELINE,)],
            [terms],
            outcome_bounds=bounds[1],
            group_factors=[()] * group_terms,
        )

    def logp(self, value: TensorVariable, data: Tensors, parameters: Tensors) -> TensorVariable:
        data = self.general.data(self.stored(value[:, 0], data, pt))
        return self.general.logp(value, data, self.renamed(parameters, pt))

    def fast_logp(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        data = self.general.data(self.stored(rows.value[:, 0], rows.data, pt))
        return self.general.fast_logp(rows._replace(data=data), self.renamed(parameters, pt))

    def conditions(self, parameters: Tensors) -> list[TensorVariable]:
        return self.general.conditions(self.renamed(parameters, pt))

    def draw(self, rng: np.random.Generator, data: Arrays, parameters: Arrays) -> np.ndarray:
        level = self.general.data(self.stored(np.zeros(len(data["design"])), data, np))
        flat = {name: x * (name != "curve") for name, x in parameters.items()}
        values = self.general.draw(rng, level, self.renamed(flat, np))
        if self.curve:
            values[:, 1] += linear(self.curve.basis(values[:, 0], np), parameters["curve"])
        return values

    def stored(self, pre: Any, data: Named, xp: Any) -> dict[str, Any]:
        """The designs as `general` takes them."""
        stored = dict(data)
        stored["conditioning"] = stored.pop("pre_design")
        if self.curve:
            basis = self.curve.basis(masked(pre, xp)[0], xp)
            stored["design"] = xp.concatenate([data["design"], basis], axis=1)
        return stored

    def renamed(self, parameters: Named, xp: Any) -> dict[str, Any]:
        """The parameters as `general` takes them."""
        given = {"error_sd": 0 * parameters["pre_sd"], **parameters}
        coef = [given["coef"], *([given["curve"]] if self.curve else []), given["pre_slope"][None]]
        names = {"conditioning_coef": "pre_coef", "latent_sd": "pre_sd"}
        names |= {x: x for x in ("error_sd", "latent_spread", LATENT + EFFECT) if x in given}
        by_latent = {new: given[old][None] for new, old in names.items()}
        return {**parameters, **by_latent, "coef": xp.concatenate(coef)}
