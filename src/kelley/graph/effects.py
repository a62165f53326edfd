"""The variable that holds a predictor's group effects, in a form that `fit` can recognise."""

from collections.abc import Sequence
from itertools import batched, pairwise
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.coordinates import transformed
from kelley.graph.precomputed import shared


class Effects(NamedTuple):
    """One grouping's part of such a variable: `root @ z` at each level, for standard normal `z`."""

    grouping: str
    codes: np.ndarray
    """Each row's level, or -1."""
    places: np.ndarray
    """By level and term: the position in the flattened variable."""
    root: Any


def add_effects(
    name: str, parts: Sequence[Effects], shape: tuple[int, ...], dims: Any
) -> TensorVariable:
    """Its coordinates are each part's `z` in turn, by level and then term."""
    order = np.argsort(np.concatenate([part.places.ravel() for part in parts])).reshape(shape)
    spans = pairwise(np.cumsum([0, *(part.places.size for part in parts)]))
    inputs = []
    for part, (start, end) in zip(parts, spans, strict=True):
        own = np.arange(start, end).reshape(part.places.shape)
        inputs += [shared(own), shared(part.places), part.root]
    base = pm.Normal.dist(shape=shared(order.size))
    variable = transformed(name, base, _effects, _coordinates, shared(order), *inputs, dims=dims)
    variable.owner.op.effects = [part._replace(root=None) for part in parts]
    return variable


def effects_in(variable: TensorVariable) -> list[Effects]:
    """The parts of a variable from `add_effects`; none for any other."""
    parts = getattr(variable.owner.op, "effects", [])
    roots = variable.owner.inputs[len(variable.owner.inputs) - 3 * len(parts) + 2 :: 3]
    return [part._replace(root=root) for part, root in zip(parts, roots, strict=True)]


def _effects(z: Any, order: Any, *inputs: Any) -> TensorVariable:
    parts = batched(inputs, 3, strict=True)
    return pt.concatenate([(z[own] @ root.T).ravel() for own, _, root in parts])[order]


def _coordinates(effects: Any, _: Any, *inputs: Any) -> TensorVariable:
    parts = batched(inputs, 3, strict=True)
    return pt.concatenate(
        [(effects.ravel()[places] @ pt.linalg.pinv(root).T).ravel() for _, places, root in parts]
    )
