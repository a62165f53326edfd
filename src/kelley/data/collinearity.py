"""Find the columns of a design that earlier columns already determine."""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

_EPSILON = np.finfo(np.float64).eps
_BLOCK = 8192


def dependencies(matrix: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    """Yield each redundant column with the earlier columns that it is a combination of.

    A column is redundant when what is left of it, after regression on the earlier ones, is no
    more than rounding could leave. A fixed tolerance would refuse a raw quartic in the year,
    whose last column is 1e-13 of its length away from the others and still exact.
    """
    small = _compress(matrix)
    length = np.linalg.norm(small, axis=0)
    spread = np.linalg.norm(small[1:], axis=0)
    # Storing a value errs in proportion to its size, factorising to its distance from the mean.
    noise = _EPSILON * (4 * length + 200 * spread)
    kept: list[int] = []
    basis = np.zeros((len(small), small.shape[1]))
    inverse = np.zeros((small.shape[1], small.shape[1]))
    for column, vector in enumerate(small.T):
        rank = len(kept)
        along = np.zeros(rank)
        for _ in range(2):  # The second pass removes what rounding left of the first.
            step = vector @ basis[:, :rank]
            vector, along = vector - basis[:, :rank] @ step, along + step
        weights = inverse[:rank, :rank] @ along
        left = np.linalg.norm(vector)
        tolerance = noise[column] + np.abs(weights) @ noise[kept]
        if left > tolerance:
            basis[:, rank] = vector / left
            inverse[:rank, rank], inverse[rank, rank] = -weights / left, 1 / left
            kept.append(column)
            continue
        # Leaving column i out of the combination would add this much to the residual.
        needed = np.abs(weights) / np.linalg.norm(inverse[:rank, :rank], axis=1)
        yield column, [kept[i] for i in np.flatnonzero(needed > tolerance)]


def orthonormalizer(matrix: np.ndarray) -> np.ndarray:
    """A map that makes the columns orthonormal. A redundant column gets a row of zeros."""
    kept = np.delete(np.eye(matrix.shape[1]), [at for at, _ in dependencies(matrix)], axis=0)
    return linalg.solve_triangular(np.linalg.qr(matrix @ kept.T, mode="r"), kept, trans="T").T


def _compress(matrix: np.ndarray) -> np.ndarray:
    """Return a few rows with the columns' inner products, each column in its own scale.

    The first row carries the means, so that they cost the other rows no precision.
    """
    size = np.maximum(matrix.max(axis=0), -matrix.min(axis=0))
    centred = np.ldexp(matrix, -np.frexp(size)[1])  # Powers of two scale without rounding.
    mean = np.zeros(matrix.shape[1])
    for _ in range(2):
        shift = centred.mean(axis=0)
        centred -= shift
        mean += shift
    blocks = [
        np.linalg.qr(centred[start : start + _BLOCK], mode="r")
        for start in range(0, len(matrix), _BLOCK)
    ]
    return np.vstack([mean * np.sqrt(len(matrix)), np.linalg.qr(np.vstack(blocks), mode="r")])


def least_squares(matrix: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients of the columns scaled to length 1, and the residuals."""
    lengths = np.linalg.norm(matrix, axis=0)
    scaled = matrix / np.where(lengths > 0, lengths, 1)
    solution = np.linalg.lstsq(scaled, target, rcond=max(1e-14, 1e-16 * len(matrix)))[0]
    return solution, target - scaled @ solution
