"""Fewer, weighted rows with exactly the log-likelihood of the originals."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pytensor.tensor import TensorVariable

from kelley.data.distinct_rows import as_matrix, first_of, row_codes
from kelley.graph.precomputed import precompute

_LINEAR, _EXACT, _SHIFT = range(3)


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


def summarised(rows: Rows, *, exact: Collection[str] = (), shifts: Collection[str] = ()) -> Rows:
    """A few rows with the same weighted means and cross-products.

    Any log-likelihood that is quadratic in a row has the same total over them, so a Gaussian
    model costs the same at any sample size. Rows are pooled only if they have the same blanks
    and agree on the data named in `exact`, which the log-likelihood may use in any way. The data
    in `shifts` may move the quadratic but not bend it, and each of their patterns keeps one row.
    """
    roles = [_SHIFT if x in shifts else _EXACT if x in exact else _LINEAR for x in rows.data]
    weights, value, *data = precompute(
        partial(_summarised, [_LINEAR, *roles]), rows.weights, rows.value, *rows.data.values()
    )
    return Rows(value, weights, dict(zip(rows.data, data, strict=True)))


def _distinct(order: np.ndarray | None, weights: np.ndarray, *arrays: np.ndarray) -> list:
    first, position = first_of(*arrays)
    if order is not None:
        ranking = np.argsort(order[first], kind="stable")
        first, position = first[ranking], np.argsort(ranking)[position]
    return [position, np.bincount(position, weights), *(array[first] for array in arrays)]


def _summarised(roles: list[int], weights: np.ndarray, *arrays: np.ndarray) -> list:
    matrices = [as_matrix(array) for array in arrays]
    widths = [matrix.shape[1] for matrix in matrices]
    role = np.repeat(roles, widths)
    table = np.column_stack(matrices).astype(float, copy=False)
    group = row_codes(np.isnan(matrices[0]), table[:, role == _EXACT])
    first, cell = first_of(group, table[:, role == _SHIFT])
    sizes = np.bincount(group)
    is_large = sizes - np.bincount(group[first]) >= 2 * (role == _LINEAR).sum()
    kept = ~is_large[group]
    pieces = [(table[kept], weights[kept])]
    by_group, ends = np.argsort(group, kind="stable"), np.cumsum(sizes)
    for index in np.flatnonzero(is_large):
        members = by_group[ends[index] - sizes[index] : ends[index]]
        pieces.append(
            _matching_points(table[members], weights[members], role == _LINEAR, cell[members])
        )
    tables, masses = map(np.concatenate, zip(*pieces, strict=True))
    parts = np.split(tables, np.cumsum(widths)[:-1], axis=1)
    return [
        masses,
        *(
            part.reshape(len(part), *array.shape[1:]).astype(
                float if own == _LINEAR else array.dtype
            )
            for part, array, own in zip(parts, arrays, roles, strict=True)
        ),
    ]


def _matching_points(
    table: np.ndarray, weights: np.ndarray, varies: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's mean, with its weight. The heaviest carries the scatter within all of them.

    It is split into points either side of its mean, along a square root of that scatter.
    """
    first, cells = first_of(cells)
    points, masses = table[first], np.bincount(cells, weights)
    active = varies & ~np.isnan(table[0])
    if not weights.any() or not active.any():
        return points, masses
    values, shares = table[:, active], weights / np.where(masses > 0, masses, 1)[cells]
    means = np.column_stack([np.bincount(cells, shares * column) for column in values.T])
    points[:, active], heaviest = means, masses.argmax()
    # QR rather than cross-products, which would lose a raw polynomial in the year.
    root = np.linalg.qr(
        np.sqrt(weights / masses.max())[:, None] * (values - means[cells]), mode="r"
    )
    split = np.tile(points[heaviest], (2 * len(root), 1))
    split[:, active] += np.sqrt(len(root)) * np.concatenate([root, -root])
    return (
        np.concatenate([np.delete(points, heaviest, axis=0), split]),
        np.append(np.delete(masses, heaviest), np.full(len(split), masses.max() / len(split))),
    )
