"""The likelihoods of `gamma_poisson` and `beta_binomial`.

The observed value is units by slots. `data` is stored by row of the frame, and `data["cells"]`
gives each slot's row. A model with sampled latents has them among its parameters.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import special

from kelley.data.distinct_rows import first_of
from kelley.graph.kernel_ops import log_likelihood
from kelley.graph.observed import Arrays, Likelihood, Tensors
from kelley.graph.precomputed import precompute
from kelley.graph.quadrature import integrate
from kelley.graph.rows import Rows, masked
from kelley.graph.special import log_rising, stirling_error
from kelley.kernels import counts as kernels
from kelley.rates.panels import covariates
from kelley.rates.sufficient_statistics import stable_units, tally
from kelley.regression.groups import group_part

_LARGEST_MEAN = 1e18


def predictor(data: Any, parameters: Any) -> Any:
    """The formula's right side, in NumPy or PyTensor."""
    return data["design"] @ parameters["coef"] + group_part(data, parameters)


def log_rate(data: Any, parameters: Any, xp: Any = pt) -> Any:
    """The log of each row's rate for a unit whose multiplier is 1. `xp` is NumPy or PyTensor."""
    result = predictor(data, parameters)
    if "period_effect" in parameters:
        result = result + parameters["period_effect"][data["period_code"]]
    if "rate_ratio" in parameters:
        result = result + data["treated"] * xp.log(parameters["rate_ratio"])
    return result


def draw_counts(rng: np.random.Generator, expected: np.ndarray, parameters: Arrays) -> np.ndarray:
    """Counts given their units' lasting rates."""
    if "drift_shape" in parameters:
        drift = parameters["drift_shape"]
        expected = expected * rng.gamma(drift, 1 / drift, expected.shape)
    return rng.poisson(np.minimum(expected, _LARGEST_MEAN))


