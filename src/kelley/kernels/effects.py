"""Group effects about their approximate posterior, given the other parameters.

A group's effects are `root @ z`, for standard normal `z`. If its log-likelihood were
`-|(effects - peak) @ factor|**2 / 2`, then `z` would be normal with precision
`I + product @ product.T`, where `product = root.T @ factor`. These kernels map a standard normal
to that distribution. Each level's `factor` is a flattened row.
"""

import math

import numpy as np

from kelley.kernels.compiled import MATRIX, VECTOR, compiled, inlined


@inlined
def _cholesky(
    root: np.ndarray, factor: np.ndarray, level: int, product: np.ndarray, lower: np.ndarray
) -> None:
    """Fill in `product`, and the precision's Cholesky factor."""
    size = len(root)
    for i in range(size):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += root[k, i] * factor[level, k * size + j]
            product[i, j] = total
    for i in range(size):
        for j in range(i + 1):
            total = 1.0 if i == j else 0.0
            for k in range(size):
                total += product[i, k] * product[j, k]
            for k in range(j):
                total -= lower[i, k] * lower[j, k]
            lower[i, j] = math.sqrt(total) if i == j else total / lower[j, j]


@inlined
def _solve(lower: np.ndarray, table: np.ndarray, row: int) -> None:
    """Replace a row of `table` by `inverse(lower) @ row`."""
    for i in range(len(lower)):
        for k in range(i):
            table[row, i] -= lower[i, k] * table[row, k]
        table[row, i] /= lower[i, i]


@inlined
def _solve_transposed(lower: np.ndarray, table: np.ndarray, row: int) -> None:
    for i in range(len(lower) - 1, -1, -1):
        for k in range(i + 1, len(lower)):
            table[row, i] -= lower[k, i] * table[row, k]
        table[row, i] /= lower[i, i]


@inlined
def _centre(
    peak: np.ndarray,
    factor: np.ndarray,
    level: int,
    product: np.ndarray,
    lower: np.ndarray,
    work: np.ndarray,
) -> None:
    """Put `peak @ factor` in `work[3]`, and `inverse(lower) @ product` times it in `work[0]`."""
    size = len(lower)
    for j in range(size):
        work[3, j] = 0.0
        for k in range(size):
            work[3, j] += peak[level, k] * factor[level, k * size + j]
    for i in range(size):
        work[0, i] = 0.0
        for j in range(size):
            work[0, i] += product[i, j] * work[3, j]
    _solve(lower, work, 0)


@compiled(MATRIX, MATRIX, MATRIX, MATRIX, MATRIX, VECTOR)
def conditional_pullback(
    z: np.ndarray,
    peak: np.ndarray,
    root: np.ndarray,
    factor: np.ndarray,
    on_z: np.ndarray,
    on_log_jacobian: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The gradients on `conditional`'s arguments, from its result and those on it."""
    levels, size = z.shape
    on_standard, on_peak = np.empty((levels, size)), np.zeros((levels, size))
    on_root, product, lower = np.zeros((size, size)), np.empty((size, size)), np.empty((size, size))
    half, on_precision, work = np.empty((size, size)), np.empty((size, size)), np.empty((4, size))
    on_factor = np.zeros((levels, size * size))
    for level in range(levels):
        _cholesky(root, factor, level, product, lower)
        for i in range(size):
            on_standard[level, i] = on_z[level, i]
        _solve(lower, on_standard, level)
        _centre(peak, factor, level, product, lower, work)
        # Row 1 is the gradient on `product @ work[3]`, and row 2 that on a column of `lower`.
        for i in range(size):
            work[1, i] = on_standard[level, i]
        _solve_transposed(lower, work, 1)
        for j in range(size):
            for k in range(j, size):
                work[2, k] = -z[level, k] * on_standard[level, j] - work[1, k] * work[0, j]
            work[2, j] -= on_log_jacobian[0] / lower[j, j]
            for i in range(j, size):
                total = 0.0
                for k in range(i, size):
                    total += lower[k, i] * work[2, k]
                half[i, j] = half[j, i] = total
        for i in range(size):
            _solve_transposed(lower, half, i)
        for i in range(size):
            for j in range(size):
                on_precision[i, j] = half[j, i]
            _solve_transposed(lower, on_precision, i)
        for j in range(size):
            on_scaled_peak = 0.0
            for i in range(size):
                on_scaled_peak += product[i, j] * work[1, i]
                on_product = work[1, i] * work[3, j]
                for k in range(size):
                    on_product += on_precision[i, k] * product[k, j]
                for k in range(size):
                    on_root[k, i] += factor[level, k * size + j] * on_product
                    on_factor[level, k * size + j] += root[k, i] * on_product
            for k in range(size):
                on_peak[level, k] += factor[level, k * size + j] * on_scaled_peak
                on_factor[level, k * size + j] += peak[level, k] * on_scaled_peak
    return on_standard, on_peak, on_root, on_factor


@compiled(MATRIX, MATRIX, MATRIX, MATRIX, calls=[conditional_pullback])
def conditional(
    standard: np.ndarray, peak: np.ndarray, root: np.ndarray, factor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`z` by level and term, and the map's log Jacobian."""
    levels, size = standard.shape
    z, product, lower = np.empty((levels, size)), np.empty((size, size)), np.empty((size, size))
    log_jacobian, work = np.zeros(()), np.empty((4, size))
    for level in range(levels):
        _cholesky(root, factor, level, product, lower)
        _centre(peak, factor, level, product, lower, work)
        determinant = 1.0
        for i in range(size):
            z[level, i] = work[0, i] + standard[level, i]
            determinant *= lower[i, i]
        _solve_transposed(lower, z, level)
        log_jacobian[()] -= math.log(determinant)
    return z, log_jacobian
