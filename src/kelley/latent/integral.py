"""The one integral that is left when every closed form is done, in a graph."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph import quadrature
from kelley.graph.kernel_ops import log_likelihood
from kelley.graph.observed import Tensors
from kelley.graph.precomputed import Values, is_data, shared
from kelley.graph.rows import Rows, masked
from kelley.kernels.adaptive import integrate
from kelley.kernels.curves import Test
from kelley.kernels.outcomes import COUNTS, NO_OUTCOME
from kelley.kernels.packing import pack
from kelley.kernels.tabulated import integrate_tabulated, tabulate
from kelley.latent.flexible import log_tilt
from kelley.latent.terms import Latent
from kelley.regression.family import Family

_NO_ITEMS = (np.empty(0), np.empty(0), np.empty(0), np.zeros(1, np.int64), np.empty(0, np.int64))
_REACH, _TILTED_REACH, _OUTCOME_NODES = 14, 80, 193
KERNEL_NUMBERS = 9


class Integrand(NamedTuple):
    """A normal variable, perhaps tilted, seen through a measure, an outcome, or both."""

    latent: Latent | None
    """None where the variable is the outcome's standardised linear predictor."""
    family: Family | None
    """None where there is no outcome, or it had a closed form."""
    loadings: Mapping[str, Any]
    """How the variable is made from the latents."""
    numbers: tuple[Any, ...]
    """The normal's mean and variance, the outcome's offset, slope and shape, and any tilt."""

    @property
    def is_tilted(self) -> bool:
        return len(self.numbers) == KERNEL_NUMBERS

    @property
    def has_kernel(self) -> bool:
        return self.latent is None or self.latent.measure.has_curves

    @property
    def kernel_family(self) -> int:
        return NO_OUTCOME if self.family is None else self.family.kernel

    def kernel_inputs(
        self, value: np.ndarray, parameters: Mapping[str, Any], xp: Any
    ) -> tuple[Test, np.ndarray, np.ndarray]:
        """The test, responses and outcomes."""
        outcomes = np.full(len(value), np.nan) if self.family is None else value[:, -1]
        if (latent := self.latent) is None:
            return _NO_ITEMS, value[:, :0], outcomes
        return latent.measure.curves(latent.own(parameters), xp), value[:, latent.columns], outcomes

    def quadrature(self, value: TensorVariable, parameters: Tensors) -> quadrature.Quadrature:
        """The integral in plain PyTensor."""
        mean, variance, offset, slope, shape, *tilt = (x[:, None] for x in self._by_person(value))

        def log_integrand(theta: TensorVariable) -> TensorVariable:
            height = -0.5 * ((theta - mean) ** 2 / variance + pt.log(2 * math.pi * variance))
            if tilt:
                height += log_tilt(tilt[0] + tilt[1] * theta, tilt[2], tilt[3], pt)
            if self.latent is not None:
                height += self.latent.logp(value, theta, parameters)
            if self.family is not None:
                outcome, seen = masked(value[:, -1, None], pt)
                logp = self.family.kernel_logp(outcome, offset + slope * theta, shape, pt)
                height += pt.where(seen, logp, 0.0)
            return height

        reach = (_TILTED_REACH if tilt else _REACH) * pt.sqrt(variance[:, 0])
        nodes = _OUTCOME_NODES if self.latent is None else self.latent.measure.nodes
        nodes = max(nodes, self.family.nodes if self.family else 0)
        return quadrature.integrate(log_integrand, mean[:, 0] - reach, mean[:, 0] + reach, nodes)

    def log_integral(self, value: TensorVariable, parameters: Tensors) -> TensorVariable:
        return self.quadrature(value, parameters).log_integral

    def fast_logp(
        self, value: np.ndarray, rows: Rows, parameters: Tensors
    ) -> tuple[TensorVariable, TensorVariable]:
        """Each row's log integral and their weighted total, where `value` is that of the `rows`."""
        if not self.has_kernel:
            pointwise = self.log_integral(rows.value, parameters)
            return pointwise, (rows.weights * pointwise).sum()
        (*curves, first_step, is_partial), responses, outcomes = self.kernel_inputs(
            value, parameters, pt
        )
        curves = list(map(pt.as_tensor, curves))
        family, is_fixed = self.kernel_family, is_data(*curves)
        packed, options = pack(responses, first_step), np.array([family, not is_fixed])
        data = list(map(shared, (first_step, is_partial, *packed, outcomes, options)))
        numbers = self._by_person(rows.value)
        numbers += [np.empty(0)] * (KERNEL_NUMBERS - len(numbers))
        if is_fixed and self.latent is not None and family not in COUNTS:
            slopes, steps, guessing = Values().of(curves)
            test = slopes, steps, guessing, first_step, is_partial
            data = [*curves, *data, *map(shared, tabulate(responses, test, packed, self.is_tilted))]
            return log_likelihood(integrate_tabulated, rows.weights, numbers, data)
        return log_likelihood(integrate, rows.weights, [*numbers, *curves], [*data, np.empty(0)])

    def _by_person(self, value: TensorVariable) -> list[TensorVariable]:
        zeros = pt.zeros(value.shape[0])
        return [zeros + x for x in self.numbers]
