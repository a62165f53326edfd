"""`priors=`: the user's choices, with a builder's defaults behind them."""

import copy
import difflib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable

from kelley.classical.estimates import interval_probability
from kelley.data.frames import listing
from kelley.graph.coordinates import transformed
from kelley.graph.precomputed import INTERPRETED, shared
from kelley.graph.record import model_record

type Prior = Callable[..., TensorVariable]
type Dims = tuple[str, ...] | None
PRIOR_WIDTH = 2.5
POSITIVE = (0.0, np.inf)
ABOVE_ZERO = (np.finfo(float).tiny, np.inf)
"""For a variable that has no log-density at zero."""
_ANY = (-np.inf, np.inf)


class Priors:
    """Makes a model's parameters, and remembers which keys it would have accepted."""

    def __init__(self, given: Mapping[str, Any] | None) -> None:
        if given is not None and not isinstance(given, Mapping):
            raise TypeError(f"`priors` must be a dict by name, not {type(given).__name__}.")
        self._given, self._prefix, self._dim_prefix = dict(given or {}), "", ""
        self._offered: dict[str, None] = {}
        self._used: set[str] = set()
        self.variables: dict[str, str] = {}
        """For each variable that takes a prior, its key."""

    def prefixed(self, prefix: str, *, shares_dims: bool = False) -> Priors:
        """The same priors, for variables whose names must not clash with others'."""
        view = copy.copy(self)
        view._prefix, view._dim_prefix = prefix, "" if shares_dims else prefix
        return view

    def mentions(self, key: str) -> bool:
        """Whether the user set `key` or any of its elements."""
        return any(str(given).partition("[")[0] == key for given in self._given)

    def has(self, key: str) -> bool:
        """Whether the user set `key`. Asking makes it a valid key."""
        self._offered[key] = None
        return key in self._given

    def given(self, key: str) -> Any:
        self._used.add(key)
        return self._given[key]

    def variable(
        self,
        key: str,
        default: Prior,
        labels: Sequence[str] | None = None,
        *,
        dim: str = "indicator",
        bounds: tuple[float, float] = _ANY,
        ordered: np.ndarray | None = None,
        latents: Sequence[str] = (),
    ) -> TensorVariable:
        """A model variable named `key`, from the user's `priors=` or else `default(name, dims=)`.

        With `labels` it is a vector, and `key[label]` sets the prior of one element. Fixed
        numbers must lie within `bounds`. Neighbours with the same `ordered` code, unless it is -1,
        are sorted if they come from a user's prior. With `latents` there is a vector for each.
        """
        name = self._prefix + key
        dims: Dims = None if labels is None else (dimension(self._dim_prefix + dim, labels, name),)
        own: dict[Any, str] = {at: f"{key}[{label}]" for at, label in enumerate(labels or ())}
        if dims and latents:
            dims = ("latent", *dims)
            own = {
                (row, at): f"{key}[{latent}, {label}]"
                for row, latent in enumerate(latents)
                for at, label in enumerate(labels or ())
            }
        own = {at: element for at, element in own.items() if self.has(element)}
        sorts = ordered is not None and (ordered >= 0).any() and (self.has(key) or bool(own))
        base = f"{name}_base" if own or sorts else name
        value = self.make(key, base, dims, bounds) if self.has(key) else default(base, dims=dims)
        for at, element in own.items():
            value = value[at].set(self.make(element, plain_name(element), None, bounds))
        if sorts and ordered is not None:
            value = _sorted_within(value, ordered)
        self.variables[name] = key
        if name in pm.modelcontext(None).named_vars:
            return pm.modelcontext(None)[name]
        return pm.Deterministic(name, value, dims=dims)

    def sd(self, key: str, unit: float) -> TensorVariable:
        """A standard deviation of something that spreads by about `unit`."""
        default = partial(pm.HalfNormal, sigma=shared(PRIOR_WIDTH * unit))
        return self.variable(key, default, bounds=POSITIVE)

    def spread(
        self,
        key: str,
        scale: float | np.ndarray,
        power: int = 1,
        *,
        is_doubtful: bool = False,
        bounds: tuple[float, float] = POSITIVE,
        **labelling: Any,
    ) -> TensorVariable:
        """`scale * x**power`, for a spread `x` that is standard exponential and so may be absent.

        `is_doubtful` favours that more: the distribution function is the exponential's square root.
        An array of scales takes the `labelling` arguments of `variable`.
        """

        # Sampled as a normal quantile: its logarithm has a long tail where spread is absent.
        def value_of(z: Any, scale: Any) -> TensorVariable:
            below, above = pt.erfc(-z / np.sqrt(2)) / 2, pt.erfc(z / np.sqrt(2)) / 2
            odds = below**2 / (above * (1 + below)) if is_doubtful else below / above
            return scale * pt.log1p(odds) ** power

        def quantile_of(value: Any, scale: Any) -> TensorVariable:
            share = -pt.expm1(-((value / scale) ** (1 / power)))
            return -np.sqrt(2) * pt.erfcinv(2 * (pt.sqrt(share) if is_doubtful else share))

        def default(name: str, dims: Any) -> TensorVariable:
            base = pm.Normal.dist(shared(np.zeros_like(scale, float)) if dims else 0.0)
            scales = shared(np.asarray(scale, float))
            return transformed(name, base, value_of, quantile_of, scales, dims=dims)

        return self.variable(key, default, bounds=bounds, **labelling)

    def removes(self, key: str, limit: float = 0) -> bool:
        """Whether the user fixed `key` at the `limit` where it leaves the model."""
        is_removed = self.has(key) and np.array_equal(self._given[key], limit)
        self._used.update([key] * is_removed)
        return is_removed

    def make(
        self, key: str, name: str, dims: Dims, bounds: tuple[float, float] = _ANY
    ) -> TensorVariable:
        """The user's prior or number for `key`."""
        return from_prior(self.given(key), f"`priors[{key!r}]`", name, dims, bounds)

    def settled(self) -> dict[str, str]:
        """`variables`, once every parameter is made. A key that none of them used is refused."""
        for key in self._given.keys() - self._offered.keys():
            whole = [offered for offered in self._offered if "[" not in offered]
            parts = [offered for offered in self._offered if "[" in offered]
            nearest = difflib.get_close_matches(str(key), self._offered, 1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
            elements = f", and for single elements {listing(parts, 30)}" if parts else ""
            raise ValueError(
                f"`priors` has the unknown key {key!r}.{hint} The valid keys are "
                f"{listing(whole, len(whole))}{elements}."
            )
        for key in self._given.keys() - self._used:
            raise ValueError(
                f"`priors[{key!r}]` would have no effect: the model has no such terms, or each has "
                "a prior of its own. Remove it. An intercept's key ends in `[Intercept]`."
            )
        return self.variables


def is_prior(value: Any) -> bool:
    return callable(value) or hasattr(value, "to_pymc")


def from_prior(
    prior: Any,
    argument: str,
    name: str,
    dims: Dims,
    bounds: tuple[float, float] = _ANY,
    **keywords: Any,
) -> TensorVariable:
    """Call a user's prior, or fix their number. `argument` names it in errors."""
    model = pm.modelcontext(None)
    shape = tuple(int(model.dim_lengths[dim].get_value()) for dim in dims or ())
    call = f"(name, {''.join(f'{keyword}=, ' for keyword in keywords)}dims=)"
    remedy = f"Pass a function `{call}`, such as `partial(pm.Normal, mu=0, sigma=1)`."
    if isinstance(prior, Variable):
        raise TypeError(f"{argument} is a tensor, which cannot join another model. {remedy}")
    if not is_prior(prior):
        return _fixed(prior, argument, shape, bounds, remedy)
    function = getattr(prior, "to_pymc", prior)
    try:
        inspect.signature(function).bind(name, dims=dims, **keywords)
    except TypeError as error:
        raise TypeError(f"{argument} does not take `{call}`: {error}. {remedy}") from None
    value = function(name, dims=dims, **keywords)
    if not isinstance(value, Variable):
        raise TypeError(f"{argument} returned {type(value).__name__}, not a tensor. {remedy}")
    if value.ndim != len(shape):
        raise ValueError(
            f"{argument} made a variable with {value.ndim} dimensions, not {len(shape)}. Pass "
            "`dims` on to the distribution."
        )
    return value


def dimension(name: str, labels: Sequence[str], owner: str) -> str:
    """Declare a dimension. If `name` has other labels already, it gets the `owner`'s name too."""
    model = pm.modelcontext(None)
    if model.coords.get(name, tuple(labels)) != tuple(labels):
        name = f"{owner}_{name}"
    model.add_coord(name, labels)
    return name


def plain_name(key: str) -> str:
    """An unused variable name for a key like `coef[x]`, whose brackets ArviZ cannot take."""
    name, taken = re.sub(r"\W+", "_", key).strip("_"), pm.modelcontext(None)
    while name in taken.named_vars or name in taken.coords:
        name += "_"
    return name


def describe_priors(model: pm.Model, draws: int = 4000) -> pd.DataFrame:
    """Each key that `priors=` accepts, with its prior's quantiles, from seeded draws.

    The columns are `median`, and `lower` and `upper` for an equal-tailed interval as wide as
    ArviZ's `rcParams` say.
    """
    record = model_record(model) if isinstance(model, pm.Model) else None
    if record is None:
        raise ValueError("`model` must come from one of kelley's builders.")
    names = [name for name in record["priors"] if name in model.named_vars]
    samples = pm.draw([model[name] for name in names], draws, random_seed=0, mode=INTERPRETED)
    tail, rows = (1 - interval_probability()) / 2, {}
    for name, sample in zip(names, samples, strict=True):
        key, dims = record["priors"][name], model.named_vars_to_dims.get(name, ())
        labels = [model.coords[dim] for dim in dims]
        elements = pd.MultiIndex.from_product(labels) if dims else [()]
        quantiles = np.quantile(sample.reshape(draws, -1), [tail, 0.5, 1 - tail], axis=0).T
        for element, row in zip(elements, quantiles, strict=True):
            rows[f"{key}[{', '.join(element)}]" if dims else key] = row
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["lower", "median", "upper"])
    return table.rename_axis("key")


def _fixed(
    value: Any, argument: str, shape: tuple[int, ...], bounds: tuple[float, float], remedy: str
) -> TensorVariable:
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "fiu":
        raise TypeError(f"{argument} is {value!r}, neither a number nor a prior. {remedy}")
    if numbers.ndim and numbers.shape != shape:
        raise ValueError(
            f"{argument} must be one number or have shape {shape}, not {numbers.shape}."
        )
    if not np.all(np.isfinite(numbers) & (numbers >= bounds[0]) & (numbers <= bounds[1])):
        raise ValueError(
            f"{argument} must be finite and between {bounds[0]:g} and {bounds[1]:g}, not {value!r}."
        )
    return shared(np.full(shape, numbers, float))


def _sorted_within(value: TensorVariable, groups: np.ndarray) -> TensorVariable:
    runs = np.cumsum(np.append(False, (np.diff(groups) != 0) | (groups[1:] < 0)))
    by_value = pt.argsort(value)
    return value[by_value[pt.argsort(shared(runs)[by_value], stable=True)]]
