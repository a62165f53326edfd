"""The latents of `mese` and `true_score`: their measures, priors and reported quantities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.data import frames
from kelley.data.factors import column_key
from kelley.data.formulas import Design
from kelley.data.labels import encode_index
from kelley.data.limits import refuse_large_data
from kelley.graph.observed import observe
from kelley.graph.precomputed import shared
from kelley.graph.units import Units
from kelley.latent.builders.reliability import (
    conditional_reliability,
    implied_error_variance,
    mean_error_variance,
)
from kelley.latent.likelihood import Latent, LatentLikelihood
from kelley.latent.measures.items import Items
from kelley.latent.measures.measure import Measure
from kelley.latent.measures.score import Score
from kelley.regression.predictor import PRIOR_WIDTH
from kelley.regression.priors import POSITIVE, Priors, dimension, from_prior

_MOST_GROUPS = 60
_RESERVED = frozenset(
    [
        "chain",
        "draw",
        "row",
        "person",
        "column",
        "term",
        "latent",
        "item",
        "score",
        "observed",
        "design",
        "conditioning",
        "reference",
        "coef",
        "conditioning_coef",
        "effect_per_sd",
        "latent_sd",
        "latent_corr",
        "residual_sd",
        "reliability",
        "error_sd",
        "paradox_gap",
        "discrimination",
        "difficulty",
        "guessing",
        "threshold",
        "loading",
        "Intercept",
    ]
)


def check_latents(latent: Any) -> dict[str, Measure]:
    example = 'such as `latent={"skill": kl.Items(columns)}`'
    if not isinstance(latent, Mapping):
        raise TypeError(f"`latent` must be a dict from name to measure, {example}.")
    for name, measure in latent.items():
        if not isinstance(measure, Measure):
            raise TypeError(f"`latent[{name!r}]` must be a measure, {example}, not {measure!r}.")
        if not isinstance(name, str) or name in _RESERVED or set(name) & set("[]/,"):
            raise ValueError(
                f"A latent cannot be called {name!r}: the model uses that name, or it is not "
                "text, or it holds a bracket, slash or comma. Rename it."
            )
    return dict(latent)


def bind_latents(
    measures: Mapping[str, Measure], frame: pd.DataFrame, taken: Sequence[str] = ()
) -> tuple[list[Latent], np.ndarray]:
    """The latents, and all their measures' values side by side."""
    columns = [*(str(c) for measure in measures.values() for c in measure.columns), *taken]
    refuse_large_data(len(frame), len(columns))
    if repeated := [name for name in dict.fromkeys(columns) if columns.count(name) > 1]:
        raise ValueError(
            f"{frames.listing(repeated)} is used twice among the measures and the outcome, which "
            "would count it twice. Give each column one role."
        )
    latents, blocks = [], [np.empty((len(frame), 0))]
    for name, measure in measures.items():
        bound, values = measure.bind(frame)
        latents.append(Latent(name, bound, sum(block.shape[1] for block in blocks)))
        blocks.append(values)
    return latents, np.column_stack(blocks)


def refuse_reuse(latents: Sequence[Latent], covariates: Sequence[str]) -> None:
    for latent in latents:
        if both := [column for column in latent.measure.columns if column in covariates]:
            raise ValueError(
                f"{frames.listing(both)} both measures {latent.name!r} and is a covariate. Write "
                f"{latent.name!r} in the formula in its place."
            )


