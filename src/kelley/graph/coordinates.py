"""Reported quantities whose prior is set, and which are sampled, in other coordinates.

The coordinates live in a PyMC transform, so the posterior holds the reported quantity alone. Its
log-prior is that of the coordinates, which is what `az.psense_summary` then scales.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point, support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pymc.logprob.transform_value import TransformedValue
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Apply
from pytensor.tensor import TensorVariable

type Map = Callable[..., TensorVariable]


def transformed(
    name: str,
    base: TensorVariable,
    value_of: Map,
    base_of: Map,
    *inputs: Any,
    dims: Any = None,
    start: float = 0.0,
) -> TensorVariable:
    """Add `value_of(base, *inputs)` as a random variable, where `base` is a `.dist()`.

    `base_of(value, *inputs)` is the inverse. Both must read their arrays from `inputs`.
    Samplers begin `start` away from the base's centre.
    """
    node = base.owner
    coordinates = Coordinates(
        node.op,
        len(node.inputs),
        [x.type for x in node.outputs],
        _default_transform(node.op, base),
        value_of,
        base_of,
        start,
    )
    outer = [*node.inputs, *map(pt.as_tensor, inputs)]
    inner = [variable.type() for variable in outer]
    draw, rest = coordinates.split(inner)
    value = value_of(draw, *rest)
    operation = TransformedRV(
        inputs=inner, outputs=[draw.owner.outputs[0], value], ndim_supp=value.ndim
    )
    operation.coordinates = coordinates
    model, dims = pm.modelcontext(None), (dims,) if isinstance(dims, str) else dims
    return model.register_rv(operation(*outer), name, dims=dims, default_transform=coordinates)


def rescaled(
    name: str, base: TensorVariable, centre: Any, scale: Any, dims: Any = None
) -> TensorVariable:
    """Add `centre + scale * base`."""
    maps = (lambda z, at, by: at + by * z), (lambda value, at, by: (value - at) / by)
    return transformed(name, base, *maps, centre, scale, dims=dims)


def sampled_coordinates(value: TensorVariable) -> TensorVariable | None:
    """Within a log-density that a sampler asked for, what `value` was computed from."""
    is_sampled = value.owner is not None and isinstance(value.owner.op, TransformedValue)
    return value.owner.inputs[1] if is_sampled else None


@dataclass(eq=False)
class Coordinates(Transform):
    """From a variable to its base variable, and on to that one's own unconstrained space."""

    base_op: Any
    base_inputs: int
    base_types: Sequence[Any]
    link: Transform | None
    value_of: Map
    base_of: Map
    start: float
    name = "z"

    def split(self, inputs: Sequence[Any]) -> tuple[TensorVariable, Sequence[Any]]:
        """The base variable, and the inputs of the two maps."""
        # `make_node` would work out the shape again, at a tenth of a small fit's time.
        node = Apply(self.base_op, inputs[: self.base_inputs], [made() for made in self.base_types])
        return node.outputs[1], inputs[self.base_inputs :]

    def constrained(self, z: TensorVariable) -> TensorVariable:
        return z if self.link is None else self.link.backward(z)

    def backward(self, z: TensorVariable, *inputs: Any) -> TensorVariable:
        return self.value_of(self.constrained(z), *inputs[self.base_inputs :])

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        base, rest = self.split(inputs)
        # Going there and back for every starting point would cost time and precision.
        is_centre = getattr(value.tag, "is_centre", False)
        own = support_point(base) + self.start if is_centre else self.base_of(value, *rest)
        return own if self.link is None else self.link.forward(own)

    def log_jac_det(self, z: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.zeros(()) if self.link is None else self.link.log_jac_det(z).sum()


class TransformedRV(SymbolicRandomVariable):
    name = "transformed"
    default_output = 1
    _print_name = ("Transformed", "\\operatorname{Transformed}")
    coordinates: Coordinates


@_logprob.register(TransformedRV)
def _logp(op: TransformedRV, values: Sequence[Any], *inputs: Any, **_: Any) -> TensorVariable:
    [value], (base, rest) = values, op.coordinates.split(inputs)
    z = sampled_coordinates(value)
    own = op.coordinates.base_of(value, *rest) if z is None else op.coordinates.constrained(z)
    return _logprob(base.owner.op, [own], *base.owner.inputs).sum()


@_support_point.register(TransformedRV)
def _centre(op: TransformedRV, rv: TensorVariable, *inputs: Any) -> TensorVariable:
    base, rest = op.coordinates.split(inputs)
    centre = op.coordinates.value_of(support_point(base) + op.coordinates.start, *rest)
    centre.tag.is_centre = True
    return centre
