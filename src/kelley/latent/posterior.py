"""People's latents given a draw of the parameters or a batch of them, exactly and in NumPy."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
import xarray as xr
from scipy import special

from kelley.kernels.adaptive import integrate
from kelley.kernels.cache_lock import locked_cache_writes
from kelley.kernels.joint import integrate_jointly
from kelley.kernels.outcomes import COUNTS
from kelley.kernels.packing import Packed, pack
from kelley.kernels.tabulated import Table, integrate_tabulated, tabulate
from kelley.latent.integral import KERNEL_NUMBERS, Integrand
from kelley.latent.joint_integral import JointIntegrand
from kelley.latent.likelihood import LatentLikelihood, Reduced
from kelley.latent.measures.bounds import LOG_NODE_WEIGHTS, NODES
from kelley.results.reader import Fit


class Conditional(NamedTuple):
    logp: np.ndarray
    means: dict[str, np.ndarray]
    variances: dict[str, np.ndarray]
    draws: dict[str, np.ndarray]


class People:
    """Some people's values and covariates, under a likelihood."""

    incomplete: Any = None
    """The values that any blank covariates may have."""

    def __init__(
        self, likelihood: LatentLikelihood, values: np.ndarray, stored: Mapping[str, np.ndarray]
    ) -> None:
        self.likelihood, self.values, self.stored = likelihood, values, stored
        self.data = likelihood.data(stored)
        self._complete = ~np.isnan(values).any(axis=0)
        self._ones = np.ones(len(values))
        self._packed: Packed | None = None
        self._table: Table | None = None
        self._responses: list[np.ndarray] | None = None
        self._lock = threading.Lock()
        self._quadrature: Callable | None = None
        self._censored = np.flatnonzero(likelihood.censored_cells(values) * ("node" not in stored))
        if len(self._censored):
            # Each of them once for every node of the quadrature over their first censored value.
            self._repeated = repeated = self._censored.repeat(len(NODES))
            by_node = {name: array[repeated] for name, array in stored.items()}
            by_node["node"] = np.tile(NODES, len(self._censored))
            self._by_node = People(likelihood, values[repeated], by_node)

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, chosen: Any) -> People:
        stored = {name: array[chosen] for name, array in self.stored.items()}
        return type(self)(self.likelihood, self.values[chosen], stored)

    def under(self, likelihood: LatentLikelihood, values: np.ndarray | None = None) -> People:
        """The same people under another form of the model, or with other values."""
        return People(likelihood, self.values if values is None else values, self.stored)

    def outcome(self, parameters: Mapping[str, Any], draws: Mapping[str, Any]) -> tuple[Any, Any]:
        """The linear predictor and the family's parameters, at the `draws` from `given`."""
        predictor, _ = self.likelihood.predictor(draws, self.data, parameters, np)
        return predictor, self.likelihood.family_parameters(self.data, parameters, np)

    def without_outcome(self) -> People:
        values = self.values.copy()
        values[:, self.likelihood.outcome_columns] = np.nan
        return self.under(self.likelihood, values)

    def logp(self, parameters: Mapping[str, Any]) -> np.ndarray:
        if len(self._censored):
            return self.given(parameters).logp
        logp, _, integrand = self._reduce(parameters)
        if integrand is None:
            return logp
        if isinstance(integrand, JointIntegrand):
            return logp + self._integrate_jointly(integrand, parameters)[0]
        return logp + self._integrate(integrand, parameters, None)[0]

    def given(self, parameters: Mapping[str, Any], uniforms: Any = None) -> Conditional:
        """With `uniforms`, of which there are `uniform_count` rows, also draw by inversion."""
        result = self._given(parameters, uniforms)
        if not len(self._censored):
            return result
        shape = (*result.logp.shape[:-1], len(self._censored), len(NODES))
        if uniforms is not None:
            uniforms = np.broadcast_to(uniforms, (len(uniforms), *result.logp.shape))[
                ..., self._repeated
            ]
        nodes = self._by_node.given(self.likelihood.for_rows(parameters, self._repeated), uniforms)
        heights = nodes.logp.reshape(shape) + LOG_NODE_WEIGHTS
        shares = special.softmax(heights, axis=-1)

        def merged(everyone: np.ndarray, censored: np.ndarray) -> np.ndarray:
            everyone = everyone.copy()
            everyone[..., self._censored] = censored
            return everyone

        for name, by_node in nodes.means.items():
            mean = np.vecdot(shares, by_node.reshape(shape))
            squares = (
                nodes.variances[name].reshape(shape)
                + (by_node.reshape(shape) - mean[..., None]) ** 2
            )
            result.means[name] = merged(result.means[name], mean)
            result.variances[name] = merged(result.variances[name], np.vecdot(shares, squares))
            if uniforms is not None:
                chosen = (
                    shares.cumsum(axis=-1)[..., :-1] < uniforms[-2].reshape(shape)[..., 1:]
                ).sum(axis=-1)
                drawn = np.take_along_axis(nodes.draws[name].reshape(shape), chosen[..., None], -1)
                result.draws[name] = merged(result.draws[name], drawn[..., 0])
        return result._replace(logp=merged(result.logp, special.logsumexp(heights, axis=-1)))

    @property
    def uniform_count(self) -> int:
        """One for each latent, one to pick a censored value's node, and one for the integral."""
        return len(self.likelihood.latents) + self.likelihood.censors + 1

    def _given(self, parameters: Mapping[str, Any], uniforms: Any) -> Conditional:
        likelihood = self.likelihood
        logp, normal, integrand = self._reduce(parameters)
        shape, skews = (*likelihood.batch(parameters), len(self)), {}
        if isinstance(integrand, JointIntegrand):
            log_integral, on_means, on_covariances, skew = self._integrate_jointly(
                integrand, parameters
            )
            logp, normal = (
                logp + log_integral,
                normal.tilted(integrand.sites, on_means, on_covariances),
            )
            skews, integrand = {x.name: skew[at] for at, x in enumerate(integrand.latents)}, None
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
                gain = covariance / integrand.numbers[1]
                means[name] = means[name] + gain * shift
                variances[name] = variances[name] + gain * (gain * variance - covariance)
            if uniforms is not None:
                normal = normal.given_sum(integrand.loadings, centre + drawn - integrand.numbers[0])
        draws = dict(sampled)
        for at, name in enumerate(() if uniforms is None else list(normal.means)):
            spread = np.sqrt(np.maximum(normal.variance(name), 0))
            draws[name] = normal.means[name] + spread * special.ndtri(uniforms[at])
            normal = normal.given(name, draws[name])
        variances = {name: np.maximum(value, 0) for name, value in variances.items()}
        for name in skews.keys() & draws.keys():
            draws[name] = _skewed(draws[name], means[name], np.sqrt(variances[name]), skews[name])
        whole = (
            {k: np.broadcast_to(v, shape) for k, v in x.items()} for x in (means, variances, draws)
        )
        return Conditional(np.broadcast_to(logp, shape), *whole)

    def uniforms(self, rng: np.random.Generator, draws: int) -> np.ndarray:
        """Random `uniforms` for a batch."""
        shape = draws, self.uniform_count, len(self)
        return rng.uniform(1e-16, 1, shape).swapaxes(0, 1)

    def _reduce(self, parameters: Mapping[str, Any]) -> Reduced:
        return self.likelihood.reduce(self.values, self.data, parameters, np, self._complete)

    def _integrate(
        self, integrand: Integrand, parameters: Mapping[str, Any], probabilities: np.ndarray | None
    ) -> np.ndarray:
        """The log integral; the posterior's shift from the prior mean, variance and quantiles."""
        batch, latent = self.likelihood.batch(parameters), integrand.latent
        given = np.empty((len(integrand.numbers) + 1, *batch, len(self)))
        wanted = 0.5 if probabilities is None else probabilities
        for row, value in zip(given, [*integrand.numbers, wanted], strict=True):
            row[:] = value
        results, inputs = np.empty((4, *batch, len(self))), None
        names = [] if latent is None else latent.variables.values()
        for draw in np.ndindex(batch):
            own = {name: parameters[name][(..., *draw, 0) if batch else ...] for name in names}
            *numbers, wanted = given[(slice(None), *draw)]
            if integrand.has_kernel:
                if names or inputs is None:
                    inputs = integrand.kernel_inputs(self.values, own, np)
                wanted = wanted[:0] if probabilities is None else wanted
                result = self._integrate_by_kernel(integrand, inputs, numbers, wanted)
            else:
                with locked_cache_writes():  # which also keeps threads out of the compiled function
                    result = self._integrate_plainly(integrand, numbers, own, wanted)
            results[(slice(len(result)), *draw)] = result
        _refuse_failure(results[0])
        return results

    def _integrate_jointly(
        self, integrand: JointIntegrand, parameters: Mapping[str, Any]
    ) -> list[np.ndarray]:
        """The log integral, its gradients on the sites' means and covariances, and their skews."""
        batch, size, results = self.likelihood.batch(parameters), len(integrand.sites), []
        numbers = [
            np.stack([np.broadcast_to(x, (*batch, len(self))) for x in own], axis=-2, dtype=float)
            for own in integrand.numbers()
        ]
        names = [name for latent in integrand.latents for name in latent.variables.values()]
        for draw in np.ndindex(batch):
            own = {name: parameters[name][(..., *draw, 0) if batch else ...] for name in names}
            if self._responses is None:
                self._responses = integrand.responses(self.values, own, np)
            given = (
                *(x[draw].ravel() for x in numbers),
                *integrand.curves(own, np),
                *self._responses,
            )
            found = integrate_jointly(self._ones, *given, np.array([integrand.kernel_family, 0, 0]))
            results.append((*found[1:4], found[-1]))
        shapes = [(), (size,), (size, size), (size,)]
        parts = [
            np.moveaxis(np.reshape(x, (-1, *shape, len(self))), 0, -2).reshape(*shape, *batch, -1)
            for x, shape in zip(zip(*results, strict=True), shapes, strict=True)
        ]
        _refuse_failure(parts[0])
        return parts

    def _integrate_by_kernel(
        self,
        integrand: Integrand,
        inputs: tuple,
        moments: list[np.ndarray],
        probabilities: np.ndarray,
    ) -> tuple[np.ndarray, ...]:
        test, responses, outcomes = inputs
        family, latent = integrand.kernel_family, integrand.latent
        is_fixed = latent is not None and not latent.variables
        moments = moments + [np.empty(0)] * (KERNEL_NUMBERS - len(moments))
        is_stored = is_fixed and family not in COUNTS and not len(probabilities)
        with self._lock:
            if self._packed is None:
                self._packed = pack(responses, test[3])
            if is_stored and self._table is None:
                self._table = tabulate(responses, test, self._packed, integrand.is_tilted)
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
            outputs = integrand._replace(numbers=tuple(vectors)).quadrature(value, tensors)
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


