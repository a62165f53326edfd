"""The latents of `mese` and `true_score`: their measures, priors and reported quantities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.classical.arguments import one_of
from kelley.data import frames
from kelley.data.formulas import Design
from kelley.data.labels import encode_index
from kelley.graph.effects import Effects, add_effects
from kelley.graph.observed import observe
from kelley.graph.precomputed import shared
from kelley.graph.units import Units, finish
from kelley.latent import flexible
from kelley.latent.between import BETWEEN_LEVEL, MEANS, Between, add_means, between_index
from kelley.latent.builders.latent_checks import refuse_conflicts
from kelley.latent.builders.latent_outcome import OutcomePopulation
from kelley.latent.builders.latent_priors import add_sds
from kelley.latent.builders.latent_rows import LatentRows
from kelley.latent.integral import Integrand
from kelley.latent.joint_integral import MOST_LATENTS
from kelley.latent.likelihood import LatentLikelihood
from kelley.latent.measures.population import Population
from kelley.latent.nonlinear import integrable
from kelley.latent.normal import Normal
from kelley.latent.repeated import UNIT_CODE, Repeated
from kelley.latent.terms import Latent
from kelley.regression.correlations import add_correlations, covariance_root, pairs_of
from kelley.regression.predictor import Predictor, Scale, recipes
from kelley.regression.priors import Priors, dimension, from_prior
from kelley.regression.spread import Spread

_MOST_GROUPS, _MOST_PEOPLE = 60, 200


class LatentModel:
    """Adds the latent half of a model to the model in context, step by step."""

    def __init__(
        self,
        rows: LatentRows,
        likelihood: LatentLikelihood,
        values: np.ndarray,
        predictors: Sequence[Predictor],
        priors: Priors,
        marginalize: bool,
        spread: Design | None,
        distribution: str,
        between: Mapping[str, Between] | None = None,
        repeated: Repeated | None = None,
    ) -> None:
        """The last of the `predictors` conditions the latents."""
        self.rows, self.repeated, frame = rows, repeated, rows.frame
        refuse_conflicts(frame, likelihood.latents, values, predictors, likelihood.outcome)
        self.frame, self.values, self.priors = frame, values, priors
        self.names = likelihood.regressors
        self.own_priors = [name for name in likelihood.names if priors.has(name)]
        one_of("distribution", distribution, ("flexible", "normal"))
        tested = [x.name for x in likelihood.latents if x.measure.has_curves]
        is_explicit = not marginalize or self.own_priors or repeated
        if len(tested) > MOST_LATENTS and not is_explicit:
            raise ValueError(
                f"{len(tested)} latents have items, over the limit of {MOST_LATENTS} that can be "
                "integrated out. Give the most reliable scales as `Score`s of their sums, or pass "
                "`marginalize=False`, which is far slower."
            )

        can_bend = (
            len(tested) == 1
            and not likelihood.is_joint
            and tested[0] in self.names
            and not repeated
        )
        if distribution == "flexible" and can_bend and tested[0] not in self.own_priors:
            likelihood = replace(likelihood, flexible=tested[0])
        self.likelihood = (
            replace(likelihood, sampled=likelihood.names)
            if is_explicit
            else likelihood.integrated()
        )
        rows.check(predictors, self.likelihood.sampled)
        self.conditioning, self.predictors = predictors[-1], list(predictors)
        self.parameters: dict[str, TensorVariable] = {}
        self.is_observed = ~np.isnan(values).all(axis=1)
        if not self.is_observed.any():
            raise ValueError("Every measure is blank in every row. Check the columns.")
        self.units = Units.one_per_row(self.is_observed)

        self.stored = {name: x for predictor in predictors for name, x in predictor.store().items()}
        self.between = dict(between or {})
        if self.between:
            pm.modelcontext(None).add_coord("between_term", list(self.between))
            index = between_index(self.between, self.conditioning.groups)
            self.stored[BETWEEN_LEVEL] = pm.Data(BETWEEN_LEVEL, index, dims=("row", "between_term"))
        self.spread = spread and Spread(spread, self.units)
        self.constants = self.spread.constants if self.spread else {}
        if self.spread:
            self.stored |= self.spread.stored
            self.predictors.append(self.spread.predictor)
        grouping = [column for predictor in self.predictors for column in predictor.design.columns]
        grouping += [column for predictor in predictors for column in predictor.columns]
        for latent in likelihood.latents:
            for key, array in latent.measure.row_data(frame).items():
                name = f"{latent.name}_{key}"
                self.stored[name] = pm.Data(name, array, dims="row")
            grouping += latent.measure.groupings()
            is_given = latent.name in (self.likelihood.sampled or _pivots(self.likelihood))
            if is_given and latent.measure.has_exact_values(frame):
                raise ValueError(
                    f"{latent.name!r} has exact values (reliability 1 or an SE of 0), which leave "
                    "nothing to sample. Use `marginalize=True` with no prior on the latent itself. "
                    "To transform an exact score, or with `unit`, write its column in the formula."
                )
        self.groups = _store_groups(
            frame, [x for x in dict.fromkeys(grouping) if x not in rows.imputed]
        )

    def add_latents(self) -> None:
        """Add the latents' regression and spread, any that are sampled, and their measures."""
        self.populations = self._add_regression() if self.names else []
        self._add_sampled()
        self.populations = [
            replace(x, draws=self.draws[x.name]) if x.name in self.own_priors else x
            for x in self.populations
        ]
        self._add_measures([*self.populations, *self._outcome_population()])

    def _add_regression(self) -> list[Population]:

        pm.modelcontext(None).add_coord("latent", self.names)
        latents, conditioning = self.likelihood.latents[: len(self.names)], self.conditioning
        is_by_latent = self.likelihood.has_regression or len(latents) > 1
        scales = [
            Scale(m.origin, m.unit, not m.sets_location, name if is_by_latent else None)
            for name, m in ((latent.name, latent.measure) for latent in latents)
        ]
        coef = self.parameters[conditioning.key] = conditioning.add_coefficients(
            self.priors, *scales
        )
        sds = self.parameters["latent_sd"] = add_sds(self.priors, latents)
        if len(latents) > 1:
            pairs = pairs_of([0] * len(latents))
            self.parameters["latent_corr"] = add_correlations(
                self.priors, "latent_corr", "latent_pair", self.names, pairs
            )
        made = conditioning.add_effects(
            self.priors, [scale.unit for scale in scales], None if is_by_latent else sds[0] ** 2
        )
        self.parameters |= made
        effects: Any = next(iter(made.values()), None)
        regressions = {
            name: (coef[at], effects[at] if made else None) if is_by_latent else (coef, effects)
            for at, name in enumerate(self.names)
        }
        if self.between:
            self.parameters[MEANS] = add_means(
                self.between, conditioning.groups, conditioning.design.matrix, regressions
            )
        ratios = [lambda among: 1.0] * len(latents)
        if self.spread:
            spreads = self.parameters["latent_spread"] = self.spread.add(
                self.priors, "latent_spread", self.names, self._latent_spread_terms()
            )
            ratios = [
                partial(self.spread.mean_square_ratio, spreads[at]) for at in range(len(latents))
            ]
        if self.likelihood.flexible is not None:
            self.parameters |= flexible.add_shape(self.priors)
            pm.Deterministic("latent_skew", flexible.shape_of(self.parameters, pt).skewness[0])
        return [
            Population(
                latent.name,
                self.frame,
                self.values[:, latent.columns],
                self.units,
                conditioning.design.matrix,
                regressions[latent.name][0],
                sds[at],
                None,
                ratios[at],
                conditioning.groups,
                regressions[latent.name][1],
            )
            for at, latent in enumerate(latents)
        ]

    def _latent_spread_terms(self) -> list[int] | None:
        if not (self.repeated and self.spread):
            return None
        return np.flatnonzero(self.repeated.is_constant(self.spread.design.matrix)).tolist()

    def _outcome_population(self) -> list[Population]:
        """None or one."""
        if (name := self.likelihood.outcome) is None:
            return []
        likelihood = self.likelihood
        is_drawn = self.own_priors or not replace(likelihood, sampled=()).is_linear
        population = OutcomePopulation(
            name,
            self.frame,
            self.values[:, likelihood.outcome_columns],
            self.units,
            self.predictors[0].design.matrix,
            self.parameters["coef"],
            self.parameters["residual_sd"],
            self.draws.get(name) if is_drawn else None,
            groups=self.predictors[0].groups,
            likelihood=likelihood,
            data=likelihood.data(self.stored),
            parameters=self.parameters | self.constants,
        )
        sd = pt.sqrt(population.variance(np.ones(len(self.frame), bool)))
        return [replace(population, sd=pm.Deterministic("outcome_sd", sd))]

    def finish(self, builder: str, **fields: Any) -> None:
        """Add the observed variable and the record."""
        likelihood = self.likelihood
        columns = [str(column) for x in likelihood.latents for column in x.measure.columns]
        pm.modelcontext(None).add_coord(
            "column", columns + ([fields["outcome"]] if likelihood.family else [])
        )
        self.parameters |= self.rows.add_parameters(self.priors)
        stored = {name: self.units.of(x) for name, x in self.stored.items()}
        if self.rows.blanks:
            stored = self.rows.store(self.stored, self.predictors, self.is_observed)
        observe(
            self.rows.likelihood(integrable(likelihood), self.is_observed),
            self.values if self.is_observed.all() else self.values[self.is_observed],
            weights=self.units.weights,
            data=likelihood.data(stored),
            parameters=self.parameters | self.constants,
            dims=("person", "column"),
        )
        record = {
            "family": likelihood.family and likelihood.family.name,
            "family_state": likelihood.family and likelihood.family.to_record(),
            "flexible": likelihood.flexible,
            "latent_outcome": likelihood.outcome,
            "factors": likelihood.factors,
            "plain": list(likelihood.plain),
            "between": self.between,
            "blanks": self.rows.blanks and self.rows.blanks.to_record(),
            "unit": self.repeated and [self.repeated.name, encode_index(self.repeated.labels)],
            "latents": [
                {"name": x.name, "variables": dict(x.variables), **x.measure.to_record()}
                for x in likelihood.latents
            ],
            "sampled": list(likelihood.sampled),
            "own_priors": self.own_priors,
            "shadowed": [name for name in likelihood.names if name in self.frame],
            "groups": self.groups,
            "stored": list(self.stored),
            "parameters": list(self.parameters),
        }
        record |= recipes(*self.predictors) | fields
        finish(builder, self.rows.given, self.priors.settled(), record, tuple(likelihood.sampled))

    def _add_sampled(self) -> None:
        likelihood, self.draws = self.likelihood, dict[str, TensorVariable]()
        data, parameters = likelihood.data(self.stored), self.parameters | self.constants
        normal = likelihood.prior(data, parameters, pt)
        if self.repeated:
            self._add_by_unit(self.repeated, normal)
            return
        for name in sorted(likelihood.sampled, key=lambda name: name != likelihood.flexible):
            if name == likelihood.outcome:
                normal = likelihood.with_outcome(normal, self.draws, data, parameters, pt)
            moments = {"mu": normal.means[name], "sigma": pt.sqrt(normal.variance(name))}
            prior = (
                partial(flexible.add_latent, self.parameters)
                if name == likelihood.flexible
                else pm.Normal
            )
            prior = self.priors.given(name) if name in self.own_priors else prior
            if not callable(prior):
                raise TypeError(
                    f"`priors[{name!r}]` must be a function `(name, mu=, sigma=, dims=)`."
                )
            value = from_prior(prior, f"`priors[{name!r}]`", name, ("row",), **moments)
            if name not in pm.modelcontext(None).named_vars:
                value = pm.Deterministic(name, value, dims="row")
            self.draws[name], self.parameters[name] = value, self.units.of(value)
            normal = normal.given(name, value)

    def _add_by_unit(self, repeated: Repeated, normal: Normal) -> None:
        """A unit's departure from the latents' regression is one more of its group effects."""
        model, count, sds = pm.modelcontext(None), len(self.names), self.parameters["latent_sd"]
        model.add_coord("unit", length=len(repeated.labels))
        pm.Data(UNIT_CODE, repeated.codes, dims="row")
        root = covariance_root(
            sds, self.parameters.get("latent_corr"), pairs_of([0] * count), range(count), pt
        )
        places = np.arange(count * len(repeated.labels)).reshape(count, -1)
        part = Effects(repeated.name, repeated.codes, places.T, root)
        residuals = add_effects("latent_residual", [part], places.shape, ("latent", "unit"))
        first, zeros = shared(repeated.first), shared(np.zeros(len(self.frame)))
        for at, name in enumerate(self.names):
            ratio = (pt.sqrt(normal.variance(name)) / sds[at] + zeros)[first]
            value = pm.Deterministic(
                name, normal.means[name][first] + ratio * residuals[at], dims="unit"
            )
            self.draws[name] = value[shared(repeated.codes)]
            self.parameters[name] = self.units.of(self.draws[name])

    def _add_measures(self, populations: Sequence[Population]) -> None:
        kinds = [type(latent.measure) for latent in self.likelihood.latents]
        latents, shared_keys = [], dict[str, list[TensorVariable]]()
        for at, latent in enumerate(self.likelihood.latents):
            measure, is_one_of_several = latent.measure, kinds.count(kinds[at]) > 1
            priors = self.priors.prefixed(f"{latent.name}_" if is_one_of_several else "")
            made = measure.add_parameters(priors, populations[at])
            for key, variable in made.items():
                if variable.name not in pm.modelcontext(None).named_vars:
                    raise ValueError(
                        f"{kinds[at].__name__}.parameters returned {key!r}, which is not a model "
                        "variable. Make it with `priors.variable` or `pm.Deterministic`."
                    )
                self.parameters[variable.name] = variable
                if is_one_of_several and variable.ndim == 1:
                    shared_keys.setdefault(key, []).append(variable)
            latents.append(replace(latent, variables={k: v.name for k, v in made.items()}))
        self.likelihood = replace(self.likelihood, latents=latents)
        for key, variables in shared_keys.items():
            _report_together(key, variables)
        reliabilities = list(map(self._reliability, latents, populations, strict=True))
        if self.likelihood.outcome is not None:
            pm.Deterministic("outcome_reliability", reliabilities.pop())
        if reliabilities:
            self.reliability = pm.Deterministic(
                "reliability", pt.stack(reliabilities), dims="latent"
            )

    def _reliability(self, latent: Latent, population: Population) -> TensorVariable:
        """The measure's own formula, or else from the posterior variance of a spread of people."""
        measure, variance = latent.measure, population.sd**2
        if (
            own := measure.marginal_reliability(population, latent.own(self.parameters))
        ) is not None:
            return own
        rows = np.flatnonzero(~np.isnan(population.values).all(axis=1))
        rows = rows[np.argsort(measure.rough_latent(population.values)[rows], kind="stable")]
        rows = rows[np.unique(np.linspace(0, len(rows) - 1, _MOST_PEOPLE).astype(int))]
        value = self.values[rows].copy()
        value[:, latent.columns.stop :] = np.nan
        mean = shared(population.conditioning[rows]) @ population.coef
        if latent.name == self.likelihood.outcome:
            mean = population.mean(np.ones(len(self.frame), bool))
        elif groups := population.groups:
            mean += (
                shared(groups.matrix[rows]) * population.effects[shared(groups.index[rows])]
            ).sum(axis=1)
        integrand = Integrand(latent, None, {}, (mean, variance, 0.0, 0.0, 0.0))
        _, nodes, log_weights = integrand.quadrature(shared(value), self.parameters)
        weights = pt.exp(log_weights)
        deviations = nodes - (weights * nodes).sum(axis=1, keepdims=True)
        return 1 - (weights * deviations**2).sum(axis=1).mean() / variance


