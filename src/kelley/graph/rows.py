"""Fewer, weighted rows with exactly the log-likelihood of the originals."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pytensor.tensor import TensorVariable

from kelley.data.distinct_rows import as_matrix, first_of, row_codes
from kelley.graph.precomputed import precompute


class Rows(NamedTuple):
    """An observed value with its weights and covariates. The first axis is the unit."""

    value: TensorVariable
    weights: TensorVariable
    data: Mapping[str, TensorVariable]

    def take(self, index: TensorVariable) -> Rows:
        data = {name: array[index] for name, array in self.data.items()}
        return Rows(self.value[index], self.weights[index], data)


def masked(values: Any, xp: Any) -> tuple[Any, Any]:
    """The values with zeros for the blanks, and ones where they were seen."""
    is_blank = xp.isnan(values)
    return xp.where(is_blank, 0.0, values), 1.0 - is_blank.astype("float64")


def distinct(rows: Rows, order: np.ndarray | None = None) -> tuple[Rows, TensorVariable]:
    """Each distinct row once, and where every original row went.

    `order` sorts the result, by one key for each original row.
    """
    position, weights, value, *data = precompute(
        partial(_distinct, order), rows.weights, rows.value, *rows.data.values()
    )
    return Rows(value, weights, dict(zip(rows.data, data, strict=True))), position


def summarised(rows: Rows, *, exact: Collection[str] = ()) -> Rows:
    """A few rows with the same weighted means and cross-products.

    Any log-likelihood that is quadratic in a row has the same total over them, so a Gaussian
    model costs the same at any sample size. Rows are pooled only if they have the same blanks
    and agree on the data named in `exact`, which the log-likelihood may use in any way.
    """
    is_exact = [False, *(name in exact for name in rows.data)]
    weights, value, *data = precompute(
        partial(_summarised, is_exact), rows.weights, rows.value, *rows.data.values()
    )
    return Rows(value, weights, dict(zip(rows.data, data, strict=True)))


def _distinct(order: np.ndarray | None, weights: np.ndarray, *arrays: np.ndarray) -> list:
    first, position = first_of(*arrays)
    if order is not None:
        ranking = np.argsort(order[first], kind="stable")
        first, position = first[ranking], np.argsort(ranking)[position]
    return [position, np.bincount(position, weights), *(array[first] for array in arrays)]


def _summarised(is_exact: list[bool], weights: np.ndarray, *arrays: np.ndarray) -> list:
    matrices = [as_matrix(array) for array in arrays]
    widths = [matrix.shape[1] for matrix in matrices]
    varies = ~np.repeat(is_exact, widths)
    table = np.column_stack(matrices).astype(float, copy=False)
    group = row_codes(np.isnan(matrices[0]), table[:, ~varies])
    sizes = np.bincount(group)
    is_large = sizes > 2 * varies.sum()
    kept = ~is_large[group]
    tables, masses = [table[kept]], [weights[kept]]
    by_group, ends = np.argsort(group, kind="stable"), np.cumsum(sizes)
    for index in np.flatnonzero(is_large):
        members = by_group[ends[index] - sizes[index] : ends[index]]
        points = _matching_points(table[members], weights[members], varies)
        tables.append(points)
        masses.append(np.full(len(points), weights[members].sum() / len(points)))
    parts = np.split(np.concatenate(tables), np.cumsum(widths)[:-1], axis=1)
    return [
        np.concatenate(masses),
        *(
            part.reshape(len(part), *array.shape[1:]).astype(array.dtype if exact else float)
            for part, array, exact in zip(parts, arrays, is_exact, strict=True)
        ),
    ]


def _matching_points(table: np.ndarray, weights: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """Points either side of the mean along a square root of the covariance."""
    active = varies & ~np.isnan(table[0])
    if not weights.any() or not active.any():
        return table[:1]
    shares = weights / weights.sum()
    mean = shares @ table[:, active]
    # QR rather than cross-products, which would lose a raw polynomial in the year.
    root = np.linalg.qr(np.sqrt(shares)[:, None] * (table[:, active] - mean), mode="r")
    points = np.tile(table[0], (2 * len(root), 1))
    points[:, active] = mean + np.sqrt(len(root)) * np.concatenate([root, -root])
    return points
