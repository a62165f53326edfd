"""What every builder records about the frame's rows and the units that they form."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from pytensor.tensor import TensorVariable

from kelley.data import frames
from kelley.data.labels import encode_index
from kelley.data.row_order import digests
from kelley.graph.precomputed import join_arrays, precompute, row_weights, shared
from kelley.graph.record import RECORD, UNIT_OF_ROW, encode_record


class Units:
    """Declares the dims `row` (of the frame) and `dim` (of the observed variable).

    `unit_of_row` is -1 for a row with nothing observed: its constant log-likelihood would break
    `az.loo`.
    """

    def __init__(self, unit_of_row: np.ndarray, dim: str = "person") -> None:
        model = pm.modelcontext(None)
        units, first_rows = np.unique(unit_of_row, return_index=True)
        self.first_rows = first_rows[units >= 0]
        self._is_every_row = np.array_equal(self.first_rows, np.arange(len(unit_of_row)))
        model.add_coord("row", length=len(unit_of_row))
        model.add_coord(dim, length=len(self.first_rows))
        pm.Data(UNIT_OF_ROW, unit_of_row, dims="row")
        self.row_weights = row_weights(len(unit_of_row))
        self.weights = self.of(self.row_weights)

    @classmethod
    def one_per_row(cls, is_observed: np.ndarray, dim: str = "person") -> Units:
        return cls(np.where(is_observed, np.cumsum(is_observed) - 1, -1), dim)

    def of(self, by_row: TensorVariable) -> TensorVariable:
        """Each unit's value of something that is stored by row."""
        return by_row if self._is_every_row else by_row[shared(self.first_rows)]

    def moments(
        self, matrix: np.ndarray, among: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> list[TensorVariable]:
        """The columns' means and a root `R` of their covariance `R.T @ R`, under any survey.

        `among` picks rows. With `groups`, the covariance is pooled within them.
        """
        chosen = slice(None) if among is None or among.all() else among

        def compute(weights: np.ndarray) -> list[np.ndarray]:
            rows, shares = matrix[chosen], weights[chosen] / weights[chosen].sum()
            centres = mean = shares @ rows
            if groups is not None:
                codes = groups[chosen]
                sums = [np.bincount(codes, shares * column) for column in rows.T]
                centres = (sums / np.maximum(np.bincount(codes, shares), 1e-300)).T[codes]
            return [mean, np.linalg.qr(np.sqrt(shares)[:, None] * (rows - centres), mode="r")]

        return precompute(compute, self.row_weights)

    def means(self, matrix: np.ndarray, among: np.ndarray) -> TensorVariable:
        """The means alone, which is far cheaper for a wide or boolean matrix."""

        def compute(weights: np.ndarray) -> list[np.ndarray]:
            shares = weights * among
            return [np.einsum("i,ij->j", shares / shares.sum(), matrix)]

        return precompute(compute, self.row_weights)[0]


def finish(
    builder: str,
    frame: pd.DataFrame,
    priors: Mapping[str, str],
    fields: Mapping[str, Any],
    per_person: tuple[str, ...] = (),
) -> None:
    """Store what result functions need to stand alone.

    `priors` gives the key of each variable that takes one.
    `per_person` names the variables that have an element for each person or unit.
    """
    record = {
        "builder": builder,
        "index": encode_index(frame.index),
        "digests": digests(frame),
        "trust": frames.trusted(frame),
        "priors": priors,
        "per_person": per_person,
        **fields,
    }
    pm.Data(RECORD, encode_record(record))
    model = pm.modelcontext(None)
    # Predictive sampling warns of any array behind a parameter that the fit does not hold.
    if (constants := join_arrays(model.free_RVs, "prior_constants")) is not None:
        model.register_data_var(constants)
    join_arrays(list(model.named_vars.values()), "model_data")
