"""What a model needs to know about its outcome's distribution."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable

from kelley.classical.glm import LINEAR, Glm, Regression, regress
from kelley.data import formulas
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

    has_intercept = True
    """False where its own parameters take the intercept's place."""
    own_noise: str | None = "the residual"
    """What an effect for each row could not be told from."""

    def settled(self, left: str, frame: pd.DataFrame, priors: Priors) -> Family:
        """The family that this name comes to, given the outcome's column and the user's priors."""
        return self

    def with_values(self, values: np.ndarray, name: str) -> Family:
        """The same, once it has read the outcome."""
        return self

    def to_record(self) -> dict[str, Any]:
        """What `from_record` needs besides the name."""
        return {}

    def from_record(self, saved: Mapping[str, Any]) -> Family:
        return self

    def read(self, left: str, frame: pd.DataFrame, **options: Any) -> np.ndarray:
        """The outcome's values, checked. The options are those of `formulas.outcome`."""
        return self.textbook.check(formulas.outcome(left, frame, **options), frame, left)

    def regress(self, values: np.ndarray, matrix: np.ndarray, **options: Any) -> Regression:
        """The textbook regression, with the options of `classical.glm.regress`."""
        return regress(values, matrix, self.textbook, **options)

    def can_explain(self, seen: np.ndarray) -> bool:
        return bool(np.ptp(seen))

    def warn_of_design(self, values: np.ndarray, matrix: np.ndarray, terms: Sequence[str]) -> None:
        """Warn of coefficients that these values leave unbounded."""
        return

    def link_scale(self, values: np.ndarray) -> tuple[float, float]:
        """Where the linear predictor roughly lies, and its unit, for default priors."""
        return float(self.textbook.link(np.nanmean(values))), 1.0

    def add_parameters(
        self, priors: Priors, values: np.ndarray, centre: Any = 0.0
    ) -> dict[str, TensorVariable]:
        """Add the parameters that it has besides the linear predictor, whose mean is `centre`."""
        return {}

    @abstractmethod
    def residual_variance(self, values: np.ndarray, parameters: Parameters) -> Any:
        """On the scale of the linear predictor, for `icc`."""

    def conditions(self, parameters: Parameters) -> list[TensorVariable]:
        """What must hold of them, whatever support a user's prior has."""
        return []

    def logp(self, values: Any, predictor: Any, parameters: Parameters, xp: Any) -> Any:
        """Of each value. Blanks are filled with zeros, and the caller leaves them out."""
        form = self.kernel_form(values, predictor, 0.0, parameters, xp)
        return form.constant + self.kernel_logp(values, form.offset, form.shape, xp)

    @abstractmethod
    def kernel_logp(self, values: Any, predictor: Any, shape: Any, xp: Any) -> Any:
        """What its kernel computes, in plain code."""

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
