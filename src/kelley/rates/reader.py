"""The results of `gamma_poisson` and `beta_binomial`."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import rcParams

from kelley.classical.estimates import interval_probability
from kelley.data import frames
from kelley.data.labels import decode_index, decode_label
from kelley.data.limits import refuse_many_draws
from kelley.rates.panels import STORED, Panel, read_panel
from kelley.rates.posterior import Population, Proportions, Rates
from kelley.results.batches import batches, in_threads
from kelley.results.new_groups import NewGroups
from kelley.results.reader import Fit
from kelley.results.summaries import THIN, interval

_CELLS_AT_ONCE, _CELLS_IN_ALL = 4_000_000, 20_000_000
_LEAST_THREADED = 2000


class CountFit(Fit):
    @cached_property
    def columns(self) -> dict[str, Any]:
        return {role: decode_label(name) for role, name in self.record["columns"].items()}

    @cached_property
    def unit_labels(self) -> pd.Index:
        return self.index if self.record["units"] is None else decode_index(self.record["units"])

    @cached_property
    def panel(self) -> Panel:
        cells, counts = self.data("cells"), np.full(len(self.data("size")), np.nan)
        counts[cells[cells >= 0]] = self.observed[cells >= 0]
        groups = self.effects[""].arrays if self.effects else {}
        return Panel(counts, **{name: self.data(name) for name in STORED}, groups=groups)

    @cached_property
    def population(self) -> Population:
        return self._population(self.panel)

    @cached_property
    def unit_weights(self) -> np.ndarray:
        return self.weights[self.panel.cells[:, 0]]

    def true_means(self, name: str | None) -> pd.DataFrame:
        # Intervals from moments need no draws, and are not kept.
        return self.true_values(name, None, from_moments=True)[["observed", "mean"]]

    def true_values(
        self, name: str | None, new_data: Any, from_moments: bool = False
    ) -> pd.DataFrame:
        self._refuse_name(name)
        if new_data is None:
            return self._true_values(self.unit_labels, self.population, from_moments)
        modelled = [self.columns.get(role) for role in ("outcome", "exposure", "trials")]
        frame, designs, groups = self.new_rows(new_data, frames.holds_only(new_data, modelled))
        panel, labels, periods = read_panel(
            frame, designs, self.columns, context=self.context, new_rows=True
        )
        if len(periods):
            if (unknown := (places := self._period_places(periods)) < 0).any():
                raise ValueError(
                    f"The fit has no effect for the periods {frames.listing(periods[unknown])}"
                    ". Refit with those rows."
                )
            panel = replace(panel, period_code=places[panel.period_code])
        population = self._population(panel)
        fit = self._among(groups, population, np.random.default_rng(0))
        return fit._true_values(labels, population, from_moments)

    def _true_values(
        self, labels: pd.Index, population: Population, from_moments: bool
    ) -> pd.DataFrame:
        kinds, kind_of_unit = population.distinct()
        # Among so many units the parameters are all but known, and the conjugate form holds.
        is_conjugate = (
            len(kinds) * self.size > _CELLS_IN_ALL
            and "drift_shape" not in self.record["parameters"]
            and rcParams["stats.ci_kind"] == "eti"
        )
        chosen = self.thinned(max(100 if is_conjugate else 400, _CELLS_IN_ALL // len(kinds)))
        step = _CELLS_AT_ONCE // (100 if is_conjugate else len(chosen)) * 4
        rng = np.random.default_rng(0)
        summaries = [
            self._summarise(
                population.subset(kinds[at : at + step]), chosen, rng, is_conjugate or from_moments
            )
            for at in range(0, len(kinds), step)
        ]
        table = pd.DataFrame(
            np.concatenate(summaries)[kind_of_unit],
            labels,
            ["mean", "sd", "lower", "upper", "weight"],
        )
        table.insert(0, "observed", population.panel.rates(population.panel.before))
        return table

    def true_value_draws(
        self, name: str | None, chosen: np.ndarray, rng: np.random.Generator
    ) -> tuple[pd.Index, Iterator[np.ndarray]]:
        self._refuse_name(name)
        return self.unit_labels, self.true_draws(self.population, chosen, rng)

    def true_draws(
        self, units: Population, chosen: np.ndarray, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        prepared = self._each(units, chosen, lambda own: (units.scale(own), units.sampler(own)))
        return (scale * draw(rng) for scale, draw in prepared)

    def log_likelihood(self, of: str) -> xr.DataArray:
        units = self.population.subset(np.flatnonzero(self.panel.has_data))
        result = self.for_every_draw(
            lambda at: np.array([units.logp(self.parameters(x)) for x in at]), units.events.shape
        )
        return self.by_draw(result, ("unit",), unit=np.arange(result.shape[1]))

    def predict(self, new_data: Any, rng: np.random.Generator, is_mean: bool) -> xr.DataArray:
        (frame, designs, groups), columns = self.new_rows(new_data), dict(self.columns)
        refuse_many_draws(self.size, len(frame), THIN)
        has_counts = set(self.record["outcome_columns"]) <= set(map(str, frame.columns))
        if columns["unit"] is not None or not has_counts:
            columns["outcome"] = None
        panel, labels, periods = read_panel(
            frame, designs, columns, context=self.context, new_rows=True, predicting=True
        )
        new = self._population(panel)
        # A unit that was fitted brings its history. Any other has only its new rows.
        places = np.full(len(labels), -1)
        if columns["unit"] is not None:
            places = frames.match_labels(self.unit_labels, labels, columns["unit"])
        known = self.population.subset(places[places >= 0]) if (places >= 0).any() else None
        effects = self._period_effects(periods, rng) if len(periods) else None
        result, later = np.empty((self.size, len(frame))), self
        if effects is not None:
            later = self.with_draws({"period_effect": effects})
        later = later._among(groups, new, rng)
        for at in range(self.size):
            fitted, future = self.parameters(at), later.parameters(at)
            latents = new.sampler(future)(rng)
            if known is not None:
                latents[places >= 0] = known.sampler(fitted)(rng)
            result[at] = (
                new.expected_rows(latents, future)
                if is_mean
                else new.draw_rows(latents, future, rng)
            )
        return self.by_draw(result, ("row",)).rename(self.columns["outcome"])

    def row_logp(self, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        return _by_row(self.population, parameters)

    def _among(self, groups: NewGroups, units: Population, rng: np.random.Generator) -> Self:
        """The fit, with the effects of the groups that some new units are in."""
        panel = units.panel
        for codes in groups.new_codes:
            first = codes[panel.cells[panel.unit_code, 0]]
            if ((codes != first) & panel.has_data[panel.unit_code]).any():
                raise ValueError(
                    "A unit's counts span several groups, some of them new. Refit with those rows."
                )

        def logp(at: np.ndarray, effects: Mapping[str, np.ndarray]) -> np.ndarray:
            own = ({name: x[:, k, 0] for name, x in effects.items()} for k in range(len(at)))
            return np.array(
                [_by_row(units, self.parameters(one) | x) for one, x in zip(at, own, strict=True)]
            )

        return self.with_groups(groups, rng, logp if panel.seen.any() else None)

    def _each(self, units: Population, chosen: np.ndarray, work: Callable) -> Iterator[Any]:
        """`work` for each chosen draw's parameters, on threads where its arrays are long enough."""

        def run(batch: np.ndarray) -> list[Any]:
            return [work(self.parameters(at)) for at in batch]

        is_long = units.counts.size >= _LEAST_THREADED
        runs = (in_threads if is_long else map)(run, batches(chosen, len(units.events)))
        return itertools.chain.from_iterable(runs)

    def _population(self, panel: Panel) -> Population:
        return Rates(panel) if self.builder == "gamma_poisson" else Proportions(panel)

    def _period_places(self, periods: pd.Index) -> np.ndarray:
        return frames.match_labels(
            decode_index(self.record["periods"]), periods, self.columns["period"]
        )

    def _period_effects(self, periods: pd.Index, rng: np.random.Generator) -> np.ndarray:
        """By draw. New periods follow the last, in steps as large as the fitted ones."""
        fitted, places = self.draws("period_effect"), self._period_places(periods)
        steps = np.diff(fitted, axis=1)
        size = np.sqrt((steps**2).sum(axis=1, keepdims=True) / max(steps.shape[1], 1))
        walk = size * rng.standard_normal((self.size, np.count_nonzero(places < 0)))
        effects = fitted[:, places]
        effects[:, places < 0] = fitted[:, -1:] + walk.cumsum(axis=1)
        return effects

    def _summarise(
        self, units: Population, chosen: np.ndarray, rng: np.random.Generator, from_moments: bool
    ) -> np.ndarray:
        count = len(units.events)
        first, sums = units.moments(self.parameters(chosen[0]))[0], np.zeros((4, count))
        for mean, variance, weight in self._each(units, chosen, units.moments):
            sums += mean - first, (mean - first) ** 2, variance, weight
        moved, squared, within, weight = sums / len(chosen)
        mean, variance = first + moved, within + np.maximum(squared - moved**2, 0)
        if from_moments:
            tail = (1 - interval_probability()) / 2
            ends = np.array([units.quantile(mean, variance, share) for share in (tail, 1 - tail)])
        else:
            ends = interval(
                np.fromiter(self.true_draws(units, chosen, rng), (float, (count,)), len(chosen))
            )
        return np.column_stack([mean, np.sqrt(variance), *ends, weight])

    def _refuse_name(self, name: str | None) -> None:
        if name is not None:
            raise ValueError(f"`{self.builder}` has one true value for each unit. Omit `name`.")


def _by_row(units: Population, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
    """Each unit's log-likelihood, in its first row."""
    return np.bincount(units.panel.cells[:, 0], units.logp(parameters), len(units.panel.counts))


BY_BUILDER = {"gamma_poisson": CountFit, "beta_binomial": CountFit}
