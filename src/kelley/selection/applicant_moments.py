"""The applicants' means and covariance as parameters, whatever the predictors' distribution.

A normal likelihood would take the covariance of skewed or rare binary predictors to be far better
known than it is. So the population is the sample itself, tilted by `exp(shift @ products)`, where
`products` are a row's whitened first and second moments, scaled to have unit covariance. To second
order that is the Bayesian bootstrap, at a cost that does not grow with the rows.

Triangular matrices over (1, predictors) are packed by row, without their constant first entry.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.precomputed import precompute, shared
from kelley.selection.applicants import invert, moment_root

_CHUNK_CELLS = 2**21
_MOST_EXTREME, _MOST_TYPICAL = 400, 1200


def pairs(order: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(order)
    return first[1:], second[1:]


def unpack(packed: Any, order: int, corner: float, xp: Any) -> Any:
    """The triangular matrix again. In NumPy, leading axes are kept."""
    index = np.zeros((order, order), np.int64)
    index[0, 0], index[pairs(order)] = 1, 2 + np.arange(order * (order + 1) // 2 - 1)
    if xp is pt:
        return pt.concatenate([np.array([0.0, corner]), packed])[shared(index)]
    lead = np.broadcast_to([0.0, corner], (*packed.shape[:-1], 2))
    return np.concatenate([lead, packed], axis=-1)[..., index]


def geometry(matrix: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The `moment_root`, its inverse, and the symmetric root of the products' covariance with its
    pseudo-inverse."""
    root = moment_root(matrix, weights)
    inverse, (first, second) = invert(root), pairs(len(root))
    covariance, step = np.zeros((len(first), len(first))), _CHUNK_CELLS // len(first)
    for start in range(0, len(matrix), step):
        whitened = matrix[start : start + step] @ inverse
        products = whitened[:, first] * whitened[:, second] - (first == second)
        products *= np.sqrt(weights[start : start + step, None])
        covariance += products.T @ products
    values, vectors = np.linalg.eigh(covariance / weights.sum())
    # A binary predictor's square adds nothing to its mean.
    lengths, vectors = np.sqrt(values[values > 1e-8]), vectors[:, values > 1e-8]
    return [root, inverse, (vectors * lengths) @ vectors.T, (vectors / lengths) @ vectors.T]


def log_tilt(whitened: Any, tilt: Any, shift: Any, xp: Any) -> Any:
    """Each row's log-likelihood, relative to the sample's own. Leading axes are kept."""
    quadratic = ((tilt @ whitened.T) * whitened.T).sum(axis=-2)
    trace = xp.diagonal(tilt, 0, tilt.ndim - 2, tilt.ndim - 1).sum(axis=-1)
    return quadratic - (trace + 0.5 * (shift**2).sum(axis=-1))[..., None]


def total_log_tilt(
    whitened: TensorVariable, weights: TensorVariable, to_tilt: TensorVariable, shift: Any
) -> TensorVariable:
    """The weighted sum of `log_tilt`, which is a quadratic in `shift`."""
    products = (whitened.T * weights) @ whitened - weights.sum() * pt.eye(whitened.shape[1])
    [packed] = precompute(lambda matrix: [matrix[pairs(len(matrix))]], products)
    return (shift * (packed @ to_tilt - 0.5 * weights.sum() * shift)).sum()


def moments_from_rows(matrix: np.ndarray, weights: TensorVariable) -> dict[str, TensorVariable]:
    """Add `applicant_moments`, and give what their likelihood needs."""
    root, inverse, spread, to_tilt = precompute(lambda weights: geometry(matrix, weights), weights)
    order, size = matrix.shape[1], shared(len(matrix) ** 0.5)
    # The prior is worth one applicant.
    shift = pm.Normal("applicants_z", 0.0, size, shape=shared(len(pairs(order)[0]))) / size
    return {
        # As an input of the observed variable, it takes its survey variance from the likelihood.
        "moments": _add_moments(root, spread @ shift, order),
        "shift": shift,
        "tilt": unpack(to_tilt @ shift, order, 0.0, pt),
        "to_tilt": to_tilt,
        "whitener": inverse,
    }


def moments_from_summary(root: np.ndarray, count: float) -> TensorVariable:
    """Add `applicant_moments`. A summary has no fourth moments, so they are taken as normal."""
    first, second = pairs(len(root))
    standard = pm.Normal("applicants_z", shape=shared(len(first)))
    errors = standard * shared(np.sqrt((1 + (first == second)) / count))
    return _add_moments(shared(root), errors, len(root))


def _add_moments(root: TensorVariable, errors: TensorVariable, order: int) -> TensorVariable:
    first, second = pairs(order)
    change = pt.where(shared(first == second), pt.exp(errors / 2), errors)
    moved = unpack(change, order, 1.0, pt) @ root
    return pm.Deterministic("applicant_moments", moved[shared(first), shared(second)])


def representatives(
    matrix: np.ndarray, score: np.ndarray, weights: TensorVariable
) -> list[TensorVariable]:
    """A few whitened rows that keep the applicants' shape, and their shares.

    They are the most unusual rows, and an even spread of the others along `score`.
    """
    rows, stands_for = np.arange(len(matrix)), np.ones(len(matrix))
    if len(matrix) > _MOST_EXTREME + _MOST_TYPICAL:
        leverage = np.square(matrix @ invert(moment_root(matrix))).sum(axis=1)
        extreme, others = np.split(np.argpartition(-leverage, _MOST_EXTREME), [_MOST_EXTREME])
        step = len(others) / _MOST_TYPICAL
        middles = ((np.arange(_MOST_TYPICAL) + 0.5) * step).astype(int)
        rows = np.append(extreme, others[np.argsort(score[others])[middles]])
        stands_for = np.repeat([1.0, step], [_MOST_EXTREME, _MOST_TYPICAL])
    chosen = matrix[rows]

    def compute(weights: np.ndarray) -> list[np.ndarray]:
        shares = weights[rows] * stands_for
        whitened = chosen @ invert(moment_root(matrix, weights))
        # The pseudo-inverse leaves out any direction in which none of these rows varies.
        return [whitened @ np.linalg.pinv(moment_root(whitened, shares)), shares / shares.sum()]

    return precompute(compute, weights)
