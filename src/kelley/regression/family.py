"""What a model needs to know about its outcome's distribution."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from kelley.classical.glm import LINEAR, Glm
from kelley.kernels.outcomes import NO_OUTCOME
from kelley.regression.priors import Priors

type Parameters = Mapping[str, Any]


class KernelForm(NamedTuple):
    """A log-likelihood as its kernel's, at this offset, slope and shape, plus a constant."""

    offset: Any
    slope: Any
    shape: Any = 0.0
    constant: Any = 0.0


class Family(ABC):
    """An outcome given its linear predictor. Methods with `xp` serve NumPy and PyTensor."""

    name: str
    textbook: Glm = LINEAR
    """The regression that `compare_estimators` fits, which also gives the link."""
    is_normal = False
    """Whether it is the predictor plus normal error, so that latents need no numerical integral."""
    kernel = NO_OUTCOME
    """Its code in `kernels.outcomes`, if it is not normal."""
    nodes = 0
    """The fewest quadrature nodes that it needs beside a measure that has no kernel."""

    def check(self, values: np.ndarray, frame: pd.DataFrame, name: str) -> None:
        """Refuse a value that cannot occur."""
        self.textbook.check(values, frame, name)

    def can_explain(self, seen: np.ndarray) -> bool:
        return bool(np.ptp(seen))

    def warn_of_design(self, values: np.ndarray, matrix: np.ndarray, terms: Sequence[str]) -> None:
        """Warn of coefficients that these values leave unbounded."""
        return

    def link_scale(self, values: np.ndarray) -> tuple[float, float]:
        """Where the linear predictor roughly lies, and its unit, for default priors."""
        return float(self.textbook.link(np.nanmean(values))), 1.0

    def add_parameters(self, priors: Priors, values: np.ndarray) -> dict[str, TensorVariable]:
        """Add the parameters that it has besides the linear predictor."""
        return {}

    def conditions(self, parameters: Parameters) -> list[TensorVariable]:
        """What must hold of them, whatever support a user's prior has."""
        return []

    @abstractmethod
    def logp(self, values: Any, predictor: Any, parameters: Parameters, xp: Any) -> Any:
        """Of each value. Blanks are filled with zeros, and the caller leaves them out."""

    def kernel_form(
        self, values: Any, offset: Any, slope: Any, parameters: Parameters, xp: Any
    ) -> KernelForm:
        """`logp` at the predictor `offset + slope * latent`, in the kernel's terms."""
        return KernelForm(offset, slope)

    def mean(self, predictor: np.ndarray, parameters: Parameters) -> np.ndarray:
        return self.textbook.mean(predictor)

    @abstractmethod
    def draw(
        self, rng: np.random.Generator, predictor: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        """A new value for each element of `predictor`."""


def functions(xp: Any) -> Any:
    """Where `gammaln` and `softplus` are, for NumPy or PyTensor."""
    return pt if xp is pt else special
