"""Ordered categories, with `P(outcome <= k) = logistic(cutpoint[k] - predictor)`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from pytensor.tensor import TensorVariable
from scipy import special

from kelley.classical.glm import Regression
from kelley.classical.ordinal import regress_ordinal
from kelley.data import formulas, frames
from kelley.data.labels import decode_label, encode_label
from kelley.graph.special import as_data, functions
from kelley.kernels import outcomes
from kelley.regression.family import Family, KernelForm, Parameters
from kelley.regression.linear import element
from kelley.regression.ordered import add_ordered
from kelley.regression.priors import Priors

MOST_CATEGORIES = 50


@dataclass(frozen=True)
class Ordinal(Family):
    """Numbers stand for themselves. An ordered categorical's `labels` are coded from 0."""

    levels: tuple[float, ...] = ()
    labels: tuple[Any, ...] = ()
    name, kernel, has_intercept = "ordinal", outcomes.ORDINAL, False

    def settled(self, left: str, frame: pd.DataFrame, priors: Priors) -> Family:
        if frames.column_key(frame, left) not in frame:
            return self
        column = frames.column(frame, frames.column_key(frame, left))
        if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
            return replace(self, labels=tuple(column.cat.remove_unused_categories().cat.categories))
        if frames.parse_numbers(column)[1].any():
            raise ValueError(
                f"The order of the labels in {frames.show(left)} would be a guess. Code them as "
                "numbers, or use `pd.Categorical(column, [lowest, ..., highest], ordered=True)`."
            )
        return self

    def with_values(self, values: np.ndarray, name: str) -> Family:
        levels = np.unique(values[~np.isnan(values)])
        if len(levels) > MOST_CATEGORIES:
            raise ValueError(
                f"The outcome {frames.show(name)} has {len(levels):,} different values, over the "
                f'limit of {MOST_CATEGORIES}. Merge categories, or use `family="gaussian"`.'
            )
        return replace(self, levels=tuple(levels.tolist()))

    def to_record(self) -> dict[str, Any]:
        return {"levels": self.levels, "labels": list(map(encode_label, self.labels))}

    def from_record(self, saved: Mapping[str, Any]) -> Family:
        return Ordinal(tuple(saved["levels"]), tuple(map(decode_label, saved["labels"])))

    def read(self, left: str, frame: pd.DataFrame, **options: Any) -> np.ndarray:
        given: Any
        if self.labels:
            given = frames.column(frame, frames.column_key(frame, left))
            codes = pd.Index(self.labels).get_indexer(given.astype(object))
            values = np.where(frames.blanks(given), np.nan, codes)
        else:
            given = values = formulas.outcome(left, frame, **options)
        if self.levels:
            problem = f"the fit has only {frames.listing(self.labels or self.levels)}. Recode it"
            is_new = ~np.isnan(values) & ~np.isin(values, self.levels)
            frames.refuse_rows(frame, is_new, left, given, problem)
        return values

    def regress(self, values: np.ndarray, matrix: np.ndarray, **options: Any) -> Regression:
        return regress_ordinal(values, matrix, **options)

    def residual_variance(self, values: np.ndarray, parameters: Parameters) -> Any:
        return np.pi**2 / 3

    def link_scale(self, values: np.ndarray) -> tuple[float, float]:
        return 0.0, 1.0

    def add_parameters(
        self, priors: Priors, values: np.ndarray, centre: Any = 0.0
    ) -> dict[str, TensorVariable]:
        names = [x if isinstance(x, str) else frames.show(x) for x in self.labels or self.levels]
        labels, count = list(map("|".join, pairwise(names))), len(names) - 1

        def default(name: str, dims: Any) -> TensorVariable:
            return add_ordered(name, np.arange(count) - count // 2, centre, 1.0, dims)

        options: dict[str, Any] = {"dim": "category_step", "ordered": np.zeros(count, int)}
        return {"cutpoint": priors.variable("cutpoint", default, labels, **options)}

    def kernel_form(
        self, values: Any, offset: Any, slope: Any, parameters: Parameters, xp: Any
    ) -> KernelForm:
        cutpoints = parameters["cutpoint"]
        category = (values[:, None] > as_data(self.levels[:-1], xp)).sum(axis=1)
        ends = outcomes.OPEN_END + 0 * cutpoints[:1]
        widths = xp.concatenate([ends, cutpoints[1:] - cutpoints[:-1], ends])
        # The lowest category has no lower cutpoint, so it is turned round.
        sign, lower = (
            xp.where(category > 0, 1.0, -1.0),
            element(cutpoints, xp.maximum(category - 1, 0)),
        )
        constant = element(xp.log(-xp.expm1(-widths)), category)
        return KernelForm(
            sign * (offset - lower), sign * slope, element(widths, category), constant
        )

    def kernel_logp(self, values: Any, predictor: Any, shape: Any, xp: Any) -> Any:
        return -functions(xp).softplus(-predictor) - functions(xp).softplus(predictor - shape)

    def mean(self, predictor: np.ndarray, parameters: Parameters) -> np.ndarray:
        steps = zip(np.diff(self.levels), parameters["cutpoint"], strict=True)
        lowest = np.full_like(predictor, self.levels[0])
        return sum((rise * special.expit(predictor - cut) for rise, cut in steps), lowest)

    def draw(
        self, rng: np.random.Generator, predictor: np.ndarray, parameters: Parameters
    ) -> np.ndarray:
        liability = rng.logistic(predictor)
        return np.take(self.levels, sum(liability > cut for cut in parameters["cutpoint"]))


FAMILY = Ordinal()
