"""Units' true rates and probabilities given one draw of the parameters, exactly and in NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
from scipy import sparse, special

from kelley.data.distinct_rows import first_of
from kelley.kernels import counts as kernels
from kelley.rates.likelihood import (
    draw_counts,
    log_rate,
    log_ways,
    poisson_constant,
    predictor,
)
from kelley.rates.panels import STORED, Panel

Parameters = Mapping[str, np.ndarray]
Sampler = Callable[[np.random.Generator], np.ndarray]


class Population(ABC):
    """The units of a panel. A unit's latent times its `scale` is its true value."""

    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        self.counts = panel.padded(np.nan_to_num(panel.counts))
        self.size = panel.padded(panel.size * panel.seen)
        self.events, self.total_size = self.counts.sum(axis=1), self.size.sum(axis=1)
        first, self._pattern_of_row = first_of(*panel.covariates.values())
        self.patterns = {name: values[first] for name, values in panel.covariates.items()}
        self.pattern = panel.padded(self._pattern_of_row, 0)

    def subset(self, units: np.ndarray) -> Population:
        cells = self.panel.cells[units]
        rows, codes = cells[cells >= 0], np.nonzero(cells >= 0)[0]
        arrays = {name: getattr(self.panel, name)[rows] for name in ("counts", *STORED)}
        groups = {name: values[rows] for name, values in self.panel.groups.items()}
        return type(self)(Panel(**arrays | {"unit_code": codes}, groups=groups))

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """One of each kind of unit, and every unit's kind."""
        return first_of(
            self.counts, self.size, self.pattern, self.panel.padded(self.panel.size, -1)
        )

    def scale(self, parameters: Parameters) -> np.ndarray | float:
        return 1.0

    @abstractmethod
    def moments(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The true values' means and variances, and the weights on the units' own data."""

    @abstractmethod
    def sampler(self, parameters: Parameters) -> Sampler:
        """Draws each unit's latent. The work that needs no random numbers is done already."""

    @abstractmethod
    def logp(self, parameters: Parameters) -> np.ndarray:
        """Each unit's log-likelihood, with its latent integrated out."""

    def expected_rows(self, latents: np.ndarray, parameters: Parameters) -> np.ndarray:
        """Each row's expected count, given the units' latents."""
        return self.panel.size * latents[self.panel.unit_code]

    @abstractmethod
    def draw_rows(
        self, latents: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        """A new count for each row, given the units' latents."""

    @staticmethod
    @abstractmethod
    def quantile(mean: np.ndarray, variance: np.ndarray, probability: float) -> np.ndarray:
        """Of the conjugate distribution with these moments."""


class Rates(Population):
    def scale(self, parameters: Parameters) -> np.ndarray:
        """The untreated rate in a typical period, at the covariates of the baseline rows."""
        rates = np.exp(predictor(self.patterns, parameters))
        return (self._shares * rates.take(self._by_slot[1])).sum(axis=0)

    def moments(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shape, expected = parameters["shape"], self._expected(parameters)
        if "drift_shape" in parameters:
            _, mean, variance, *_ = self._integrate(parameters)
            # Drift adds noise that no exposure removes, so a row counts for less.
            expected /= 1 + expected * (1 + 1 / shape) / parameters["drift_shape"]
            evidence = expected.sum(axis=0)
        else:
            evidence = expected.sum(axis=0)
            mean = (shape + self.events) / (shape + evidence)
            variance = mean / (shape + evidence)
        scale = self.scale(parameters)
        return scale * mean, scale**2 * variance, evidence / (shape + evidence)

    def sampler(self, parameters: Parameters) -> Sampler:
        if "drift_shape" in parameters:
            return self._drifting_sampler(parameters)
        shape, expected = parameters["shape"], self._expected(parameters).sum(axis=0)
        return lambda rng: rng.standard_gamma(shape + self.events) / (shape + expected)

    def logp(self, parameters: Parameters) -> np.ndarray:
        shape, expected = parameters["shape"], self._expected(parameters)
        result = self._constant + self._events_by_pattern @ log_rate(self.patterns, parameters, np)
        if "drift_shape" in parameters:
            rising = self._count_tallies.rising(parameters["drift_shape"]).sum(axis=1)
            return result + rising + self._integrate(parameters)[0]
        spread = (shape + self.events) * np.log1p(expected.sum(axis=0) / shape)
        return result + self._event_tallies.rising(shape) - spread

    def expected_rows(self, latents: np.ndarray, parameters: Parameters) -> np.ndarray:
        rates = np.exp(log_rate(self.patterns, parameters, np))[self._pattern_of_row]
        return self.panel.size * rates * latents[self.panel.unit_code]

    def draw_rows(
        self, latents: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return draw_counts(rng, self.expected_rows(latents, parameters), parameters)

    @staticmethod
    def quantile(mean: np.ndarray, variance: np.ndarray, probability: float) -> np.ndarray:
        return special.gammaincinv(mean**2 / variance, probability) * variance / mean

    @cached_property
    def _shares(self) -> np.ndarray:
        weights = self.size * self.panel.padded(self.panel.before)
        for fallback in (self.size, self.panel.cells >= 0):
            weights = np.where(weights.any(axis=1, keepdims=True), weights, fallback)
        return np.ascontiguousarray(weights.T / weights.sum(axis=1))

    @cached_property
    def _by_slot(self) -> list[np.ndarray]:
        return [np.ascontiguousarray(x.T) for x in (self.size, self.pattern, self.counts)]

    @cached_property
    def _constant(self) -> np.ndarray:
        return poisson_constant(self.counts, self.size)

    @cached_property
    def _events_by_pattern(self) -> sparse.csr_array:
        unit = np.arange(len(self.counts)).repeat(self.counts.shape[1])
        shape = len(self.counts), len(self.patterns["design"])
        return sparse.csr_array((self.counts.ravel(), (unit, self.pattern.ravel())), shape)

    @cached_property
    def _count_tallies(self) -> Tallies:
        return Tallies(self.counts)

    @cached_property
    def _event_tallies(self) -> Tallies:
        return Tallies(self.events)

    def _expected(self, parameters: Parameters) -> np.ndarray:
        """By slot and unit, the order in which NumPy sums a few slots quickly."""
        size, pattern, _ = self._by_slot
        return size * np.exp(log_rate(self.patterns, parameters, np)).take(pattern)

    def _integrate(self, parameters: Parameters) -> list[np.ndarray]:
        """The integral; the multiplier's mean and variance; its log's mode and curvature."""
        _, integral, _, _, *rest = kernels.drifting(
            np.ones(len(self.counts)),
            log_rate(self.patterns, parameters, np),
            np.array([parameters["shape"], parameters["drift_shape"]], float),
            self.counts,
            self.size,
            self.pattern.ravel(),
        )
        if np.isnan(integral).any():
            raise ValueError(
                "A unit's rate cannot be integrated to 1e-6 at some posterior draws. Check that "
                "the fit converged, and that `shape` is above 0.002."
            )
        return [integral, *rest]

    def _drifting_sampler(self, parameters: Parameters) -> Sampler:
        """Rejection under two tangents, which lie above a log-concave density."""
        shape, drift = parameters["shape"], parameters["drift_shape"]
        scaled, powers = self._expected(parameters) / drift, drift + self._by_slot[2]
        *_, mode, curvature = self._integrate(parameters)

        def height(log_u: np.ndarray, at: np.ndarray | slice) -> np.ndarray:
            cells = powers[:, at] * np.log1p(scaled[:, at] * np.exp(log_u))
            return self.events[at] * log_u + shape * (log_u - np.expm1(log_u)) - cells.sum(axis=0)

        reach = np.clip(curvature**-0.5, None, 3.0)
        points, slopes, heights = np.array([mode - reach, mode + reach]), [], []
        for point in points:
            means = scaled * np.exp(point)
            pull = (powers * means / (1 + means)).sum(axis=0)
            slopes.append(self.events - shape * np.expm1(point) - pull)
            heights.append(height(point, slice(None)))
        rise, fall = slopes
        past_left = (heights[1] - heights[0] - 2 * reach * fall) / (rise - fall)
        apex, top = points[0] + past_left, heights[0] + rise * past_left

        def draw(rng: np.random.Generator) -> np.ndarray:
            result, waiting = np.empty(len(mode)), np.arange(len(mode))
            while len(waiting):
                up, down = rise[waiting], fall[waiting]
                drop, allowance = rng.standard_exponential((2, len(waiting)))
                slope = np.where(rng.random(len(waiting)) * (up - down) < -down, up, down)
                proposal = result[waiting] = np.minimum(apex[waiting] - drop / slope, 300.0)
                waiting = waiting[height(proposal, waiting) < top[waiting] - drop - allowance]
            return np.exp(result)

        return draw


class Proportions(Population):
    def moments(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        alpha, beta = self._posterior(parameters)
        total = alpha + beta
        return alpha / total, alpha * beta / total**2 / (total + 1), self.total_size / total

    def sampler(self, parameters: Parameters) -> Sampler:
        alpha, beta = self._posterior(parameters)
        return lambda rng: np.asarray(rng.beta(alpha, beta))

    def logp(self, parameters: Parameters) -> np.ndarray:
        concentration, shares = parameters["concentration"], self._shares(parameters)
        by_outcome, by_total = self._tallies
        terms = by_outcome.rising(concentration * shares)
        terms += self._outcomes * np.log(shares).take(self.pattern[:, 0], axis=1)
        return self._log_ways + terms.sum(axis=0) - by_total.rising(concentration)

    def draw_rows(
        self, latents: np.ndarray, parameters: Parameters, rng: np.random.Generator
    ) -> np.ndarray:
        return rng.binomial(self.panel.size.astype(np.int64), latents[self.panel.unit_code])

    @staticmethod
    def quantile(mean: np.ndarray, variance: np.ndarray, probability: float) -> np.ndarray:
        total = mean * (1 - mean) / variance - 1
        return special.betaincinv(mean * total, (1 - mean) * total, probability)

    @cached_property
    def _outcomes(self) -> np.ndarray:
        return np.array([self.events, self.total_size - self.events])

    @cached_property
    def _tallies(self) -> tuple[Tallies, Tallies]:
        base_of = self.pattern[:, 0] + [[0], [len(self.patterns["design"])]]
        return Tallies(self._outcomes, base_of), Tallies(self.total_size)

    @cached_property
    def _log_ways(self) -> np.ndarray:
        return log_ways(self.counts, self.size).sum(axis=1)

    def _shares(self, parameters: Parameters) -> np.ndarray:
        """Of successes and failures, by pattern."""
        logit = predictor(self.patterns, parameters)
        return special.expit([logit, -logit])

    def _posterior(self, parameters: Parameters) -> np.ndarray:
        prior = parameters["concentration"] * self._shares(parameters)
        return prior.take(self.pattern[:, 0], axis=1) + self._outcomes


class Tallies:
    """The kernel `log_rising` of some counts, once for each distinct count and base."""

    def __init__(self, counts: np.ndarray, base_of: np.ndarray | int = 0) -> None:
        base_of = np.broadcast_to(base_of, counts.shape).ravel()
        first, codes = first_of(base_of, counts.ravel())
        self._distinct = base_of[first], counts.ravel()[first]
        self._codes, self._ones = codes.reshape(counts.shape), np.ones(len(first))

    def rising(self, bases: np.ndarray) -> np.ndarray:
        values = kernels.log_rising(self._ones, np.ravel(bases).astype(float), *self._distinct)[1]
        return values[self._codes]
