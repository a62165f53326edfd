"""The protocol that every measure follows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from kelley.data.screening import measurements

Parameters = Mapping[str, Any]
Prior = Callable[..., TensorVariable]


class PriorSource(Protocol):
    def variable(
        self,
        key: str,
        default: Prior,
        labels: Sequence[str] | None = None,
        *,
        dim: str = "indicator",
        bounds: tuple[float, float] = (-np.inf, np.inf),
        ordered: np.ndarray | None = None,
    ) -> TensorVariable:
        """A model variable named `key`, from the user's `priors=` or else `default(name, dims=)`.

        With `labels` it is a vector, and `key[label]` sets the prior of one element. Fixed
        numbers must lie within `bounds`. Neighbours with the same `ordered` code, unless it is -1,
        are sorted if they come from a user's prior.
        """


class Indicator(NamedTuple):
    """A column that is `intercept + loading * latent` plus normal error."""

    intercept: Any
    loading: Any
    error_sd: Any


class Measure:
    """How a latent was observed. A new measure sets `columns` and writes three methods.

    >>> import numpy as np, pymc as pm, kelley as kl
    >>> from functools import partial
    >>> class Counts(kl.Measure):
    ...     def __init__(self, columns):
    ...         self.columns = columns
    ...     def parameters(self, priors):
    ...         default = partial(pm.Normal, mu=0, sigma=3)
    ...         return {"log_rate": priors.variable("log_rate", default, self.columns)}
    ...     def logp(self, values, latent, parameters):
    ...         return pm.logp(pm.Poisson.dist(np.exp(parameters["log_rate"] + latent)), values)
    ...     def draw(self, rng, latent, parameters):
    ...         return rng.poisson(np.exp(parameters["log_rate"] + latent))
    """

    columns: Sequence[Any]
    """The frame's columns that it reads."""
    sets_scale = False
    """True if the measure fixes the latent's unit. Otherwise `latent_sd` is 1."""
    sets_location = False
    """True if the measure fixes the latent's origin. Otherwise its sample mean is 0."""
    origin, unit = 0.0, 1.0
    """Roughly where the latent lies and how far it spreads, for the default priors."""
    nodes = 49
    """Quadrature nodes. Where they are too few for an error under 1e-6, `logp` is NaN."""

    def parameters(self, priors: PriorSource) -> dict[str, TensorVariable]:
        """Create the measure's model variables, each through `priors.variable`."""
        raise NotImplementedError(f"{type(self).__name__} must define `parameters`.")

    def logp(
        self, values: TensorVariable, latent: TensorVariable, parameters: Parameters
    ) -> TensorVariable:
        """The log-probability of each cell, with axes (person, node, column).

        `values` is (person, 1, column), with blanks filled in; the caller leaves those out.
        `latent` is (person, node, 1).
        """
        raise NotImplementedError(f"{type(self).__name__} must define `logp`.")

    def draw(
        self, rng: np.random.Generator, latent: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        """New values (person, column) in NumPy, for a `latent` of shape (person, 1)."""
        raise NotImplementedError(f"{type(self).__name__} must define `draw`.")

    def conditions(self, parameters: Parameters) -> list[TensorVariable]:
        """What must hold of the parameters, whatever support a user's prior has."""
        return []

    def bind(self, frame: pd.DataFrame) -> tuple[Measure, np.ndarray]:
        """The measure as settled by the data, and its values."""
        return self, self.read(frame)

    def read(self, frame: pd.DataFrame) -> np.ndarray:
        """The values (person, column), NaN where blank."""
        return np.column_stack([measurements(frame, c, allow_missing=True) for c in self.columns])

    def raw_score(self, values: np.ndarray) -> np.ndarray:
        """The mean of a person's values, NaN if all are blank."""
        return row_means(values)

    def rough_latent(self, values: np.ndarray) -> np.ndarray:
        """A quick guess on the latent's scale, which shapes default priors and orders the work."""
        excess = np.nan_to_num(row_means(values - np.nan_to_num(row_means(values.T))))
        return self.origin + self.unit * excess / (excess.std() or 1.0)


def row_means(values: np.ndarray) -> np.ndarray:
    seen = ~np.isnan(values)
    counts = seen.sum(axis=1)
    return np.sum(values, axis=1, where=seen) / np.where(counts > 0, counts, np.nan)
