"""Group effects about their approximate posterior, given the other parameters.

A group's effects are `root @ z`, for standard normal `z`. If its log-likelihood were
`pull @ effects - effects @ information @ effects / 2`, then `z` would be normal with precision
`I + root.T @ information @ root`. These kernels map a standard normal to that distribution.
"""

import math

import numpy as np

from kelley.kernels.compiled import MATRIX, VECTOR, compiled, inlined


@inlined
def _factor(
    root: np.ndarray, information: np.ndarray, level: int, product: np.ndarray, lower: np.ndarray
) -> None:
    """Fill in `information @ root`, and the precision's Cholesky factor."""
    size = len(root)
    for i in range(size):
        for j in range(size):
            total = 0.0
            for k in range(size):
                total += information[level, i * size + k] * root[k, j]
            product[i, j] = total
    for i in range(size):
        for j in range(i + 1):
            total = 1.0 if i == j else 0.0
            for k in range(size):
                total += root[k, i] * product[k, j]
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
    root: np.ndarray, pull: np.ndarray, level: int, lower: np.ndarray, table: np.ndarray, row: int
) -> None:
    """Put `inverse(lower) @ root.T @ pull` in a row of `table`."""
    for i in range(len(root)):
        table[row, i] = 0.0
        for k in range(len(root)):
            table[row, i] += root[k, i] * pull[level, k]
    _solve(lower, table, row)


@compiled(MATRIX, MATRIX, MATRIX, MATRIX, MATRIX, VECTOR)
def conditional_pullback(
    z: np.ndarray,
    pull: np.ndarray,
    root: np.ndarray,
    information: np.ndarray,
    on_z: np.ndarray,
    on_log_jacobian: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients on `conditional`'s first three arguments, from its result and those on it."""
    levels, size = z.shape
    on_standard, on_pull = np.empty((levels, size)), np.zeros((levels, size))
    on_root, product, lower = np.zeros((size, size)), np.empty((size, size)), np.empty((size, size))
    half, on_precision, work = np.empty((size, size)), np.empty((size, size)), np.empty((3, size))
    for level in range(levels):
        _factor(root, information, level, product, lower)
        for i in range(size):
            on_standard[level, i] = on_z[level, i]
        _solve(lower, on_standard, level)
        # The rows of `work`: the centre, the gradient on `root.T @ pull`, and a column on `lower`.
        _centre(root, pull, level, lower, work, 0)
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
        for i in range(size):
            for j in range(size):
                total = pull[level, i] * work[1, j]
                for k in range(size):
                    total += product[i, k] * on_precision[k, j]
                on_root[i, j] += total
                on_pull[level, i] += root[i, j] * work[1, j]
    return on_standard, on_pull, on_root


@compiled(MATRIX, MATRIX, MATRIX, MATRIX, calls=[conditional_pullback])
def conditional(
    standard: np.ndarray, pull: np.ndarray, root: np.ndarray, information: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`z` by level and term, and the map's log Jacobian. Each `information` is a flattened row."""
    levels, size = standard.shape
    z, product, lower = np.empty((levels, size)), np.empty((size, size)), np.empty((size, size))
    log_jacobian = np.zeros(())
    for level in range(levels):
        _factor(root, information, level, product, lower)
        _centre(root, pull, level, lower, z, level)
        determinant = 1.0
        for i in range(size):
            z[level, i] += standard[level, i]
            determinant *= lower[i, i]
        _solve_transposed(lower, z, level)
        log_jacobian[()] -= math.log(determinant)
    return z, log_jacobian
