"""The results of `prepost`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from kelley.classical.estimates import regress, wald_rows
from kelley.data import formulas, frames
from kelley.data.limits import refuse_many_draws
from kelley.graph.record import UNIT_OF_ROW
from kelley.latent.prepost_likelihood import PrePostLikelihood
from kelley.results.reader import Fit
from kelley.results.summaries import THIN, model_rows

_LIKELIHOOD = PrePostLikelihood()


class PrePostFit(Fit):
    @cached_property
    def scores(self) -> np.ndarray:
        """The pretest and posttest of every row of the frame."""
        units = self.data(UNIT_OF_ROW)
        return np.where((units >= 0)[:, None], self.observed[units], np.nan)

    def estimator_tables(self, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
        (pre, post), design = self.scores.T, self.data("design")
        change, effects = post - pre, self.record["effects"]
        columns = [self.labels("term").index(term) for term in effects]

        def rows(
            estimator: str, names: list[str], y: np.ndarray, matrix: np.ndarray, at: list[int]
        ) -> pd.DataFrame:
            fit = regress(y, matrix, robust=True, survey=self.survey)
            estimates, errors = fit.coefficients[at], fit.standard_errors[at]
            return wald_rows(estimator, names, estimates, errors, fit.df)

        for term, column in zip(effects, design[:, columns].T, strict=True):
            own = np.where(column == 1, change, np.nan)
            # A dose has no treated group whose change could be quoted.
            if np.isin(column, (0, 1)).all() and np.isfinite(own).sum() > 1:
                yield rows("raw change", [term], own, design[:, :1], [0])
        if effects:
            yield rows("difference in differences", effects, change, design, columns)
        else:
            yield rows("raw change", ["mean_change"], change, design[:, :1], [0])
        paired, adjusted = post + 0 * pre, np.column_stack([design, np.nan_to_num(pre)])
        yield rows("ANCOVA", [*effects, "pre_slope"], paired, adjusted, [*columns, -1])
        first = self.draws("coef")[:, columns] if effects else self.draws("mean_change")
        draws = np.column_stack([first, self.draws("pre_slope")])
        yield model_rows([*(effects or ["mean_change"]), "pre_slope"], draws)

    def log_likelihood(self, of: str) -> xr.DataArray:
        has_data = ~np.isnan(self.scores)
        rows = np.flatnonzero(has_data[:, 1] if of == "outcome" else has_data.any(axis=1))
        data = {name: self.data(name)[rows] for name in self.record["recipes"]}
        scores = self.scores[rows]

        def score(at: np.ndarray) -> np.ndarray:
            first, second = _LIKELIHOOD.parts(scores, data, self.parameters(at), np)
            return second if of == "outcome" else first + second

        result = self.for_every_draw(score, rows.shape)
        return self.by_draw(result, ("person",), person=self.data(UNIT_OF_ROW)[rows])

    def predict(self, new_data: Any, rng: np.random.Generator) -> xr.DataArray:
        frame = frames.read_frame(new_data, keep_empty=self.record["treatment"] is None)
        refuse_many_draws(self.size, len(frame), THIN)
        pre_name, post_name = self.labels("column")
        may_be_blank = self.record["assignment"] != "pretest"
        pre = frames.numbers(frame, frames.column_key(frame, pre_name), allow_missing=may_be_blank)
        data = {
            name: formulas.rebuild_design(recipe, frame, context=self.context)
            for name, recipe in self.record["recipes"].items()
        }
        result = self.for_every_draw(
            lambda at, own: _LIKELIHOOD.draw_post(own, pre, data, self.parameters(at)),
            pre.shape,
            rng,
        )
        return self.by_draw(result, ("row",)).rename(post_name)