def _pivots(likelihood: LatentLikelihood) -> list[str]:
    given = None if likelihood.is_linear else likelihood.given_pivot()
    return [] if given is None else [str(given.pivot)]


def _store_groups(frame: pd.DataFrame, columns: Sequence[Any]) -> dict[str, Any]:
    """Keep the columns that form a few groups, for results `by=` group. Gives their labels."""
    labels, codes = {}, []
    for name in columns:
        column = frames.column(frame, frames.column_key(frame, name))
        if pd.api.types.infer_dtype(column).startswith("mixed"):
            # A spreadsheet's 1 and "1" are one group.
            numbers, unreadable = frames.parse_numbers(column)
            column = column.astype(str) if unreadable.any() else pd.Series(numbers)
        if column.nunique() <= _MOST_GROUPS:
            own, levels = pd.factorize(column, sort=True)
            labels[str(name)] = encode_index(pd.Index(levels))
            codes.append(own.astype(np.int8))
    if codes:
        pm.modelcontext(None).add_coord("grouping", list(labels))
        pm.Data("groups", np.column_stack(codes), dims=("row", "grouping"))
    return labels


def _report_together(key: str, variables: Sequence[TensorVariable]) -> None:
    """One variable, such as `error_sd`, for all the latents that have it."""
    model = pm.modelcontext(None)
    dims = [model.named_vars_to_dims.get(variable.name, [None])[0] for variable in variables]
    if None not in dims and key not in model.named_vars:
        labels = [label for dim in dims for label in model.coords[dim]]
        prefix = variables[0].name.removesuffix(key)
        dim = dimension(dims[0].rpartition(prefix)[2], labels, key)
        pm.Deterministic(key, pt.concatenate(variables), dims=dim)