class LatentModel:
    """Adds the latent half of a model to the model in context, step by step."""

    def __init__(
        self,
        frame: pd.DataFrame,
        likelihood: LatentLikelihood,
        values: np.ndarray,
        designs: Mapping[str, tuple[Design, str]],
        priors: Priors,
        marginalize: bool,
    ) -> None:
        """`designs` gives each stored matrix with its dim. The last one conditions the latents."""
        self.frame, self.values, self.priors = frame, values, priors
        self.names = [latent.name for latent in likelihood.latents]
        self.own_priors = [name for name in self.names if priors.has(name)]
        is_explicit = not marginalize or self.own_priors
        self.likelihood = (
            replace(likelihood, sampled=self.names) if is_explicit else likelihood.integrated()
        )
        self.conditioning = [*designs.values()][-1][0].matrix
        self.parameters: dict[str, TensorVariable] = {}
        self.is_observed = ~np.isnan(values).all(axis=1)
        if not self.is_observed.any():
            raise ValueError("Every measure is blank in every row. Check the columns.")
        self.units = Units.one_per_row(self.is_observed)

        self.stored = {}
        for name, (design, dim) in designs.items():
            pm.modelcontext(None).add_coord(dim, design.terms)
            self.stored[name] = pm.Data(name, design.matrix, dims=("row", dim))
        grouping = [column for design, _ in designs.values() for column in design.columns]
        for latent in likelihood.latents:
            if isinstance(latent.measure, Score):
                self._store_errors(latent.name, latent.measure)
                grouping += [latent.measure.within] * (latent.measure.within is not None)
        self.groups = _store_groups(frame, list(dict.fromkeys(grouping)))

    def add_latents(self, coefficients: TensorVariable) -> None:
        """Add the latents and their measures, given regression `coefficients` (latent, term)."""
        pm.modelcontext(None).add_coord("latent", self.names)
        self.coefficients = coefficients
        self._add_spread()
        normal = self.likelihood.prior(self.likelihood.data(self.stored), self.parameters)
        self.draws = {}
        for name in self.likelihood.sampled:
            moments = {"mu": normal.means[name], "sigma": pt.sqrt(normal.variance(name))}
            prior = self.priors.given(name) if name in self.own_priors else pm.Normal
            if not callable(prior):
                raise TypeError(
                    f"`priors[{name!r}]` must be a function `(name, mu=, sigma=, dims=)`."
                )
            value = from_prior(prior, f"`priors[{name!r}]`", name, ("row",), **moments)
            if name not in pm.modelcontext(None).named_vars:
                value = pm.Deterministic(name, value, dims="row")
            self.draws[name], self.parameters[name] = value, self.units.of(value)
            normal = normal.given(name, value)
        self._add_measures()

    def true_variance(
        self, at: int, among: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> TensorVariable:
        """A latent's variance among some rows, or pooled within groups, covariates included."""
        name = self.names[at]
        if name in self.own_priors:
            # Under a user's distribution, `latent_sd` is a scale and need not be an SD.
            rows = np.arange(len(self.frame)) if among is None else np.flatnonzero(among)
            codes = np.zeros(len(rows), int) if groups is None else groups[rows]
            draws, sizes = self.draws[name][shared(rows)], np.maximum(np.bincount(codes), 1.0)
            means = pt.zeros(len(sizes))[shared(codes)].inc(draws) / shared(sizes)
            return ((draws - means[shared(codes)]) ** 2).mean()
        _, root = self.units.moments(self.conditioning, among, groups)
        return self.parameters["latent_sd"][at] ** 2 + ((root @ self.coefficients[at]) ** 2).sum()

    def observe(self, columns: Sequence[str]) -> None:
        pm.modelcontext(None).add_coord("column", columns)
        observe(
            self.likelihood,
            self.values if self.is_observed.all() else self.values[self.is_observed],
            weights=self.units.weights,
            data=self.likelihood.data({k: self.units.of(v) for k, v in self.stored.items()}),
            parameters=self.parameters,
            dims=("person", "column"),
        )

    def record(self) -> dict[str, Any]:
        likelihood = self.likelihood
        return {
            "family": likelihood.family,
            "factors": likelihood.factors,
            "plain": list(likelihood.plain),
            "latents": [_describe(latent) for latent in likelihood.latents],
            "sampled": list(likelihood.sampled),
            "own_priors": self.own_priors,
            "groups": self.groups,
            "stored": list(self.stored),
            "parameters": list(self.parameters),
        }

    def _store_errors(self, name: str, score: Score) -> None:
        errors = None if score.se is None else score.errors(self.frame)
        is_exact = score.reliability == 1 or (errors is not None and (errors == 0).any())
        if is_exact and name in self.likelihood.sampled:
            raise ValueError(
                f"{name!r} has exact values (reliability 1 or an SE of 0), which leave nothing to "
                "sample. Use `marginalize=True` with no prior on the latent itself."
            )
        if errors is not None and score.has_row_errors:
            finite = np.where(np.isinf(errors), 0.0, errors)
            self.stored[f"{name}_se"] = pm.Data(f"{name}_se", finite, dims="row")

    def _add_spread(self) -> None:
        measures = [latent.measure for latent in self.likelihood.latents]
        is_free = np.array([measure.sets_scale for measure in measures])
        widths = shared([PRIOR_WIDTH * m.unit for m in measures if m.sets_scale])

        def sd_prior(name: str, dims: Any) -> TensorVariable:
            if is_free.all():
                return pm.HalfNormal(name, widths, dims=dims)
            ones = shared(np.ones(len(measures)))
            if not is_free.any():
                return ones
            return ones[np.flatnonzero(is_free)].set(pm.HalfNormal(f"{name}_free", widths))

        self.parameters["latent_sd"] = self.priors.variable(
            "latent_sd", sd_prior, self.names, dim="latent", bounds=POSITIVE
        )
        if pairs := [", ".join(pair) for pair in combinations(self.names, 2)]:
            self.parameters["latent_corr"] = self.priors.variable(
                "latent_corr", self._correlation_prior, pairs, dim="latent_pair", bounds=(-1, 1)
            )

    def _correlation_prior(self, name: str, dims: Any) -> TensorVariable:
        """Uniform over correlation matrices (LKJ with shape 1), through partial correlations."""
        count = len(self.names)
        pairs = list(combinations(range(count), 2))
        shape = np.array([(count - first) / 2 for first, _ in pairs])
        shares = pm.Beta(f"{name}_partial", shape, shape, dims=dims)
        partial = {pair: 2 * shares[at] - 1 for at, pair in enumerate(pairs)}
        correlations = []
        for first, second in pairs:
            value = partial[first, second]
            for earlier in reversed(range(first)):
                left, right = partial[earlier, first], partial[earlier, second]
                value = value * pt.sqrt((1 - left**2) * (1 - right**2)) + left * right
            correlations.append(value)
        return pt.stack(correlations)

    def _add_measures(self) -> None:
        kinds = [type(latent.measure) for latent in self.likelihood.latents]
        latents, shared_keys = [], dict[str, list[TensorVariable]]()
        for at, latent in enumerate(self.likelihood.latents):
            measure, is_one_of_several = latent.measure, kinds.count(kinds[at]) > 1
            priors = self.priors.prefixed(f"{latent.name}_" if is_one_of_several else "")
            if isinstance(measure, Score) and measure.reliability is not None:
                made = measure.parameters(priors, implied_error_variance(self, at, measure))
            elif isinstance(measure, Score) and measure.has_row_errors:
                made = measure.parameters(priors, mean_error_variance(self, measure))
            else:
                made = measure.parameters(priors)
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
        reliabilities = [conditional_reliability(self, at) for at in range(len(latents))]
        self.reliability = pm.Deterministic("reliability", pt.stack(reliabilities), dims="latent")


def _store_groups(frame: pd.DataFrame, columns: Sequence[Any]) -> dict[str, Any]:
    """Keep the columns that form a few groups, for results `by=` group. Gives their labels."""
    labels, codes = {}, []
    for name in columns:
        column = frames.column(frame, column_key(frame, name))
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


def _describe(latent: Latent) -> dict[str, Any]:
    measure = latent.measure
    description: dict[str, Any] = {"name": latent.name, "variables": dict(latent.variables)}
    if isinstance(measure, Items) and type(measure) is Items:
        return description | {"items": measure.table.to_json()}
    if isinstance(measure, Score) and type(measure) is Score:
        return description | {"score": measure.to_json()}
    return description | {"custom": type(measure).__name__}
