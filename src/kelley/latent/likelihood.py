"""The joint likelihood of measures and an outcome, behind `mese` and `true_score`.

It is written once, for NumPy or PyTensor (`xp`). Sampled latents are conditioned on, scores and a
Gaussian outcome update the other latents in closed form, and what is left is one integral.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.observed import Arrays, Likelihood, Tensors
from kelley.graph.precomputed import Values, shared
from kelley.graph.rows import Rows, distinct, masked, summarised
from kelley.graph.special import as_data
from kelley.latent import flexible
from kelley.latent.between import BETWEEN_LEVEL, between_values
from kelley.latent.integral import Integrand
from kelley.latent.joint_integral import JointIntegrand
from kelley.latent.measures.bounds import LOG_NODE_WEIGHTS, NODES, Bounds
from kelley.latent.normal import Normal
from kelley.latent.terms import Latent, factors_value, is_linear
from kelley.regression.family import Family, KernelForm
from kelley.regression.groups import DESIGN, EFFECT, GROUP_DATA, LATENT
from kelley.regression.linear import COLUMNS, compressed, linear_in
from kelley.regression.spread import sd_ratios

_LINEAR = ("conditioning", "covariates")
"""The data in which a normal model's log-likelihood is quadratic."""


class Reduced(NamedTuple):
    logp: Any
    """Of everything outside the integral."""
    latents: Normal
    """The latents that are not sampled, given everything outside the integral."""
    integrand: Integrand | JointIntegrand | None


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

    flexible: str | None = None
    """The latent that may be skewed or heavy-tailed."""
    outcome_bounds: Bounds | None = None
    is_censored: bool = True
    """False for rows that are known to have no value at a bound."""
    group_factors: Sequence[tuple[str, ...]] = ()
    """As `factors`, for the outcome's group terms."""
    between: Sequence[str] = ()
    """The factors that are a group's true mean of a latent."""
    outcome: str | None = None
    """The last latent, if the regression is of that. There is then no `family`."""
    pivot: str | None = None
    """A latent that counts as sampled, but whose density is included: see `nonlinear`."""

    @property
    def has_regression(self) -> bool:
        """False where the formula is the latents' own."""
        return self.family is not None or self.outcome is not None

    @property
    def regressors(self) -> list[str]:
        return [name for name in self.names if name != self.outcome]

    @property
    def outcome_columns(self) -> slice:
        if self.outcome is not None:
            return self.latents[-1].columns
        return slice(0) if self.family is None else slice(-1, None)

    def batch(self, parameters: Mapping[str, Any]) -> tuple[int, ...]:
        """The number of draws in a batch of parameters; nothing for a single draw."""
        return np.shape(parameters["latent_sd" if self.regressors else "coef"])[1:2]

    def logp(self, value: TensorVariable, data: Tensors, parameters: Tensors) -> TensorVariable:
        def plain(rows: Rows, parameters: Tensors) -> TensorVariable:
            logp, _, integrand = self.reduce(rows.value, rows.data, parameters, pt)
            return logp + (
                0 if integrand is None else integrand.log_integral(rows.value, parameters)
            )

        rows = Rows(value, pt.ones(value.shape[0]), data)
        return (
            self._over_nodes(plain, rows, parameters) if self.censors else plain(rows, parameters)
        )

    def fast_logp(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        rows = rows._replace(data=compressed(rows.data, _LINEAR))
        if not self.censors or len(self.sampled) == len(self.latents):
            return self._whole(rows, parameters)
        cells = self.censored_cells(Values().of([rows.value])[0])
        is_gaussian = all(x.measure.is_normal for x in self.latents) and not self.integrates_outcome
        # With nothing but normals after it, one censored value has a closed form.
        kinds, parts = np.minimum(cells, 2) if is_gaussian else 2 * (cells > 0), []
        for kind in np.unique(kinds):
            index = shared(np.flatnonzero(kinds == kind))
            own, known = rows.take(index), self.for_rows(parameters, index)
            if kind < 2:
                parts.append(replace(self, is_censored=bool(kind))._whole(own, known))
            else:
                logp = self._over_nodes(lambda *given: self._whole(*given)[0], own, known)
                parts.append((logp, (own.weights * logp).sum()))
        pointwise, totals = zip(*parts, strict=True)
        order = shared(np.argsort(np.argsort(kinds, kind="stable")))
        return pt.concatenate(pointwise)[order], sum(totals)

    @property
    def censors(self) -> bool:
        return self.is_censored and bool(self._bounds)

    @property
    def _bounds(self) -> dict[int, Bounds]:
        """By column."""
        found = {-1: self.outcome_bounds}
        for latent in self.latents:
            found |= enumerate(latent.measure.column_bounds, latent.first_column)
        return {at: bounds for at, bounds in found.items() if bounds is not None}

    def censored_cells(self, values: np.ndarray) -> np.ndarray:
        """How many of each row's values are at a bound."""
        cells = (bounds.sides(values[:, at], np)[0] != 0 for at, bounds in self._bounds.items())
        return sum(cells, np.zeros(len(values), int))

    def for_rows(self, parameters: Mapping[str, Any], index: Any) -> dict[str, Any]:
        """The parameters, with any sampled latents cut to these rows."""
        return {**parameters, **{name: parameters[name][..., index] for name in self.sampled}}

    def conditions(self, parameters: Tensors) -> list[TensorVariable]:
        conditions = self.family.conditions(parameters) if self.family else []
        if self.outcome is not None:
            conditions.append(parameters["residual_sd"] >= 0)
        if self.regressors:
            conditions.append(parameters["latent_sd"] >= 0)
        if self.flexible is not None:
            conditions += flexible.conditions(parameters)
        if "latent_corr" in parameters:
            conditions.append(abs(parameters["latent_corr"]) < 1)
        for latent in self.latents:
            conditions += latent.measure.conditions(latent.own(parameters))
        return conditions

    def error(self, rows: Rows, parameters: Tensors) -> TensorVariable | None:
        if not self.is_joint:
            return None
        rows, _ = distinct(rows)
        integrand = self.reduce(rows.value, rows.data, parameters, pt).integrand
        assert isinstance(integrand, JointIntegrand)
        return (rows.weights * integrand.error(rows, parameters)).sum()

    def reparametrised(self, values: Tensors, point: Arrays) -> Tensors:
        return {
            name: value
            for latent in self.latents
            for name, value in latent.measure.reparametrised(
                latent.variables, values, point
            ).items()
        }

    def draw(self, rng: np.random.Generator, data: Arrays, parameters: Arrays) -> np.ndarray:
        normal, values = self.prior(data, parameters, np), dict[str, np.ndarray]()
        people = len(next(iter(data.values())))
        for name in sorted(self.names, key=lambda x: (x not in self.sampled, x != self.flexible)):
            if name == self.outcome or (self.is_linear and name not in self.sampled):
                normal = self.with_outcome(normal, values, data, parameters, np)
            if name == self.flexible:
                standard = flexible.quantiles(rng.random(people), parameters, np)
            else:
                standard = rng.standard_normal(people)
            drawn = normal.means[name] + np.sqrt(np.maximum(normal.variance(name), 0)) * standard
            values[name] = parameters[name] if name in self.sampled else drawn
            normal = normal.given(name, values[name])
        columns = [
            x.measure.draw(rng, values[x.name][:, None], x.own(parameters, data))
            for x in self.latents
        ]
        if self.family is not None:
            predictor, _ = self.predictor(values, data, parameters, np)
            outcome = self.family.draw(rng, predictor, self.family_parameters(data, parameters, np))
            columns.append((self.outcome_bounds or Bounds()).recorded(outcome))
        return np.column_stack(columns)

    @property
    def integrates_outcome(self) -> bool:
        return self.family is not None and not self.family.is_normal

    def family_parameters(
        self, data: Mapping[str, Any], parameters: Mapping[str, Any], xp: Any
    ) -> Mapping[str, Any]:
        """With each row's own `residual_sd`."""
        if "residual_spread" not in parameters:
            return parameters
        ratios = sd_ratios("residual_spread", data, parameters, xp)
        return {**parameters, "residual_sd": parameters["residual_sd"] * ratios}

    @property
    def is_linear(self) -> bool:
        """In the latents that are not sampled."""
        known = [*self.between, *self.sampled]
        return all(is_linear(x, self.names, known) for x in self._all_factors)

    @property
    def is_joint(self) -> bool:
        """Whether the integral has several dimensions."""
        rest = [latent for latent in self.latents if latent.name not in self.sampled]
        inexact = sum(not latent.measure.is_normal for latent in rest)
        return inexact > 1 or (self.integrates_outcome and 0 < inexact < len(rest))

    def integrated(self, known: Collection[str] = ()) -> LatentLikelihood:
        """The same model with as few latents sampled as can be, besides the `known` ones."""
        result = replace(self, sampled=list(known))
        if not result.is_linear:
            given = result.given_pivot()
            is_whole = (
                given is not None and given.integrated(given.sampled).sampled == given.sampled
            )
            return result if is_whole else replace(self, sampled=self.names)
        others = [x for x in self.latents if not x.measure.is_normal and x.name not in known]
        if result.is_joint and (self.flexible or not all(x.measure.has_curves for x in others)):
            return replace(self, sampled=[*known, *(x.name for x in others)])
        return result

    def given_pivot(self) -> LatentLikelihood | None:
        """The model given one more latent, which leaves it linear in the rest, if there is one."""
        for latent in sorted(self.latents, key=lambda x: not x.measure.has_curves):
            given = replace(self, sampled=[*self.sampled, latent.name], pivot=latent.name)
            if given.is_linear and (latent.measure.has_curves or latent.measure.is_normal):
                return given
        return None

    def data(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The likelihood's `data`, from the stored designs and SEs."""
        data = {name: x for name, x in stored.items() if name not in ("design", *GROUP_DATA)}
        if not self.has_regression:
            own = {LATENT + name: stored[name] for name in GROUP_DATA if name in stored}
            return data | own | {"conditioning": stored["design"]}
        index = np.asarray if isinstance(stored["design"], np.ndarray) else shared
        for _, name, at in self._group_blocks():
            data |= {name + end: stored[DESIGN + end][:, index(at)] for end in ("", COLUMNS)}
        return data | {x: stored["design"][:, index(at)] for _, x, at in self._blocks() if x}

    def prior(self, data: Mapping[str, Any], parameters: Mapping[str, Any], xp: Any) -> Normal:
        """The means and covariances of the latents, bar an outcome, given the covariates."""
        means, covariances, sds = {}, {}, {}
        coef, effects = (
            ("conditioning_coef", LATENT + EFFECT) if self.has_regression else ("coef", EFFECT)
        )
        for at, name in enumerate(self.regressors):
            own = at if self.has_regression or len(self.latents) > 1 else ...
            means[name] = linear_in(data, "conditioning", parameters[coef][own])
            if LATENT + DESIGN in data:
                means[name] = means[name] + linear_in(
                    data, LATENT + DESIGN, parameters[effects][own]
                )
            sds[name] = parameters["latent_sd"][at] * sd_ratios(
                "latent_spread", data, parameters, xp, at
            )
            covariances[frozenset([name])] = sds[name] ** 2
        for at, (first, second) in enumerate(combinations(self.regressors, 2)):
            covariances[frozenset([first, second])] = (
                parameters["latent_corr"][at] * sds[first] * sds[second]
            )
        return Normal(means, covariances)

    def with_outcome(
        self,
        normal: Normal,
        known: Mapping[str, Any],
        data: Mapping[str, Any],
        parameters: Mapping[str, Any],
        xp: Any,
    ) -> Normal:
        """Join any latent outcome to the latents that are not `known`, unless that is done."""
        if self.outcome is None or self.outcome in normal.means or self.outcome in known:
            return normal
        offset, slopes = self.predictor(known, data, parameters, xp)
        sd = self.family_parameters(data, parameters, xp)["residual_sd"]
        return normal.extended(self.outcome, slopes, offset, sd**2)

    def predictor(
        self,
        values: Mapping[str, Any],
        data: Mapping[str, Any],
        parameters: Mapping[str, Any],
        xp: Any,
    ) -> tuple[Any, dict[str, Any]]:
        """The linear predictor given the latents in `values`, and its slope on each of the rest."""
        index, coef, terms = partial(as_data, xp=xp), parameters["coef"], []
        for factors, name, at in self._blocks():
            term = linear_in(data, name, coef[index(at)]) if name else coef[index(at[0])]
            terms.append((factors, term))
        terms += [
            (x, linear_in(data, name, parameters[EFFECT])) for x, name, _ in self._group_blocks()
        ]
        values = {**values, **between_values(self.between, data, parameters)}
        offset, slopes = 0.0, dict[str, Any]()
        for factors, term in terms:
            unknown = [x for x in factors if x in self.names and x not in values]
            term = term * factors_value([x for x in factors if x not in unknown], values, xp)
            if unknown:
                slopes[unknown[0]] = slopes.get(unknown[0], 0.0) + term
            else:
                offset = offset + term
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

        sampled = {name: parameters[name] for name in self.sampled}
        normal, logp, integrated = self.prior(data, parameters, xp), 0.0, list[Latent]()

        def column(at: int) -> tuple[Any, Any]:
            is_complete = complete is not None and complete[at]
            return (value[:, at], 1.0) if is_complete else masked(value[:, at], xp)

        def take(at: int, loadings: Any, known: Any, error_sd: Any) -> Any:
            """Update on a normal column, leaving any values at a bound for later."""
            nonlocal normal
            score, seen = column(at)
            if self.is_censored and at in self._bounds:
                side, cut = self._bounds[at].sides(value[:, at], xp)
                censored.append((loadings, cut - known, error_sd**2, side))
                seen = seen * (1 - abs(side))
            normal, term = normal.given_indicator(loadings, score - known, error_sd**2, seen, xp)
            return term

        censored, tilt = list[tuple[Any, Any, Any, Any]](), tuple[Any, ...]()
        if self.flexible is not None and (
            self.flexible not in sampled or self.flexible == self.pivot
        ):
            normal, tilt, logp = _before_tilt(normal, self.flexible, parameters, xp)
        if self.pivot is not None and self.pivot == self.flexible:
            standard = tilt[0] + tilt[1] * sampled[self.pivot]
            logp, tilt = logp + flexible.log_tilt(standard, tilt[2], tilt[3], xp), ()
        known = {name: x for name, x in sampled.items() if name != self.outcome}
        for name, latent_value in known.items():
            if name == self.pivot:
                logp = logp + normal.given_indicator({name: 1.0}, latent_value, 0.0, 1.0, xp)[1]
            normal = normal.given(name, latent_value)
        normal = self.with_outcome(normal, known, data, parameters, xp)
        if self.outcome in sampled:
            normal = normal.given(self.outcome, sampled[self.outcome])
        for latent in self.latents:
            name, measure, own = latent.name, latent.measure, latent.own(parameters, data)
            if measure.is_normal:
                for at, x in enumerate(measure.indicators(own), latent.first_column):
                    level = x.intercept + x.loading * sampled.get(name, 0.0)
                    logp = logp + take(
                        at, {} if name in sampled else {name: x.loading}, level, x.error_sd
                    )
            elif name not in sampled:
                integrated.append(latent)
            elif xp is pt and name != self.pivot:
                logp = logp + latent.logp(value, sampled[name][:, None], parameters)[:, 0]

        offset, slopes = self.predictor(sampled, data, parameters, xp) if self.family else (0.0, {})
        parameters = self.family_parameters(data, parameters, xp)
        outcome, seen = column(-1) if self.family else (0.0, 0.0)
        if self.family is not None and self.family.is_normal:
            logp, slopes = logp + take(-1, slopes, offset, parameters["residual_sd"]), {}
        node = data.get("node")
        for loadings, cut, variance, side in censored:
            is_here = None if node is None else node * abs(side)
            normal, term = normal.given_censored(loadings, cut, variance, side, is_here, xp)
            logp, node = logp + term, None if node is None else node - is_here

        if not (integrated or slopes):
            if self.family is not None and self.integrates_outcome:
                logp = logp + seen * self.family.logp(outcome, offset, parameters, xp)
            return Reduced(logp, normal, None)
        sites = [{latent.name: 1.0} for latent in integrated]
        if integrated and not self.is_joint:
            name = integrated[0].name
            moments, slope = (normal.means[name], normal.variance(name)), slopes.get(name, 0.0)
        elif self.integrates_outcome:
            mean, variance, _ = normal.project(slopes)
            # Exact scores leave no variance, and a square root has no gradient at zero.
            moments, offset, slope = (0.0, 1.0), offset + mean, xp.sqrt(variance + 1e-12)
            sites.append({name: own / slope for name, own in slopes.items()})
        family, form = self.family if self.integrates_outcome else None, KernelForm(0.0, 0.0)
        if family is not None:
            form = family.kernel_form(outcome, offset, slope, parameters, xp)
            logp = logp + seen * form.constant
        if self.is_joint:
            return Reduced(logp, normal, JointIntegrand(integrated, family, normal, sites, form))
        numbers = (*moments, *form[:3], *tilt)
        return Reduced(
            logp, normal, Integrand(next(iter(integrated), None), family, sites[0], numbers)
        )

    def _whole(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        """`fast_logp` without censored values, or with their moments matched."""
        inexact = [x for x in self.latents if not x.measure.is_normal]
        if self.sampled or self.censors:
            return self._by_kernel(rows, parameters)
        if not inexact and not self.integrates_outcome:
            _, total = super().fast_logp(self.summarised(rows), parameters)
            return self.logp(rows.value, rows.data, parameters), total
        [value] = Values().of([rows.value])
        order = inexact[0].measure.rough_latent(value[:, inexact[0].columns]) if inexact else None
        rows, position = distinct(rows, order)
        pointwise, total = self._by_kernel(rows, parameters)
        return pointwise[position], total

    def summarised(self, rows: Rows) -> Rows:
        """Group effects that do not multiply a latent only shift a normal model's rows."""
        shifts = {prefix + name for prefix in ("", LATENT) for name in GROUP_DATA}
        if not any(set(x) & set(self.between) and set(x) & set(self.names) for x in self.factors):
            shifts.add(BETWEEN_LEVEL)
        exact = rows.data.keys() - set(_LINEAR)
        if shifts & exact:
            rows = summarised(rows, exact=exact, shifts=shifts)
        return summarised(rows, exact=exact - {DESIGN, LATENT + DESIGN})

    def _by_kernel(self, rows: Rows, parameters: Tensors) -> tuple[TensorVariable, TensorVariable]:
        [value] = Values().of([rows.value])
        complete = ~np.isnan(value).any(axis=0)
        logp, _, integrand = self.reduce(rows.value, rows.data, parameters, pt, complete)
        total = (rows.weights * logp).sum()
        if integrand is None:
            return logp, total
        pointwise, integrals = integrand.fast_logp(value, rows, parameters)
        return logp + pointwise, total + integrals

    def _over_nodes(
        self, logp_of: Callable[..., Any], rows: Rows, parameters: Tensors
    ) -> TensorVariable:
        """Each row's log-likelihood, by quadrature over its first censored value."""
        count = rows.value.shape[0]
        index = pt.arange(count * len(NODES)) // len(NODES)
        rows = rows.take(index)
        rows = rows._replace(data={**rows.data, "node": pt.tile(NODES, count)})
        by_node = logp_of(rows, self.for_rows(parameters, index)).reshape((count, len(NODES)))
        return pt.logsumexp(by_node + LOG_NODE_WEIGHTS, axis=1)

    @property
    def names(self) -> list[str]:
        return [latent.name for latent in self.latents]

    @property
    def _all_factors(self) -> list[tuple[str, ...]]:
        return [*self.factors, *self.group_factors]

    def _blocks(self) -> Iterator[tuple[tuple[str, ...], str | None, list[int]]]:
        """Terms that share their latent factors, and the name of their data if they need any."""
        for number, (factors, at) in enumerate(_by_factors(self.factors).items()):
            is_plain = len(at) == 1 and at[0] in self.plain
            name = "covariates" if not factors else None if is_plain else f"moderators_{number}"
            yield factors, name, at

    def _group_blocks(self) -> Iterator[tuple[tuple[str, ...], str, list[int]]]:
        for number, (factors, at) in enumerate(_by_factors(self.group_factors).items()):
            yield factors, f"group_moderators_{number}" if factors else DESIGN, at


def _by_factors(factors: Sequence[tuple[str, ...]]) -> dict[tuple[str, ...], list[int]]:
    return {own: [at for at, x in enumerate(factors) if x == own] for own in factors}


def _before_tilt(
    normal: Normal, name: str, parameters: Mapping[str, Any], xp: Any
) -> tuple[Normal, tuple[Any, ...], Any]:
    """The normal that a tilt turns into the flexible distribution, the tilt, and its log factor."""
    shape = flexible.shape_of(parameters, xp)
    sd = xp.sqrt(normal.variance(name)) / shape.sd
    mean = normal.means[name] - sd * shape.mean
    tilt = -mean / sd, 1 / sd, shape.skew, shape.tails
    return normal.with_moments(name, mean, sd**2), tilt, -shape.log_mass