def filled(value: TensorVariable, size: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    """Counts and sizes, with zeros in the blank cells."""
    counts, seen = masked(value, pt)
    return counts, seen * size


@dataclass(frozen=True)
class GammaPoisson(Likelihood):
    def logp(self, value: TensorVariable, data: Tensors, parameters: Tensors) -> TensorVariable:
        counts, exposure = filled(value, data["size"][data["cells"]])
        expected = exposure * pt.exp(log_rate(data, parameters))[data["cells"]]
        shape, drift = parameters["shape"], parameters.get("drift_shape")
        events, result = counts.sum(axis=1), _cell_terms(counts, expected, drift)

        def given(log_u: TensorVariable) -> TensorVariable:
            means = expected[:, :, None] * pt.exp(log_u)[:, None, :]
            if drift is not None:
                means = (drift + counts[:, :, None]) * pt.log1p(means / drift)
            return events[:, None] * log_u - means.sum(axis=1)

        if "relative_rate" in parameters:
            return result + given(pt.log(parameters["relative_rate"])[:, None])[:, 0]
        if drift is None:
            spread = (shape + events) * pt.log1p(expected.sum(axis=1) / shape)
            return result + log_rising(shape, events, pt) - spread
        centre = pt.log((shape + events) / (shape + expected.sum(axis=1)))
        integral = integrate(
            lambda log_u: given(log_u) + shape * (log_u - pt.expm1(log_u)),
            pt.minimum(centre, 0) - 15 - 30 / (shape + events),
            pt.maximum(centre, 0) + 15,
            nodes=513,
        ).log_integral
        return result + integral + 0.5 * pt.log(shape / (2 * np.pi)) - stirling_error(shape, pt)

    def fast_logp(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        if "relative_rate" in parameters:
            return super().fast_logp(rows, parameters)
        data, drift = rows.data, parameters.get("drift_shape")
        constant, events, *reduced = precompute(
            _reduce_stable if drift is None else _reduce_drifting,
            *(rows.weights, rows.value, data["cells"], data["size"]),
            *covariates(data).values(),
        )
        patterns = {name: reduced.pop(0) for name in covariates(data)}
        tallies, base_of, tallied, weights, *units = reduced
        log_rates = log_rate(patterns, parameters)
        shapes = pt.stack([parameters["shape"], *([] if drift is None else [drift])])
        kernel = kernels.stable_total if drift is None else kernels.drifting
        total = (
            constant
            + (events * log_rates).sum()
            + log_likelihood(kernels.log_rising, tallies, [shapes[-1:]], [base_of, tallied])[1]
            + log_likelihood(kernel, weights, [log_rates, shapes], units)[1]
        )
        if drift is None:
            return self.logp(rows.value, data, parameters), total
        cells, by_row = data["cells"], log_rate(data, parameters)
        counts, exposure = filled(rows.value, data["size"][cells])
        arrays = [counts, exposure, pt.maximum(cells, 0).ravel()]
        integrals, _ = log_likelihood(kernel, rows.weights, [by_row, shapes], arrays)
        return _cell_terms(counts, exposure * pt.exp(by_row)[cells], drift) + integrals, total

    def draw(self, rng: np.random.Generator, data: Arrays, parameters: Arrays) -> np.ndarray:
        expected = (data["size"] * np.exp(log_rate(data, parameters, np)))[data["cells"]]
        shape, multiplier = parameters["shape"], parameters.get("relative_rate")
        if multiplier is None:
            multiplier = rng.gamma(shape, 1 / shape, len(expected))
        return draw_counts(rng, expected * multiplier[:, None], parameters)

    def conditions(self, parameters: Tensors) -> list[TensorVariable]:
        names = ("shape", "drift_shape", "rate_ratio")
        return [parameters[name] > 0 for name in names if name in parameters]


@dataclass(frozen=True)
class BetaBinomial(Likelihood):
    def logp(self, value: TensorVariable, data: Tensors, parameters: Tensors) -> TensorVariable:
        counts, trials = filled(value, data["size"][data["cells"]])
        ways = pt.gammaln(trials + 1) - pt.gammaln(counts + 1) - pt.gammaln(trials - counts + 1)
        successes, failures = counts.sum(axis=1), (trials - counts).sum(axis=1)
        result = ways.sum(axis=1)
        if (chance := parameters.get("probability")) is not None:
            return result + successes * pt.log(chance) + failures * pt.log1p(-chance)
        logit = predictor(data, parameters)[data["cells"][:, 0]]
        concentration = parameters["concentration"]
        for count, sign in ((successes, 1), (failures, -1)):
            result += log_rising(concentration * pt.sigmoid(sign * logit), count, pt)
            result -= count * pt.softplus(-sign * logit)
        return result - log_rising(concentration, successes + failures, pt)

    def fast_logp(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        if "probability" in parameters:
            return super().fast_logp(rows, parameters)
        data = covariates(rows.data)
        constant, events, *reduced = precompute(
            _reduce_binomial,
            rows.weights,
            rows.value,
            rows.data["cells"],
            rows.data["size"],
            *data.values(),
        )
        logit = predictor({name: reduced.pop(0) for name in data}, parameters)
        tallies, *tallied = reduced
        log_shares = -pt.softplus(pt.concatenate([-logit, logit]))
        bases = parameters["concentration"] * pt.concatenate([pt.exp(log_shares), pt.ones(1)])
        _, rising = log_likelihood(kernels.log_rising, tallies, [bases], tallied)
        total = constant + (events * log_shares).sum() + rising
        return self.logp(rows.value, rows.data, parameters), total

    def draw(self, rng: np.random.Generator, data: Arrays, parameters: Arrays) -> np.ndarray:
        chance = parameters.get("probability")
        if chance is None:
            logit = predictor(data, parameters)[data["cells"][:, 0]]
            chance = rng.beta(*parameters["concentration"] * special.expit([logit, -logit]))
        return rng.binomial(data["size"][data["cells"]].astype(np.int64), chance[:, None])

    def conditions(self, parameters: Tensors) -> list[TensorVariable]:
        return [parameters["concentration"] > 0]


def _cell_terms(counts: TensorVariable, expected: TensorVariable, drift: Any) -> TensorVariable:
    """The part of each unit's log-likelihood that is free of its multiplier."""
    terms = counts * pt.log(pt.where(counts > 0, expected, 1.0)) - pt.gammaln(counts + 1)
    return (terms if drift is None else terms + log_rising(drift, counts, pt)).sum(axis=1)


def _reduce(
    weights: np.ndarray, value: np.ndarray, cells: np.ndarray, size: np.ndarray, *covariates: Any
) -> tuple[list, np.ndarray, np.ndarray, np.ndarray]:
    """The constant, events and covariates by pattern; then counts, exposure and pattern by cell."""
    first, codes = first_of(*covariates)
    seen = ~np.isnan(value)
    counts, exposure, pattern = (np.where(seen, x, 0) for x in (value, size[cells], codes[cells]))
    constant = weights @ poisson_constant(counts, exposure)
    events = np.bincount(pattern.ravel(), (weights[:, None] * counts).ravel(), len(first))
    return [constant, events, *(x[first] for x in covariates)], counts, exposure, pattern


def _reduce_stable(weights: np.ndarray, *arrays: np.ndarray) -> list:
    linear, counts, exposure, pattern = _reduce(weights, *arrays)
    events = counts.sum(axis=1)
    tallies = tally(weights, np.zeros(len(events), np.int64), events)
    return [*linear, *tallies, *stable_units(weights, events, exposure, pattern)]


def _reduce_drifting(weights: np.ndarray, *arrays: np.ndarray) -> list:
    linear, counts, exposure, pattern = _reduce(weights, *arrays)
    tallies = tally(
        weights.repeat(counts.shape[1]), np.zeros(counts.size, np.int64), counts.ravel()
    )
    first, codes = first_of(counts, exposure, pattern)
    units = [np.bincount(codes, weights), counts[first], exposure[first], pattern[first].ravel()]
    return [*linear, *tallies, *units]


def _reduce_binomial(
    weights: np.ndarray, value: np.ndarray, cells: np.ndarray, size: np.ndarray, *covariates: Any
) -> list:
    """Successes, failures and trials as one list of rising factorials, the last subtracted."""
    counts, trials = (np.where(np.isnan(value), 0, x) for x in (value, size[cells]))
    constant = weights @ log_ways(counts, trials).sum(axis=1)
    first, codes = first_of(*(x[cells[:, 0]] for x in covariates))
    by_pattern, patterns = [x[cells[first, 0]] for x in covariates], len(first)
    base_of = np.concatenate([codes, patterns + codes, np.full(len(codes), 2 * patterns)])
    totals = np.concatenate([counts, trials - counts, trials]).sum(axis=1)
    signed = np.concatenate([weights, weights, -weights])
    events = np.bincount(base_of, signed * totals)[:-1]
    return [constant, events, *by_pattern, *tally(signed, base_of, totals)]


def poisson_constant(counts: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """The part of each unit's log-likelihood that is free of the parameters."""
    return (special.xlogy(counts, exposure) - special.gammaln(counts + 1)).sum(axis=1)


def log_ways(counts: np.ndarray, trials: np.ndarray) -> np.ndarray:
    return -np.log1p(trials) - special.betaln(counts + 1, trials - counts + 1)
