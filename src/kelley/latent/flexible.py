"""`distribution="flexible"`: a latent that may be skewed or heavy-tailed about its regression.

Its density is a normal's times the factor in `kernels.tilt`, shifted and scaled to keep its mean
and SD. `latent_asymmetry`, from -1 to 1, lengthens one tail, and `latent_tails`, up to 1, both.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pytensor.tensor import TensorVariable

from kelley.graph.coordinates import transformed
from kelley.regression.priors import Priors

KEYS = ("latent_asymmetry", "latent_tails")
_LIGHTEST = 0.3
# The density is smooth in the arcsinh of its argument, so these nodes give its moments to 1e-9.
_ANGLES, _FINE_ANGLES = np.linspace(-5.4, 5.4, 73), np.linspace(-5.4, 5.4, 2001)


class Shape(NamedTuple):
    """A standard normal times the tilt with these weights, and the moments of the result."""

    skew: Any
    tails: Any
    log_mass: Any
    mean: Any
    sd: Any
    skewness: Any


def log_tilt(x: Any, skew: Any, tails: Any, xp: Any) -> Any:
    excess = xp.sqrt(1 + x**2) - 1
    return skew * x * excess / 2 + tails * (x**2 / 2 - excess)


def shape_of(parameters: Mapping[str, Any], xp: Any) -> Shape:
    asymmetry, tails = (parameters[key] for key in KEYS)
    skew, nodes = asymmetry * (1 - tails), np.sinh(_ANGLES)
    masses = _masses(_ANGLES, skew, tails, xp)
    total = masses.sum(axis=-1, keepdims=True)
    mean = (masses * nodes).sum(axis=-1, keepdims=True) / total
    second, third = (
        (masses * (nodes - mean) ** k).sum(axis=-1, keepdims=True) / total for k in (2, 3)
    )
    return Shape(skew, tails, xp.log(total), mean, xp.sqrt(second), third / second**1.5)


def _masses(angles: np.ndarray, skew: Any, tails: Any, xp: Any) -> Any:
    nodes, widths = np.sinh(angles), np.cosh(angles) * (angles[1] - angles[0])
    return xp.exp(log_tilt(nodes, skew, tails, xp) - nodes**2 / 2) * widths / math.sqrt(2 * math.pi)


def quantiles(probabilities: Any, parameters: Mapping[str, Any], xp: Any) -> Any:
    """Of the distribution with mean 0 and SD 1."""
    shape = shape_of(parameters, xp)
    masses = _masses(_FINE_ANGLES, shape.skew, shape.tails, xp)
    passed = (masses.cumsum() - masses / 2) / masses.sum()
    return (xp.interp(probabilities, passed, np.sinh(_FINE_ANGLES)) - shape.mean) / shape.sd


def add_shape(priors: Priors) -> dict[str, TensorVariable]:
    """Each is a standard normal, squeezed into its range. Both are 0 for a normal."""

    def tails_of(z: Any) -> Any:
        return 1 - (1 + _LIGHTEST) / (1 + _LIGHTEST * pt.exp(z))

    def base_of(tails: Any) -> Any:
        return pt.log((tails / _LIGHTEST + 1) / (1 - tails))

    def variable(key: str, low: float, *maps: Any) -> TensorVariable:
        return priors.variable(
            key, lambda name, dims: transformed(name, pm.Normal.dist(), *maps), bounds=(low, 1)
        )

    made = (
        variable(KEYS[0], -1, pt.tanh, pt.arctanh),
        variable(KEYS[1], -_LIGHTEST, tails_of, base_of),
    )
    return dict(zip(KEYS, made, strict=True))


def conditions(parameters: Mapping[str, Any]) -> list[TensorVariable]:
    asymmetry, tails = (parameters[key] for key in KEYS)
    return [abs(asymmetry) <= 1, tails >= -_LIGHTEST, tails <= 1]


def add_latent(parameters: Mapping[str, Any], name: str, mu: Any, sigma: Any, dims: Any) -> Any:
    """The latent as a variable, for `marginalize=False`."""
    outer = [pt.random.shared_rng(seed=None), mu, sigma, *(parameters[key] for key in KEYS)]
    rng, mean, sd, *weights = inner = [variable.type() for variable in outer]
    following, uniform = pt.random.uniform(size=mean.shape, rng=rng, return_next_rng=True)
    value = mean + sd * quantiles(uniform, dict(zip(KEYS, weights, strict=True)), pt)
    operation = FlexibleRV(inputs=inner, outputs=[following, value], ndim_supp=0)
    return pm.modelcontext(None).register_rv(operation(*outer), name, dims=dims)


class FlexibleRV(SymbolicRandomVariable):
    name = "flexible"
    default_output = 1
    _print_name = ("Flexible", "\\operatorname{Flexible}")


@_logprob.register(FlexibleRV)
def _logp(
    op: FlexibleRV, values: Any, rng: Any, mean: Any, sd: Any, *weights: Any, **_: Any
) -> Any:
    shape = shape_of(dict(zip(KEYS, weights, strict=True)), pt)
    x = shape.mean + shape.sd * (values[0] - mean) / sd
    constant = pt.log(shape.sd / sd / math.sqrt(2 * math.pi)) - shape.log_mass
    return log_tilt(x, shape.skew, shape.tails, pt) - x**2 / 2 + constant


@_support_point.register(FlexibleRV)
def _centre(op: FlexibleRV, rv: Any, rng: Any, mean: Any, *_: Any) -> Any:
    return mean
