"""The results of `prepost`."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from kelley.data import frames, screening
from kelley.latent.curve import Curve
from kelley.latent.measures.bounds import Bounds
from kelley.latent.posterior import People, log_likelihood_of
from kelley.latent.prepost_likelihood import PrePostLikelihood
from kelley.results.reader import Fit


class PrePostFit(Fit):
    @cached_property
    def likelihood(self) -> PrePostLikelihood:
        knots, bounds = self.record.get("knots"), self.record.get("bounds", (None, None))
        curve = Curve(np.array(knots)) if knots else None
        return PrePostLikelihood(
            len(self.labels("term")),
            curve,
            [x and Bounds(*x) for x in bounds],
            len(self.effects[""].groups.term_labels) if self.effects else 0,
        )

    def people(self, values: np.ndarray, data: Mapping[str, np.ndarray]) -> People:
        return People(
            self.likelihood.general, values, self.likelihood.stored(values[:, 0], data, np)
        )

    def parameters(self, at: int | np.ndarray) -> dict[str, np.ndarray]:
        return self.likelihood.renamed(super().parameters(at), np)

    @cached_property
    def fitted_people(self) -> People:
        data = {name: self.data(name) for name in self.record["recipes"]}
        return self.people(
            self.values, data | {k: v for x in self.effects.values() for k, v in x.arrays.items()}
        )

    def row_logp(self, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.fitted_people.logp(self.likelihood.renamed(parameters, np))

    def log_likelihood(self, of: str) -> xr.DataArray:
        return log_likelihood_of(self, self.fitted_people, of)

    def predict(self, new_data: Any, rng: np.random.Generator, is_mean: bool) -> xr.DataArray:
        frame, data, groups = self.new_rows(new_data, keep_empty=self.record["treatment"] is None)
        pre_name, post_name = self.labels("column")
        may_be_blank = self.record["assignment"] != "pretest" and not self.likelihood.curve
        key = frames.column_key(frame, pre_name)
        pre = screening.measurements(frame, key, allow_missing=may_be_blank)
        people = self.people(np.column_stack([pre, np.nan * pre]), data)
        general = people.likelihood
        bounds = general.outcome_bounds or Bounds()

        def logp(at: np.ndarray, effects: Mapping[str, np.ndarray]) -> np.ndarray:
            return people.logp(
                self.likelihood.renamed(Fit.parameters(self, at) | dict(effects), np)
            )

        fit = self.with_groups(groups, rng, logp)

        def draw(at: np.ndarray, own: np.random.Generator) -> np.ndarray:
            parameters = fit.parameters(at)
            true = people.given(parameters, people.uniforms(own, len(at))).draws
            mean, _ = general.predictor(true, people.data, parameters, np)
            sd = general.family_parameters(people.data, parameters, np)["residual_sd"]
            return bounds.expected(mean, sd) if is_mean else bounds.recorded(own.normal(mean, sd))

        return self.by_draw(self.for_every_draw(draw, pre.shape, rng), ("row",)).rename(post_name)
