"""The results of `prepost`."""

from typing import Any

import numpy as np
import xarray as xr

from kelley.data import formulas, frames
from kelley.latent.prepost_likelihood import PrePostLikelihood
from kelley.results.reader import Fit

_LIKELIHOOD = PrePostLikelihood()


class PrePostFit(Fit):
    def log_likelihood(self, of: str) -> xr.DataArray:
        has_data = ~np.isnan(self.values)
        rows = np.flatnonzero(has_data[:, 1] if of == "outcome" else has_data.any(axis=1))
        data = {name: self.data(name)[rows] for name in self.record["recipes"]}
        scores = self.values[rows]

        def score(at: np.ndarray) -> np.ndarray:
            first, second = _LIKELIHOOD.parts(scores, data, self.parameters(at), np)
            return second if of == "outcome" else first + second

        return self.by_person(score, rows)

    def predict(self, new_data: Any, rng: np.random.Generator, is_mean: bool) -> xr.DataArray:
        frame, data = self.new_rows(new_data, keep_empty=self.record["treatment"] is None)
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
