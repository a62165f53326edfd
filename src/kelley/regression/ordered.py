"""A prior on thresholds that keeps them in order."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.coordinates import rescaled, transformed
from kelley.graph.precomputed import shared


def add_ordered(
    name: str, offsets: np.ndarray, origin: Any, unit: Any, dims: Any
) -> TensorVariable:
    """Add `origin + unit * logit`. `offsets` counts each one's steps from the middle of its run.

    A middle logit is Normal(0, 3), and LogNormal(0, 1.2) gaps lead out from it to the others.
    """
    at, sides = np.arange(len(offsets)), np.sign(offsets)
    if not sides.any():
        return rescaled(name, pm.Normal.dist(0.0, 3.0, shape=shared(len(at))), origin, unit, dims)
    layout = map(shared, (sides != 0, at - offsets, at + (sides > 0), at - sides))
    base = pm.Normal.dist(0.0, shared(np.where(sides, 1.2, 3.0)))
    return transformed(name, base, _thresholds, _logits_and_gaps, origin, unit, *layout, dims=dims)


def _thresholds(z: Any, origin: Any, unit: Any, is_gap: Any, middle: Any, end: Any, _: Any) -> Any:
    passed = pt.concatenate([pt.zeros(1), (is_gap * pt.exp(z)).cumsum()])
    return origin + unit * (z[middle] + passed[end] - passed[middle])


def _logits_and_gaps(thresholds: Any, origin: Any, unit: Any, is_gap: Any, *places: Any) -> Any:
    logits = (thresholds - origin) / unit
    return pt.where(is_gap, pt.log(abs(logits - logits[places[-1]])), logits)
