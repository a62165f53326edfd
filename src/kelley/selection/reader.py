"""The results of `range_restriction`."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from kelley.data import frames, screening
from kelley.regression.family import Family
from kelley.regression.groups import group_part
from kelley.results.batches import as_batch
from kelley.results.reader import Fit
from kelley.selection.applicant_moments import (
    geometry,
    layout_of,
    log_tilt,
    places,
    shift_and_tilt,
    unpack,
)
from kelley.selection.likelihood import FAMILIES, outcome_predictor


class SelectionFit(Fit):
    @cached_property
    def outcome(self) -> np.ndarray:
        """By row of the frame, with NaN for those who were not selected."""
        return self.values[:, -1]

    @cached_property
    def seen(self) -> np.ndarray:
        return ~np.isnan(self.outcome)

    @cached_property
    def basis(self) -> np.ndarray:
        """The intercept and the independent columns."""
        return self.data("design")[:, self.record["kept"]]

    @cached_property
    def roots(self) -> np.ndarray:
        """For each draw, the `moment_root` of the basis among applicants."""
        return unpack(self.draws("applicant_moments"), places(len(self.record["kept"])), 1.0, np)

    @property
    def has_extra_selector(self) -> bool:
        return len(self.labels("selection_term")) > len(self.labels("term"))

    @property
    def slopes(self) -> np.ndarray:
        """Draws of the outcome's slope on each stored column."""
        return self.draws("selection_coef" if self.has_extra_selector else "coef")

    @property
    def family(self) -> Family:
        return FAMILIES[self.record["family"]]

    def parameters(self, at: int | np.ndarray) -> dict[str, np.ndarray]:
        """What the outcome's distribution depends on."""
        names = ["residual_sd"] * self.family.is_normal + [x.name for x in self.effects.values()]
        draws = {"slopes": self.slopes[at]} | {name: self.draws(name)[at] for name in names}
        return {name: as_batch(x) for name, x in draws.items()} if np.ndim(at) else draws

    @cached_property
    def mean_parameters(self) -> dict[str, np.ndarray]:
        return {
            name: x.mean(axis=(-2, -1)) for name, x in self.parameters(np.arange(self.size)).items()
        }

    def designs(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        groups = self.effects[""].arrays if self.effects else {}
        return {name: x[rows] for name, x in ({"design": self.data("design")} | groups).items()}

    def row_logp(self, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        logp, predictor = (
            np.zeros(len(self.seen)),
            outcome_predictor(self.designs(self.seen), parameters),
        )
        logp[self.seen] = self.family.logp(self.outcome[self.seen], predictor, parameters, np)
        return logp

    def true_values(self, name: str | None, new_data: Any) -> pd.DataFrame:
        raise ValueError(
            "`true_values` does not apply to a fit of `range_restriction`, which has no true "
            "scores. `plausible_values` imputes the unseen outcomes, and `predict` new ones."
        )

    def true_value_draws(
        self, name: str | None, chosen: np.ndarray, rng: np.random.Generator
    ) -> tuple[pd.Index, Iterator[np.ndarray]]:
        if name not in (None, self.record["outcome"]):
            raise ValueError(f"`name` can only be the outcome, {self.record['outcome']!r}.")
        if self.seen.all():
            raise ValueError(
                "Every row has its outcome, so there is nothing to impute. `predict` draws "
                "outcomes for rows that you give it."
            )
        unseen = self.designs(~self.seen)

        def completed(at: int) -> np.ndarray:
            values, parameters = self.outcome.copy(), self.parameters(at)
            predictor = outcome_predictor(unseen, parameters)
            values[~self.seen] = self.family.draw(rng, predictor, parameters)
            return values

        return self.index, map(completed, chosen)

    def log_likelihood(self, of: str) -> xr.DataArray:
        is_everyone = of == "all" and not self.record["has_summary"]
        rows = np.flatnonzero(self.seen | is_everyone)
        designs, outcome = self.designs(self.seen), self.outcome[self.seen]
        seen = np.flatnonzero(self.seen[rows])
        if is_everyone:
            _, inverse, _, to_tilt = geometry(self.basis, np.ones(len(rows)))
            whitened = np.asfortranarray(self.basis @ inverse)
            sample = {"whitener": inverse, "to_tilt": to_tilt, **layout_of(len(inverse))}
            shifts, tilts = shift_and_tilt(
                sample | {"moments": self.draws("applicant_moments")}, np
            )

        def score(at: np.ndarray) -> np.ndarray:
            logp = np.zeros((len(at), len(rows)))
            if is_everyone:
                logp += log_tilt(whitened, shifts[at], tilts[at], np)
            parameters = self.parameters(at)
            predictor = outcome_predictor(designs, parameters)
            logp[:, seen] += self.family.logp(outcome, predictor, parameters, np)
            return logp

        return self.by_person(score, rows)

    def predict(self, new_data: Any, rng: np.random.Generator, is_mean: bool) -> xr.DataArray:
        frame, designs, groups = self.new_rows(new_data)
        design, fit = designs["design"], self.with_groups(groups, rng)
        slopes, unknown = self.draws("coef"), np.zeros(self.size)
        if self.has_extra_selector:
            name = frames.column_key(frame, self.record["selected_on"])
            if frames.fold(name) in map(frames.fold, frame.columns):
                design, slopes = (
                    np.column_stack([design, screening.measurements(frame, name)]),
                    self.slopes,
                )
            else:
                # Without the selector, its own part of the outcome is more noise.
                unknown = np.abs(self.slopes[:, -1]) * self.roots[:, -1, -1]

        def draw(at: np.ndarray, own: np.random.Generator) -> np.ndarray:
            predictor = slopes[at] @ design.T + group_part(designs, fit.parameters(at))
            if is_mean:
                blur = 1.0 if self.family.is_normal else np.hypot(1.0, unknown[at, None])
                return self.family.mean(predictor / blur, self.parameters(at))
            if unknown.any():
                predictor = own.normal(predictor, unknown[at, None])
            return self.family.draw(own, predictor, self.parameters(at))

        result = self.for_every_draw(draw, (len(frame),), rng)
        return self.by_draw(result, ("row",)).rename(self.record["outcome"])


BY_BUILDER = {"range_restriction": SelectionFit}
