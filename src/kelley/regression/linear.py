"""A design times its coefficients, for NumPy or PyTensor."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from pytensor.tensor import TensorVariable

from kelley.graph.precomputed import Values, shared

_LEAST_COLUMNS, _LEAST_SAVING = 40, 8
COLUMNS = "_columns"
"""Ends the name of the array that says which coefficient each value multiplies."""


def linear(matrix: Any, coef: Any) -> Any:
    """Each row's linear predictor; by draw too, if `coef` has the shape (term, draw, 1)."""
    return matrix @ coef if coef.ndim == 1 else coef[..., 0].T @ matrix.T


def linear_in(data: Mapping[str, Any], name: str, coef: Any) -> Any:
    """`linear` of the matrix of that name, which may be sparse, as `compressed` leaves it."""
    if (columns := data.get(name + COLUMNS)) is None:
        return linear(data[name], coef)
    if coef.ndim == 1:
        return (data[name] * coef[columns]).sum(axis=1)
    return sum(x * element(coef, at) for x, at in zip(data[name].T, columns.T, strict=True))


def element(values: Any, index: Any) -> Any:
    """By row; and by draw too, if `values` has the shape (element, draw, 1)."""
    return values[index] if values.ndim == 1 else values[..., 0].T[:, index]


def compressed(
    data: Mapping[str, TensorVariable], names: Collection[str]
) -> dict[str, TensorVariable]:
    """Each named matrix that is mostly zeros, as a few values for each row and their columns."""
    result, names = dict(data), [name for name in names if name in data]
    for name, matrix in zip(names, Values().of([data[name] for name in names]), strict=True):
        if matrix.shape[1] < _LEAST_COLUMNS:
            continue
        is_kept = matrix != 0
        is_kept[:, is_kept.mean(axis=0) > 0.1] = True
        if _LEAST_SAVING * (width := is_kept.sum(axis=1).max()) <= matrix.shape[1]:
            columns = np.argsort(~is_kept, axis=1, kind="stable")[:, :width]
            values = np.take_along_axis(matrix, columns, axis=1)
            result[name], result[name + COLUMNS] = shared(values), shared(columns)
    return result
