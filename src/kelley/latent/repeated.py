"""`unit=`: people who have several rows, and one true value of each latent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kelley.data import frames
from kelley.data.collinearity import dependencies
from kelley.data.formulas import Design
from kelley.latent.measures.measure import Measure

UNIT_CODE = "unit_code"


@dataclass(frozen=True, eq=False)
class Repeated:
    name: str
    codes: np.ndarray
    labels: pd.Index

    @classmethod
    def read(cls, frame: pd.DataFrame, unit: Any) -> Repeated:
        key = frames.column_key(frame, unit)
        codes, labels = frames.groups(frame, key)
        return cls(str(unit), codes, labels.rename(key))

    @cached_property
    def first(self) -> np.ndarray:
        """Each unit's first row."""
        return np.unique(self.codes, return_index=True)[1]

    def is_constant(self, by_row: np.ndarray) -> Any:
        """Within every unit: of a vector, or of each column."""
        return (by_row == by_row[self.first][self.codes]).all(axis=0)

    def measured_once(self, frame: pd.DataFrame, measures: Iterable[Measure]) -> pd.DataFrame:
        """The frame with each unit's measures in its first row alone, so that they count once."""
        frame, is_first = frame.copy(deep=False), np.isin(np.arange(len(frame)), self.first)
        names = dict.fromkeys(name for x in measures for name in x.frame_columns())
        for name in (name for name in names if name in frame):
            series = frames.column(frame, name)
            is_blank = frames.blanks(series)
            source = (
                pd.Series(np.arange(len(frame)))
                .mask(is_blank)
                .groupby(self.codes)
                .transform("first")
            )
            own = series.iloc[source.fillna(0).astype(int)].set_axis(series.index)
            differs = (
                series.astype(object).mask(is_blank, 0) != own.astype(object).mask(is_blank, 0)
            ).to_numpy()
            problem = (
                f"an earlier row of the same {frames.show(self.name)} has another value, but a "
                "unit is measured once. Correct one, or give each occasion a column and list them "
                "as replicates"
            )
            frames.refuse_rows(frame, differs, name, series, problem)
            frame[name] = own.astype(object if own.dtype == bool else own.dtype).where(
                is_first & source.notna().to_numpy()
            )
        return frame

    def means(self, matrix: np.ndarray) -> np.ndarray:
        """Each row's unit's means of the columns."""
        means = pd.DataFrame(matrix).groupby(self.codes).transform("mean").to_numpy()
        return np.where(self.is_constant(matrix), matrix, means)

    def averaged(self, design: Design) -> Design:
        """The terms' means in each unit, without those that then repeat others."""
        matrix, is_own = self.means(design.matrix), self.is_constant(design.matrix)
        redundant = [at for at, _ in dependencies(np.round(matrix[self.first], 12))]
        kept = np.delete(np.arange(matrix.shape[1]), redundant).tolist()
        by_term: Mapping[str, Any] = {
            "terms": tuple(
                design.terms[at] if is_own[at] else f"mean({design.terms[at]})" for at in kept
            ),
            "formula_terms": tuple(design.formula_terms[at] for at in kept),
            "latent_factors": ((),) * len(kept),
        }
        return replace(
            design, matrix=matrix[:, kept], recipe=design.recipe | {"kept": kept}, **by_term
        )
