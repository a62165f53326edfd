"""A model's log-posterior in parts: each unit's log-likelihood, and everything else."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad

from kelley.fitting.target import Target
from kelley.graph.observed import OBSERVED, WithTotal
from kelley.graph.precomputed import INTERPRETED, Values, precompute_constants, with_data_as_inputs

Interpreted = Callable[..., list[np.ndarray]]


def interpret(inputs: Sequence[Any], outputs: Sequence[Any]) -> Callable[[Values], Interpreted]:
    """A NumPy function of the `inputs`, for any `Values` of the graph's data."""
    stored, data, outputs = with_data_as_inputs(outputs)
    function = pytensor.function(
        [*data, *inputs], outputs, mode=INTERPRETED, on_unused_input="ignore"
    )

    def bind(values: Values) -> Interpreted:
        with np.errstate(all="ignore"):
            arrays = values.of(stored)
        return np.errstate(all="ignore")(lambda *given: function(*arrays, *given))

    return bind


class Parts:
    """Functions of the target's unconstrained vector, with its weights in any sample moment."""

    def __init__(self, target: Target) -> None:
        self._target, pointwise = target, target.terms[OBSERVED]
        # Whatever a user has added to the model is no part of the survey, so it acts as a prior.
        terms = [term for name, term in target.terms.items() if name != OBSERVED]
        if isinstance(pointwise.owner.op, WithTotal):
            pointwise = pointwise.owner.inputs[0]
        self._pointwise = interpret(target.parameters, precompute_constants([pointwise]))(
            target.values
        )
        prior = rewrite_pregrad(pt.sum([term.sum() for term in terms]))
        slopes = pt.grad(prior, target.parameters, disconnected_inputs="ignore")
        self._prior = [prior, pt.concatenate([slope.ravel() for slope in slopes])]

    def log_likelihoods(self, point: np.ndarray) -> np.ndarray:
        """One for each unit, unweighted."""
        shapes = self._target.shapes
        pieces = np.split(point, np.cumsum([int(np.prod(shape)) for shape in shapes])[:-1])
        return self._pointwise(*map(np.reshape, pieces, shapes, strict=True))[0]

    def prior(self, points: np.ndarray) -> list[np.ndarray]:
        """The log-prior and its gradient at each row of `points`."""
        return self._target.evaluate(self._prior, points)
