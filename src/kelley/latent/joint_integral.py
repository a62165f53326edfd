"""The integral over several item latents, or over one and an outcome that others also drive."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.kernel_ops import log_likelihood
from kelley.graph.observed import Tensors
from kelley.graph.precomputed import is_data, shared
from kelley.graph.rows import Rows
from kelley.graph.special import as_data
from kelley.kernels.joint import integrate_jointly
from kelley.kernels.outcomes import NO_OUTCOME
from kelley.latent.normal import Loadings, Normal
from kelley.latent.terms import Latent
from kelley.regression.family import Family, KernelForm

MOST_LATENTS = 8


class JointIntegrand(NamedTuple):
    """Normal latents seen through their items, and perhaps through an outcome."""

    latents: Sequence[Latent]
    family: Family | None
    normal: Normal
    sites: Sequence[Loadings]
    """Each item latent, and then any outcome's standardised predictor."""
    form: KernelForm

    def log_integral(self, value: TensorVariable, parameters: Tensors) -> TensorVariable:
        return self._apply(value, pt.ones(value.shape[0]), parameters, False)[0]

    def fast_logp(
        self, value: np.ndarray, rows: Rows, parameters: Tensors
    ) -> tuple[TensorVariable, TensorVariable]:
        return self._apply(rows.value, rows.weights, parameters, False)

    def error(self, rows: Rows, parameters: Tensors) -> TensorVariable:
        """An estimate of what each row's log integral lacks."""
        return self._apply(rows.value, rows.weights, parameters, True)[0]

    def numbers(self) -> list[list[Any]]:
        """The sites' means, their covariances, and the outcome's offset, slope and shape."""
        projected = [self.normal.project(site) for site in self.sites]
        means = [x[0] for x in projected[: len(self.latents)]] + [0.0] * (self.family is not None)
        covariances = [
            sum(loading * cross[name] for name, loading in site.items())
            for *_, cross in projected
            for site in self.sites
        ]
        # Exact scores can leave the predictor no variance, though it stands for a standard normal.
        covariances[-1] = covariances[-1] if self.family is None else 1.0
        return [means, covariances, *([x] for x in self.form[:3])]

    def curves(self, parameters: Mapping[str, Any], xp: Any) -> list[Any]:
        """All the latents' items as one test, and where each latent's items begin."""
        tests = [x.measure.curves(x.own(parameters), xp) for x in self.latents]
        *curves, first_steps, is_partial = zip(*tests, strict=True)
        counts = np.concatenate([np.diff(own) for own in first_steps])
        layout = (
            np.cumsum([0, *counts]),
            np.concatenate(is_partial),
            np.cumsum([0, *map(len, is_partial)]),
        )
        return [*map(xp.concatenate, curves), *(as_data(x, xp) for x in layout)]

    def responses(self, value: Any, parameters: Mapping[str, Any], xp: Any) -> list[Any]:
        """Each response's cell, and the outcomes."""
        cells = []
        for latent in self.latents:
            first_step = latent.measure.curves(latent.own(parameters), xp)[3]
            own = value[:, latent.columns] + as_data(
                first_step[:-1] + np.arange(len(first_step) - 1), xp
            )
            cells.append(xp.where(xp.isnan(own), -1, own).astype("int64"))
        return [xp.concatenate(cells, axis=1).ravel(), value[:, -1]]

    @property
    def kernel_family(self) -> int:
        return NO_OUTCOME if self.family is None else self.family.kernel

    def _apply(
        self, value: TensorVariable, weights: TensorVariable, parameters: Tensors, wants_error: bool
    ) -> tuple[TensorVariable, TensorVariable]:
        zeros, test = pt.zeros(value.shape[0]), self.curves(parameters, pt)
        numbers = [pt.concatenate([zeros + x for x in own]) for own in self.numbers()]
        options = shared(np.array([self.kernel_family, not is_data(*test[:3]), wants_error]))
        data = [*test[3:], *self.responses(value, parameters, pt), options]
        return log_likelihood(integrate_jointly, weights, [*numbers, *test[:3]], data)
