"""A formula's left side, read and checked."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kelley.data import formulas, frames
from kelley.regression.family import Family


class Outcome(NamedTuple):
    name: str
    values: np.ndarray
    """NaN where blank."""
    columns: list[str]

    def refuse_as_covariate(self, covariates: Collection[Any]) -> None:
        """A change score may still be regressed on its baseline."""
        if len(self.columns) == 1 and self.columns[0] in covariates:
            raise ValueError(
                f"{self.columns[0]!r} is on both sides: both the outcome and a predictor. Drop one."
            )

    def record(self) -> dict[str, Any]:
        return {"outcome": self.name, "outcome_columns": self.columns}


def read_outcome(
    left: str, frame: pd.DataFrame, family: Family, context: formulas.Context
) -> Outcome:
    values = family.read(left, frame, context=context)
    seen = values[~np.isnan(values)]
    if not len(seen):
        raise ValueError(f"The outcome {frames.show(left)} is blank in every row.")
    if not family.can_explain(seen):
        raise ValueError(
            f"The outcome {frames.show(left)} is constant ({seen[0]:g}), so there is nothing to "
            "explain. Check the column."
        )
    return Outcome(left, values, formulas.outcome_columns(left, frame))
