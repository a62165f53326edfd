"""People's latents given a draw of the parameters or a batch of them, exactly and in NumPy."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy import special

from kelley.kernels.adaptive import integrate
from kelley.kernels.cache_lock import locked_cache_writes
from kelley.kernels.outcomes import COUNTS
from kelley.kernels.packing import Packed, pack
from kelley.kernels.tabulated import Table, integrate_tabulated, tabulate
from kelley.latent.likelihood import Integrand, LatentLikelihood, Reduced


class Conditional(NamedTuple):
    logp: np.ndarray
    means: dict[str, np.ndarray]
    variances: dict[str, np.ndarray]
    draws: dict[str, np.ndarray]


class People:
    """Some people's values and covariates, under a likelihood."""

    def __init__(
        self, likelihood: LatentLikelihood, values: np.ndarray, stored: Mapping[str, np.ndarray]
    ) -> None:
        self.likelihood, self.values, self.stored = likelihood, values, stored
        self.data = likelihood.data(stored)
        self._complete = ~np.isnan(values).any(axis=0)
        self._ones = np.ones(len(values))
        self._packed: Packed | None = None
        self._table: Table | None = None
        self._lock = threading.Lock()
        self._quadrature: Callable | None = None

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, chosen: Any) -> People:
        stored = {name: array[chosen] for name, array in self.stored.items()}
        return People(self.likelihood, self.values[chosen], stored)

    def without_outcome(self) -> People:
        values = self.values.copy()
        if self.likelihood.family is not None:
            values[:, -1] = np.nan
        return People(self.likelihood, values, self.stored)

    def logp(self, parameters: Mapping[str, Any]) -> np.ndarray:
        logp, _, integrand = self._reduce(parameters)
        if integrand is None:
            return logp
        return logp + self._integrate(integrand, parameters, None)[0]

    def given(self, parameters: Mapping[str, Any], uniforms: Any = None) -> Conditional:
        """With `uniforms`, one row for each latent and one more, also draw by inversion."""
        likelihood = self.likelihood
        logp, normal, integrand = self._reduce(parameters)
        shape = (*np.shape(parameters["coef"])[1:2], len(self))
        sampled = {name: parameters[name] for name in likelihood.sampled}
        means = sampled | dict(normal.means)
        variances: dict[str, Any] = dict.fromkeys(sampled, 0.0) | {
            n: normal.variance(n) for n in normal.means
        }
        if integrand is not None:
            wanted = None if uniforms is None else uniforms[-1]
            log_integral, shift, variance, drawn = self._integrate(integrand, parameters, wanted)
            logp = logp + log_integral
            centre, _, cross = normal.project(integrand.loadings)
            for name, covariance in cross.items():
                gain = covariance / integrand.variance
                means[name] = means[name] + gain * shift
                variances[name] = variances[name] + gain * (gain * variance - covariance)
            if uniforms is not None:
                normal = normal.given_sum(integrand.loadings, centre + drawn - integrand.mean)
        draws = dict(sampled)
        for at, name in enumerate(() if uniforms is None else list(normal.means)):
            spread = np.sqrt(np.maximum(normal.variance(name), 0))
            draws[name] = normal.means[name] + spread * special.ndtri(uniforms[at])
            normal = normal.given(name, draws[name])
        variances = {name: np.maximum(value, 0) for name, value in variances.items()}
        whole = (
            {k: np.broadcast_to(v, shape) for k, v in x.items()} for x in (means, variances, draws)
        )
        return Conditional(np.broadcast_to(logp, shape), *whole)

    def uniforms(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        """Random `uniforms` for a batch."""
        shape = draws, len(self.likelihood.latents) + 1, len(self)
        return rng.uniform(1e-16, 1, shape).swapaxes(0, 1)

    def _reduce(self, parameters: Mapping[str, Any]) -> Reduced:
        return self.likelihood.reduce(self.values, self.data, parameters, np, self._complete)

    def _integrate(
        self, integrand: Integrand, parameters: Mapping[str, Any], probabilities: np.ndarray | None
    ) -> np.ndarray:
        """The log integral; the posterior's shift from the prior mean, variance and quantiles."""
        batch, latent = np.shape(parameters["coef"])[1:2], integrand.latent
        moments, constant = self.likelihood.kernel_moments(self.values, integrand, parameters, np)
        if latent is not None and not latent.measure.has_curves:
            moments, constant = [*integrand[2:], 0.0], 0.0
        given = np.empty((6, *batch, len(self)))
        for row, value in zip(
            given, [*moments, 0.5 if probabilities is None else probabilities], strict=True
        ):
            row[:] = value
        results, inputs = np.empty((4, *batch, len(self))), None
        names = [] if latent is None else latent.variables.values()
        plain = parameters.keys() - set(self.likelihood.sampled)
        for draw in np.ndindex(batch):
            own = {name: parameters[name][(..., *draw, 0) if batch else ...] for name in names}
            *moments, wanted = given[(slice(None), *draw)]
            if names or inputs is None:
                inputs = self.likelihood.kernel_inputs(self.values, latent, own, np)
            if inputs is None:
                own = {name: parameters[name][(..., *draw, 0) if batch else ...] for name in plain}
                with locked_cache_writes():  # which also keeps threads out of the compiled function
                    result = self._integrate_plainly(integrand, moments[:4], own, wanted)
            else:
                is_fixed = latent is not None and not names
                wanted = wanted[:0] if probabilities is None else wanted
                result = self._integrate_by_kernel(inputs, moments, wanted, is_fixed)
            results[(slice(len(result)), *draw)] = result
        results[0] += constant
        if np.isnan(results[0]).any():
            raise ValueError(
                "The latent cannot be integrated to 1e-6 at some posterior draws. Check that the "
                "fit converged; for a measure of your own, raise its `nodes`."
            )
        return results

    def _integrate_by_kernel(
        self, inputs: tuple, moments: list[np.ndarray], probabilities: np.ndarray, is_fixed: bool
    ) -> tuple[np.ndarray, ...]:
        test, responses, outcomes = inputs
        family = self.likelihood.kernel_family
        is_stored = is_fixed and family not in COUNTS and not len(probabilities)
        with self._lock:
            if self._packed is None:
                self._packed = pack(responses, test[3])
            if is_stored and self._table is None:
                self._table = tabulate(responses, test, self._packed)
        arrays = self._ones, *moments, *test, *self._packed, outcomes, np.array([family, 0])
        if is_stored and self._table is not None:
            _, logp, on_mean, on_variance, *rest = integrate_tabulated(*arrays, *self._table)
        else:
            _, logp, on_mean, on_variance, *rest = integrate(*arrays, probabilities)
        # A normal mixture's gradients are its posterior moments.
        prior = moments[1]
        result = logp, prior * on_mean, prior + prior**2 * (2 * on_variance - on_mean**2)
        return (*result, rest[-1]) if len(probabilities) else result

    def _integrate_plainly(
        self,
        integrand: Integrand,
        moments: list[np.ndarray],
        parameters: Mapping[str, Any],
        probabilities: np.ndarray,
    ) -> tuple[np.ndarray, ...]:
        own = {name: np.asarray(value, float) for name, value in parameters.items()}
        if self._quadrature is None:
            value, vectors = pt.dmatrix(), [pt.dvector() for _ in moments]
            tensors = {name: pt.tensor(dtype="float64", shape=x.shape) for name, x in own.items()}
            outputs = self.likelihood.quadrature(
                value, Integrand(integrand.latent, {}, *vectors), tensors
            )
            inputs = [value, *vectors, *tensors.values()]
            self._quadrature = pytensor.function(inputs, list(outputs), on_unused_input="ignore")
        logp, nodes, log_weights = self._quadrature(self.values, *moments, *own.values())
        weights = np.exp(log_weights)
        mean = (weights * nodes).sum(axis=1)
        variance = (weights * (nodes - mean[:, None]) ** 2).sum(axis=1)
        # Each node's mass is spread over its cell, then the added variance is taken back.
        passed, people = weights.cumsum(axis=1), np.arange(len(self))
        cell = np.minimum((passed < probabilities[:, None]).sum(axis=1), nodes.shape[1] - 1)
        step = nodes[:, 1] - nodes[:, 0]
        within = 0.5 - (passed[people, cell] - probabilities) / weights[people, cell]
        deviation = nodes[people, cell] + within * step - mean
        drawn = mean + deviation * np.sqrt(variance / (variance + step**2 / 12))
        return logp, mean - moments[0], variance, drawn