def _refuse_failure(log_integrals: np.ndarray) -> None:
    if np.isnan(log_integrals).any():
        raise ValueError(
            "The latent cannot be integrated to 1e-6 at some posterior draws. Check that the "
            "fit converged; for a measure of your own, raise its `nodes`."
        )


def _skewed(normal: np.ndarray, mean: Any, sd: Any, skewness: Any) -> np.ndarray:
    """Normal draws bent to a skewness by the Cornish-Fisher term, with their mean and SD kept."""
    z, bend = (normal - mean) / sd, np.clip(skewness, -1.5, 1.5) / 6
    return mean + sd * (z + bend * (z**2 - 1)) / np.sqrt(1 + 2 * bend**2)


def log_likelihood_of(fit: Fit, people: People, of: str) -> xr.DataArray:
    """Of each person's values, or with `of="outcome"` of their outcome given the rest."""
    has_data = ~np.isnan(people.values)
    columns = people.likelihood.outcome_columns if of == "outcome" else slice(None)
    rows = np.flatnonzero(has_data[:, columns].any(axis=1))
    people = people.rows(rows)
    given = people.without_outcome() if of == "outcome" and people.likelihood.latents else None

    def score(at: np.ndarray) -> np.ndarray:
        parameters = fit.parameters(at)
        return people.logp(parameters) - (0 if given is None else given.logp(parameters))

    return fit.by_person(score, rows)
