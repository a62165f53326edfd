"""The results of `range_restriction`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from kelley.data import formulas, frames
from kelley.data.limits import refuse_many_draws
from kelley.graph.record import UNIT_OF_ROW
from kelley.results.reader import Fit
from kelley.results.summaries import THIN
from kelley.selection.applicant_moments import geometry, log_tilt, unpack
from kelley.selection.estimators import estimator_tables
from kelley.selection.likelihood import draw_outcome, outcome_logp


class SelectionFit(Fit):
    @cached_property
    def outcome(self) -> np.ndarray:
        """By row of the frame, with NaN for those who were not selected."""
        units = self.data(UNIT_OF_ROW)
        return np.where(units >= 0, self.observed[units, -1], np.nan)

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
        return unpack(self.draws("applicant_moments"), len(self.record["kept"]), 1.0, np)

    @property
    def has_extra_selector(self) -> bool:
        return len(self.labels("selection_term")) > len(self.labels("term"))

    @property
    def slopes(self) -> np.ndarray:
        """Draws of the outcome's slope on each stored column."""
        return self.draws("selection_coef" if self.has_extra_selector else "coef")

    def residual_sd(self, at: int | np.ndarray) -> np.ndarray | None:
        return self.draws("residual_sd")[at, None] if self.record["family"] == "gaussian" else None

    def estimator_tables(self, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
        return estimator_tables(self, rng)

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
        unseen = self.data("design")[~self.seen]

        def completed(at: int) -> np.ndarray:
            values = self.outcome.copy()
            values[~self.seen] = draw_outcome(rng, unseen @ self.slopes[at], self.residual_sd(at))
            return values

        return self.index, map(completed, chosen)

    def log_likelihood(self, of: str) -> xr.DataArray:
        is_everyone = of == "all" and not self.record["has_summary"]
        rows = np.flatnonzero(self.seen | is_everyone)
        design, outcome = self.data("design")[self.seen], self.outcome[self.seen]
        seen, slopes = np.flatnonzero(self.seen[rows]), self.slopes
        if is_everyone:
            _, inverse, _, to_tilt = geometry(self.basis, np.ones(len(rows)))
            whitened = np.asfortranarray(self.basis @ inverse)
            shifts = self.draws("applicants_z") / len(rows) ** 0.5
            tilts = unpack(shifts @ to_tilt, len(inverse), 0.0, np)

        def score(at: np.ndarray) -> np.ndarray:
            logp = np.zeros((len(at), len(rows)))
            if is_everyone:
                logp += log_tilt(whitened, tilts[at], shifts[at], np)
            logp[:, seen] += outcome_logp(outcome, slopes[at] @ design.T, self.residual_sd(at), np)
            return logp

        result = self.for_every_draw(score, rows.shape)
        return self.by_draw(result, ("person",), person=self.data(UNIT_OF_ROW)[rows])

    def predict(self, new_data: Any, rng: np.random.Generator) -> xr.DataArray:
        frame = frames.read_frame(new_data)
        refuse_many_draws(self.size, len(frame), THIN)
        recipe = self.record["recipes"]["design"]
        design = formulas.rebuild_design(recipe, frame, context=self.context)
        slopes, unknown = self.draws("coef"), np.zeros(self.size)
        if self.has_extra_selector:
            name = frames.column_key(frame, self.record["selected_on"])
            if frames.fold(name) in map(frames.fold, frame.columns):
                design, slopes = np.column_stack([design, frames.numbers(frame, name)]), self.slopes
            else:
                # Without the selector, its own part of the outcome is more noise.
                unknown = np.abs(self.slopes[:, -1]) * self.roots[:, -1, -1]

        def draw(at: np.ndarray, own: np.random.Generator) -> np.ndarray:
            predictor = slopes[at] @ design.T
            if unknown.any():
                predictor = own.normal(predictor, unknown[at, None])
            return draw_outcome(own, predictor, self.residual_sd(at))

        result = self.for_every_draw(draw, (len(frame),), rng)
        return self.by_draw(result, ("row",)).rename(self.record["outcome"])


READERS = {"range_restriction": SelectionFit}
