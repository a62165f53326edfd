"""The protocol that every measure follows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from kelley.data.screening import measurements
from kelley.kernels.curves import Test
from kelley.latent.measures.bounds import Bounds
from kelley.latent.measures.population import Population
from kelley.regression.priors import Priors

Parameters = Mapping[str, Any]


class Indicator(NamedTuple):
    """A column that is `intercept + loading * latent` plus normal error."""

    intercept: Any
    loading: Any
    error_sd: Any
    bounds: Bounds | None = None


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

    is_normal = False
    """True if it gives `indicators`, so that its latent has a closed form."""
    has_curves = False
    """True if it gives `curves`, so that the kernels can integrate its latent."""
    column_bounds: Sequence[Bounds | None] = ()
    """The floor and ceiling of each of its `indicators`, if any has one."""

    def parameters(self, priors: Priors) -> dict[str, TensorVariable]:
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

    def row_data(self, frame: pd.DataFrame, *, is_drawn: bool = False) -> dict[str, np.ndarray]:
        """Known numbers by row, which reach its methods among the parameters.

        `is_drawn` says that every row is to get new values.
        """
        return {}

    def refuse_conflict(
        self,
        frame: pd.DataFrame,
        values: np.ndarray,
        covariates: np.ndarray,
        others: Mapping[str, np.ndarray],
    ) -> None:
        """Refuse a description that the covariates and `others`, by what they are, rule out."""

    def has_exact_values(self, frame: pd.DataFrame) -> bool:
        return False

    def frame_columns(self) -> list[Any]:
        """Its `columns`, and any others that belong to the same measurement."""
        return list(self.columns)

    def groupings(self) -> list[Any]:
        """The columns of groups that it names."""
        return []

    def add_parameters(self, priors: Priors, population: Population) -> dict[str, TensorVariable]:
        """`parameters`, for a measure that also needs its latent's distribution."""
        return self.parameters(priors)

    def marginal_reliability(self, population: Population, parameters: Parameters) -> Any:
        """The latent's share of its variance given the covariates; None if it has no formula."""
        return None

    def indicators(self, parameters: Parameters) -> list[Indicator]:
        """How each column depends on the latent."""
        raise NotImplementedError

    def curves(self, parameters: Parameters, xp: Any = np) -> Test:
        """Every item's curve, as the kernels take it."""
        raise NotImplementedError

    def reparametrised(
        self, variables: Mapping[str, str], values: Parameters, point: Parameters
    ) -> dict[str, TensorVariable]:
        """See `Likelihood.reparametrised`. `variables` names each parameter's model variable."""
        return {}

    def expected(self, latent: np.ndarray, parameters: Parameters) -> np.ndarray:
        """The mean of `draw`."""
        raise ValueError(
            f'`kind="mean"` needs {type(self).__name__} to define `expected(latent, parameters)`, '
            "the mean of its `draw`."
        )

    def to_record(self) -> dict[str, Any]:
        """What a fit stores of it. A fit stores no code, so your own measure is passed again."""
        return {"custom": type(self).__name__}

    def observed_score(self, values: np.ndarray, parameters: Parameters) -> np.ndarray:
        """The best score that uses nothing but the person's own values."""
        return self.raw_score(values)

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
