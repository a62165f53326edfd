"""Squares, products and other terms that are not linear in the latents.

One latent, the *pivot*, takes each value on a grid in turn. Given that, the model is linear in the
rest, and its own likelihood integrates them.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor import TensorVariable

from kelley.graph.kernel_ops import log_likelihood
from kelley.graph.observed import Arrays, Likelihood, Tensors
from kelley.graph.precomputed import shared
from kelley.graph.rows import Rows, masked
from kelley.graph.special import as_data
from kelley.kernels.curves import log_probabilities, weighted_cells
from kelley.kernels.simd import WIDTH
from kelley.latent.likelihood import LatentLikelihood
from kelley.latent.terms import Latent

_REACH, _FLEXIBLE_REACH, _SCORE_NODES = 5.5, 7.0, 33


@dataclass(frozen=True, eq=False)
class Nonlinear(Likelihood):
    whole: LatentLikelihood

    @cached_property
    def given(self) -> LatentLikelihood:
        given = self.whole.given_pivot()
        assert given is not None
        return given

    @cached_property
    def pivot(self) -> Latent:
        return next(x for x in self.whole.latents if x.name == self.given.pivot)

    @property
    def count(self) -> int:
        """Of nodes. Items share one grid, which a longer test needs finer."""
        if self.pivot.measure.is_normal:
            return _SCORE_NODES
        per_sd = 3.5 + math.sqrt(len(self.pivot.measure.columns)) / 2
        return WIDTH * math.ceil(2 * self.reach * per_sd / WIDTH)

    @property
    def reach(self) -> float:
        """In SDs."""
        return _FLEXIBLE_REACH if self.pivot.name == self.whole.flexible else _REACH

    def logp(self, value: TensorVariable, data: Tensors, parameters: Tensors) -> TensorVariable:
        return self._integrate(Rows(value, pt.ones(value.shape[0]), data), parameters, False)

    def fast_logp(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        pointwise = self._integrate(rows, parameters, True)
        return pointwise, (rows.weights * pointwise).sum()

    def error(self, rows: Rows, parameters: Tensors) -> TensorVariable:
        """A grid that is moved by half a step has the opposite error."""
        own, moved = (self._integrate(rows, parameters, True, shift) for shift in (0.0, 0.5))
        return (rows.weights * (moved - own)).sum() / 2

    def draw(self, rng: np.random.Generator, data: Arrays, parameters: Arrays) -> np.ndarray:
        return self.whole.draw(rng, data, parameters)

    def conditions(self, parameters: Tensors) -> list[TensorVariable]:
        return self.whole.conditions(parameters)

    def reparametrised(self, values: Tensors, point: Arrays) -> Tensors:
        return self.whole.reparametrised(values, point)

    def nodes(
        self, value: Any, data: Any, parameters: Any, xp: Any, shift: float = 0.0
    ) -> tuple[Any, Any]:
        """The pivot's values by person and node, and their spacing. NumPy may lead with draws."""
        name, measure = self.pivot.name, self.pivot.measure
        normal = self.whole.prior(data, parameters, xp)
        if measure.is_normal:
            indicators = measure.indicators(self.pivot.own(parameters, data))
            for at, x in enumerate(indicators, self.pivot.first_column):
                score, seen = masked(value[:, at], xp)
                seen = seen * (1 - abs(x.bounds.sides(value[:, at], xp)[0])) if x.bounds else seen
                normal, _ = normal.given_indicator(
                    {name: x.loading}, score - x.intercept, x.error_sd**2, seen, xp
                )
        half = self.reach * xp.sqrt(normal.variance(name))
        low, high = normal.means[name] - half, normal.means[name] + half
        if not measure.is_normal:
            low, high = low.min(axis=-1, keepdims=True), high.max(axis=-1, keepdims=True)
        low, step = low[..., None], (high - low)[..., None] / (self.count - 1)
        if xp is pt:
            low, step = disconnected_grad(low), disconnected_grad(step)
        return low + step * (as_data(np.arange(float(self.count)), xp) + shift), step

    def item_heights(self, value: Any, nodes: Any, parameters: Any, xp: Any) -> Any:
        """The log-likelihood of the pivot's items by person and node, for one draw."""
        test = self.pivot.measure.curves(self.pivot.own(parameters), xp)
        counts = np.diff(test[3]) + 1
        items = np.arange(len(counts)).repeat(counts)
        categories = np.arange(counts.sum()) - (np.cumsum(counts) - counts)[items]
        responses = value[:, self.pivot.columns][:, as_data(items, xp)]
        chosen = 1.0 * (abs(responses - as_data(categories, xp)) < 0.5)
        if xp is np:
            return chosen @ log_probabilities(nodes, *test)[0].T
        zeros, layout = shared(np.zeros(self.count * len(items))), map(shared, test[3:])
        tables, _ = log_likelihood(weighted_cells, zeros, test[:3], [*layout, nodes])
        places = np.arange(self.count * len(items)).reshape(-1, len(items), WIDTH)
        return chosen @ tables[shared(places.swapaxes(0, 1).reshape(len(items), -1))]

    def _integrate(
        self, rows: Rows, parameters: Tensors, is_data: bool, shift: float = 0.0
    ) -> TensorVariable:
        people, count = rows.value.shape[0], shared(self.count)
        nodes, step = self.nodes(rows.value, rows.data, parameters, pt, shift)
        owner = pt.arange(people * count) // count
        own, known = rows.take(owner), self.whole.for_rows(parameters, owner)
        known[self.pivot.name] = (nodes + pt.zeros((people, 1))).ravel()
        logp = (
            self.given.fast_logp(own, known)[0]
            if is_data
            else self.given.logp(own.value, own.data, known)
        )
        heights = logp.reshape((people, count)) + pt.log(step)
        if not self.pivot.measure.is_normal:
            heights += self.item_heights(rows.value, nodes[0], parameters, pt)
        return pt.logsumexp(heights, axis=1)


def integrable(likelihood: LatentLikelihood) -> Likelihood:
    return likelihood if likelihood.is_linear else Nonlinear(likelihood)
