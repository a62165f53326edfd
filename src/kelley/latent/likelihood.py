"""The joint likelihood of measures and an outcome, behind `mese` and `true_score`.

It is written once, for NumPy or PyTensor (`xp`). Sampled latents are conditioned on, scores and a
Gaussian outcome update the other latents in closed form, and what is left is at most one integral.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.data.formulas import evaluate_latent
from kelley.graph import quadrature
from kelley.graph.kernel_ops import log_likelihood
from kelley.graph.observed import Arrays, Likelihood, Tensors
from kelley.graph.precomputed import Values, is_data, shared
from kelley.graph.rows import Rows, distinct, masked, summarised
from kelley.kernels.adaptive import integrate
from kelley.kernels.curves import Test
from kelley.kernels.outcomes import COUNTS, NO_OUTCOME
from kelley.kernels.packing import pack
from kelley.kernels.tabulated import integrate_tabulated, tabulate
from kelley.latent.measures.measure import Measure
from kelley.latent.normal import Normal, linear
from kelley.regression.family import Family, KernelForm

_NO_ITEMS = (np.empty(0), np.empty(0), np.empty(0), np.zeros(1, np.int64), np.empty(0, np.int64))
_PRIOR_REACH, _OUTCOME_NODES = 14, 193


@dataclass(frozen=True)
class Latent:
    name: str
    measure: Measure
    first_column: int
    variables: Mapping[str, str] = field(default_factory=dict)
    """The model variable behind each of the measure's parameters."""

    @property
    def columns(self) -> slice:
        return slice(self.first_column, self.first_column + len(self.measure.columns))

    def own(
        self, parameters: Mapping[str, Any], data: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """The measure's parameters under its own keys, with any `row_data`."""
        own = {key: parameters[variable] for key, variable in self.variables.items()}
        return own | ({"se": data[f"{self.name}_se"]} if data and f"{self.name}_se" in data else {})


class Integrand(NamedTuple):
    """A normal variable, seen through a measure, an outcome that is not normal, or both."""

    latent: Latent | None
    """None where the variable is the outcome's standardised linear predictor."""
    loadings: Mapping[str, Any]
    """How the variable is made from the latents."""
    mean: Any
    variance: Any
    offset: Any
    slope: Any


class Reduced(NamedTuple):
    logp: Any
    """Of everything outside the integral."""
    latents: Normal
    """The latents that are not sampled, given everything outside the integral."""
    integrand: Integrand | None


@dataclass(frozen=True, eq=False)
class LatentLikelihood(Likelihood):
    """Columns are each measure's in turn, then the outcome unless `family` is None."""

    latents: Sequence[Latent]
    sampled: Collection[str]
    family: Family | None
    factors: Sequence[tuple[str, ...]]
    """For each term of the outcome's design, its factors that mention a latent."""
    plain: Collection[int]
    """The terms that have no other factor."""

    def logp(self, value: TensorVariable, data: Tensors, parameters: Tensors) -> TensorVariable:
        reduced = self.reduce(value, data, parameters, pt)
        if reduced.integrand is None:
            return reduced.logp
        return reduced.logp + self.quadrature(value, reduced.integrand, parameters).log_integral

    def fast_logp(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        if self.sampled:
            return self._by_kernel(rows, parameters)
        inexact = [x for x in self.latents if not x.measure.is_normal]
        if not inexact and not self.integrates_outcome:
            exact = rows.data.keys() - {"conditioning", "covariates"}
            _, total = super().fast_logp(summarised(rows, exact=exact), parameters)
            return self.logp(rows.value, rows.data, parameters), total
        [value] = Values().of([rows.value])
        order = inexact[0].measure.rough_latent(value[:, inexact[0].columns]) if inexact else None
        rows, position = distinct(rows, order)
        pointwise, total = self._by_kernel(rows, parameters)
        return pointwise[position], total

    def conditions(self, parameters: Tensors) -> list[TensorVariable]:
        conditions = self.family.conditions(parameters) if self.family else []
        if self.latents:
            conditions.append(parameters["latent_sd"] >= 0)
        if "latent_corr" in parameters:
            conditions.append(abs(parameters["latent_corr"]) < 1)
        for latent in self.latents:
            conditions += latent.measure.conditions(latent.own(parameters))
        return conditions

    def reparametrised(self, values: Tensors, point: Arrays) -> Tensors:
        return {
            name: value
            for latent in self.latents
            for name, value in latent.measure.reparametrised(
                latent.variables, values, point
            ).items()
        }

    def draw(self, rng: np.random.Generator, data: Arrays, parameters: Arrays) -> np.ndarray:
        normal, values = self.prior(data, parameters), {}
        people = len(next(iter(data.values())))
        for name in sorted((x.name for x in self.latents), key=lambda x: x not in self.sampled):
            spread = np.sqrt(np.maximum(normal.variance(name), 0))
            is_sampled = name in self.sampled
            values[name] = (
                parameters[name] if is_sampled else rng.normal(normal.means[name], spread, people)
            )
            normal = normal.given(name, values[name])
        columns = [
            x.measure.draw(rng, values[x.name][:, None], x.own(parameters, data))
            for x in self.latents
        ]
        if self.family is not None:
            columns.append(
                self.family.draw(rng, self.predictor(values, data, parameters, np)[0], parameters)
            )
        return np.column_stack(columns)

    @property
    def integrates_outcome(self) -> bool:
        return self.family is not None and not self.family.is_normal

    @property
    def kernel_family(self) -> int:
        return NO_OUTCOME if self.family is None else self.family.kernel

    def integrated(self, known: Collection[str] = ()) -> LatentLikelihood:
        """The same model with as few latents sampled as a single integral allows.

        The `known` ones count as sampled.
        """
        rest = [latent for latent in self.latents if latent.name not in known]
        others = [x.name for x in rest if not x.measure.is_normal]
        if any(len(f) > 1 or not self._names.issuperset(f) for f in self.factors):
            return replace(self, sampled=[latent.name for latent in self.latents])
        needs_two = len(others) > 1 or (self.integrates_outcome and len(others) < len(rest))
        return replace(self, sampled=[*known, *(others if needs_two else [])])

    def data(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The likelihood's `data`, from the stored `design`, `conditioning` and SEs."""
        data = {name: value for name, value in stored.items() if name != "design"}
        if self.family is None:
            return data | {"conditioning": stored["design"]}
        design = stored["design"]
        index = np.asarray if isinstance(design, np.ndarray) else shared
        return data | {name: design[:, index(at)] for _, name, at in self._blocks() if name}

    def prior(self, data: Mapping[str, Any], parameters: Mapping[str, Any]) -> Normal:
        """The latents given the covariates."""
        names = [latent.name for latent in self.latents]
        means, covariances = {}, {}
        for at, name in enumerate(names):
            coef = (
                parameters["coef"] if self.family is None else parameters["conditioning_coef"][at]
            )
            means[name] = linear(data["conditioning"], coef)
            covariances[frozenset([name])] = parameters["latent_sd"][at] ** 2
        for at, (first, second) in enumerate(combinations(range(len(names)), 2)):
            sds = parameters["latent_sd"][first] * parameters["latent_sd"][second]
            covariances[frozenset([names[first], names[second]])] = (
                parameters["latent_corr"][at] * sds
            )
        return Normal(means, covariances)

    def predictor(
        self,
        values: Mapping[str, Any],
        data: Mapping[str, Any],
        parameters: Mapping[str, Any],
        xp: Any,
    ) -> tuple[Any, dict[str, Any]]:
        """The linear predictor given the latents in `values`, and its slope on each of the rest."""
        index, offset, slopes = shared if xp is pt else np.asarray, 0.0, {}
        for factors, name, at in self._blocks():
            coef = parameters["coef"]
            term = linear(data[name], coef[index(at)]) if name else coef[index(at[0])]
            if len(factors) == 1 and factors[0] in self._names - values.keys():
                slopes[factors[0]] = term
            else:
                offset = offset + term * factors_value(factors, values, xp)
        return offset, slopes

    def reduce(
        self,
        value: Any,
        data: Mapping[str, Any],
        parameters: Mapping[str, Any],
        xp: Any,
        complete: np.ndarray | None = None,
    ) -> Reduced:
        """Do everything that has a closed form. Columns known to be `complete` need no mask."""

        def column(at: int) -> tuple[Any, Any]:
            is_complete = complete is not None and complete[at]
            return (value[:, at], 1.0) if is_complete else masked(value[:, at], xp)

        sampled = {name: parameters[name] for name in self.sampled}
        normal, logp, integrated = self.prior(data, parameters), 0.0, None
        for name, latent_value in sampled.items():
            normal = normal.given(name, latent_value)
        for latent in self.latents:
            name, measure, own = latent.name, latent.measure, latent.own(parameters, data)
            if measure.is_normal:
                indicators = measure.indicators(own)
                for at, (intercept, loading, error_sd) in enumerate(
                    indicators, latent.first_column
                ):
                    score, seen = column(at)
                    score = score - intercept - loading * sampled.get(name, 0.0)
                    loadings = {} if name in sampled else {name: loading}
                    normal, term = normal.given_indicator(loadings, score, error_sd**2, seen, xp)
                    logp = logp + term
            elif name not in sampled:
                integrated = latent
            elif xp is pt:
                logp = logp + _measure_logp(latent, value, sampled[name][:, None], own)[:, 0]

        offset, slopes = self.predictor(sampled, data, parameters, xp) if self.family else (0.0, {})
        if self.family is not None and self.family.is_normal:
            outcome, seen = column(-1)
            error_variance = parameters["residual_sd"] ** 2
            normal, term = normal.given_indicator(
                slopes, outcome - offset, error_variance, seen, xp
            )
            logp, offset, slopes = logp + term, 0.0, {}
        if integrated is not None:
            name = integrated.name
            moments = normal.means[name], normal.variance(name)
            integrand = Integrand(integrated, {name: 1.0}, *moments, offset, slopes.get(name, 0.0))
            return Reduced(logp, normal, integrand)
        if slopes:
            mean, variance, _ = normal.project(slopes)
            # Exact scores leave no variance, and a square root has no gradient at zero.
            spread = xp.sqrt(variance + 1e-12)
            loadings = {name: slope / spread for name, slope in slopes.items()}
            return Reduced(logp, normal, Integrand(None, loadings, 0.0, 1.0, offset + mean, spread))
        if self.family is not None and self.integrates_outcome:
            outcome, seen = column(-1)
            logp = logp + seen * self.family.logp(outcome, offset, parameters, xp)
        return Reduced(logp, normal, None)

    def quadrature(
        self, value: TensorVariable, integrand: Integrand, parameters: Tensors
    ) -> quadrature.Quadrature:
        """The integral in plain PyTensor."""
        latent = integrand.latent
        mean, variance, offset, slope = (x[:, None] for x in _per_person(integrand[2:], value))

        def log_integrand(theta: TensorVariable) -> TensorVariable:
            height = -0.5 * ((theta - mean) ** 2 / variance + pt.log(2 * math.pi * variance))
            if latent is not None:
                height += _measure_logp(latent, value, theta, latent.own(parameters))
            if self.family is not None and self.integrates_outcome:
                outcome, seen = masked(value[:, -1, None], pt)
                height += pt.where(
                    seen, self.family.logp(outcome, offset + slope * theta, parameters, pt), 0.0
                )
            return height

        reach = _PRIOR_REACH * pt.sqrt(variance[:, 0])
        nodes = _OUTCOME_NODES if latent is None else latent.measure.nodes
        nodes = max(nodes, self.family.nodes if self.family else 0)
        return quadrature.integrate(log_integrand, mean[:, 0] - reach, mean[:, 0] + reach, nodes)

    def kernel_inputs(
        self, value: np.ndarray, latent: Latent | None, parameters: Mapping[str, Any], xp: Any
    ) -> tuple[Test, np.ndarray, np.ndarray] | None:
        """The test, responses and outcomes for the kernels, or None if they cannot serve."""
        outcomes = value[:, -1] if self.integrates_outcome else np.full(len(value), np.nan)
        if latent is None:
            return _NO_ITEMS, value[:, :0], outcomes
        if not latent.measure.has_curves:
            return None
        return latent.measure.curves(latent.own(parameters), xp), value[:, latent.columns], outcomes

    def kernel_moments(
        self, value: Any, integrand: Integrand, parameters: Mapping[str, Any], xp: Any
    ) -> tuple[list[Any], Any]:
        """The kernels' five numbers for each person, and the log of the factor that they omit."""
        form, seen = KernelForm(0.0, 0.0), 0.0
        if self.family is not None and self.integrates_outcome:
            outcome, seen = masked(value[:, -1], xp)
            form = self.family.kernel_form(
                outcome, integrand.offset, integrand.slope, parameters, xp
            )
        return [integrand.mean, integrand.variance, *form[:3]], seen * form.constant

    def _by_kernel(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        [value] = Values().of([rows.value])
        complete = ~np.isnan(value).any(axis=0)
        logp, _, integrand = self.reduce(rows.value, rows.data, parameters, pt, complete)
        if integrand is None:
            return logp, (rows.weights * logp).sum()
        inputs = self.kernel_inputs(value, integrand.latent, parameters, pt)
        if inputs is None:
            return super().fast_logp(rows, parameters)
        (*curves, first_step, is_partial), responses, outcomes = inputs
        curves = list(map(pt.as_tensor, curves))
        family, is_fixed = self.kernel_family, is_data(*curves)
        packed = pack(responses, first_step)
        options = np.array([family, not is_fixed])
        data = list(map(shared, (first_step, is_partial, *packed, outcomes, options)))
        moments, constant = self.kernel_moments(rows.value, integrand, parameters, pt)
        moments, logp = _per_person(moments, rows.value), logp + constant
        if is_fixed and integrand.latent is not None and family not in COUNTS:
            slopes, steps, guessing = Values().of(curves)
            table = tabulate(responses, (slopes, steps, guessing, first_step, is_partial), packed)
            data = [*curves, *data, *map(shared, table)]
            pointwise, total = log_likelihood(integrate_tabulated, rows.weights, moments, data)
        else:
            data.append(np.empty(0))
            pointwise, total = log_likelihood(integrate, rows.weights, [*moments, *curves], data)
        return logp + pointwise, (rows.weights * logp).sum() + total

    @property
    def _names(self) -> set[str]:
        return {latent.name for latent in self.latents}

    def _blocks(self) -> Iterator[tuple[tuple[str, ...], str | None, list[int]]]:
        """Terms that share their latent factors, and the name of their data if they need any."""
        for number, factors in enumerate(dict.fromkeys(self.factors)):
            at = [term for term, own in enumerate(self.factors) if own == factors]
            is_plain = len(at) == 1 and at[0] in self.plain
            name = "covariates" if not factors else None if is_plain else f"moderators_{number}"
            yield factors, name, at


def factors_value(factors: Sequence[str], values: Mapping[str, Any], xp: Any) -> Any:
    """The product of some latents, or transforms of them, as a formula names them."""
    return math.prod(
        values[factor] if factor in values else evaluate_latent(factor, dict(values), xp)
        for factor in factors
    )


def change_over_sd(
    factors: Sequence[str], values: Mapping[str, Any], name: str, sd: Any, xp: Any
) -> Any:
    """How much that product changes as one latent rises by `sd`, about each person's value."""
    low, high = ({**values, name: values[name] + side * sd} for side in (-0.5, 0.5))
    return factors_value(factors, high, xp) - factors_value(factors, low, xp)


def _per_person(numbers: Sequence[Any], value: TensorVariable) -> list[TensorVariable]:
    zeros = pt.zeros(value.shape[0])
    return [zeros + x for x in numbers]


def _measure_logp(
    latent: Latent, value: TensorVariable, theta: TensorVariable, parameters: Mapping[str, Any]
) -> TensorVariable:
    values = value[:, latent.columns]
    is_blank = pt.isnan(values)
    # A value that someone gave is valid for everyone, so no NaN can reach a gradient.
    valid = pt.where(is_blank, -np.inf, values).max(axis=0)
    filled = pt.where(is_blank, pt.where(pt.isinf(valid), 0.0, valid), values)
    logp = latent.measure.logp(filled[:, None, :], theta[:, :, None], parameters)
    return pt.where(is_blank[:, None, :], 0.0, logp).sum(axis=2)
