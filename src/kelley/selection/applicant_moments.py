"""The applicants' means and covariance as parameters, whatever the predictors' distribution.

A normal likelihood would take the covariance of skewed or rare binary predictors to be far better
known than it is. So the population is the sample itself, tilted by `exp(shift @ products)`, where
`products` are a row's whitened first and second moments, scaled to have unit covariance. To second
order that is the Bayesian bootstrap, at a cost that does not grow with the rows.

Triangular matrices over (1, predictors) are packed by row, without their constant first entry.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.coordinates import sampled_coordinates, transformed
from kelley.graph.precomputed import precompute, shared
from kelley.selection.applicants import invert, moment_root

LAYOUT = ("places", "first", "second")
_CHUNK_CELLS = 2**21
_MOST_EXTREME, _MOST_TYPICAL = 400, 1200


def pairs(order: int) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(order)
    return first[1:], second[1:]


def places(order: int) -> np.ndarray:
    """Where each entry of the matrix is found in `[0, corner, *packed]`."""
    index = np.zeros((order, order), np.int64)
    index[0, 0], index[pairs(order)] = 1, 2 + np.arange(order * (order + 1) // 2 - 1)
    return index


def unpack(packed: Any, index: Any, corner: float, xp: Any) -> Any:
    """The triangular matrix again, given its `places`. In NumPy, leading axes are kept."""
    lead = np.broadcast_to([0.0, corner], (*(packed.shape[:-1] if xp is np else ()), 2))
    return xp.concatenate([lead, packed], axis=-1)[..., index]


def errors_of(moments: Any, inverse: Any, layout: Sequence[Any], xp: Any) -> Any:
    """How far the whitened `moments` lie from the sample's, whose root has this `inverse`."""
    index, first, second = layout
    change = (unpack(moments, index, 1.0, xp) @ inverse)[..., first, second]
    is_sd = first >= second
    return xp.where(is_sd, 2 * xp.log(xp.where(is_sd, change, 1.0)), change)


def shift_and_tilt(parameters: Mapping[str, Any], xp: Any) -> tuple[Any, Any]:
    """From the `moments`, and the `whitener`, `to_tilt` and `LAYOUT` of the sample."""
    moments, to_tilt = parameters["moments"], parameters["to_tilt"]
    layout = [parameters[name] for name in LAYOUT]
    if xp is pt and (z := sampled_coordinates(moments)) is not None:
        shift = z / parameters["size"]
    else:
        shift = errors_of(moments, parameters["whitener"], layout, xp) @ to_tilt
    return shift, unpack(shift @ to_tilt, layout[0], 0.0, xp)


def layout_of(order: int) -> dict[str, np.ndarray]:
    return dict(zip(LAYOUT, (places(order), *pairs(order)), strict=True))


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


def log_tilt(whitened: Any, shift: Any, tilt: Any, xp: Any) -> Any:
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
    size, layout = shared(len(matrix) ** 0.5), _shared_layout(matrix.shape[1])
    # The prior is worth one applicant.
    base = pm.Normal.dist(0.0, size, shape=shared(len(pairs(matrix.shape[1])[0])))
    moments = _add_moments(base, spread / size, to_tilt * size, root, inverse, layout)
    return {"moments": moments, "size": size, "to_tilt": to_tilt, "whitener": inverse, **layout}


def moments_from_summary(root: np.ndarray, count: float) -> dict[str, TensorVariable]:
    """Add `applicant_moments`. A summary has no fourth moments, so they are taken as normal."""
    (first, second), layout = pairs(len(root)), _shared_layout(len(root))
    sds = np.sqrt((1 + (first == second)) / count)
    arrays = map(shared, (np.diag(sds), np.diag(1 / sds), root, invert(root)))
    return {
        "moments": _add_moments(pm.Normal.dist(shape=shared(len(sds))), *arrays, layout),
        **layout,
    }


def _shared_layout(order: int) -> dict[str, TensorVariable]:
    return {name: shared(array) for name, array in layout_of(order).items()}


def _add_moments(base: TensorVariable, *arrays: Any) -> TensorVariable:
    """`arrays`: the maps from `base` to the errors and back, the root, its inverse, the layout."""

    def value_of(z: Any, to_errors: Any, _: Any, root: Any, __: Any, *layout: Any) -> Any:
        errors, (index, first, second) = to_errors @ z, layout
        change = pt.where(first >= second, pt.exp(errors / 2), errors)
        return (unpack(change, index, 1.0, pt) @ root)[first, second]

    def base_of(moments: Any, _: Any, to_base: Any, __: Any, inverse: Any, *layout: Any) -> Any:
        return to_base @ errors_of(moments, inverse, layout, pt)

    inputs = *arrays[:-1], *arrays[-1].values()
    return transformed("applicant_moments", base, value_of, base_of, *inputs, dims="moment")


def moment_labels(names: Sequence[str]) -> list[str]:
    """The predictors' means, then the Cholesky factor of their covariance."""
    return [
        f"cholesky({names[first]}, {names[second]})" if first else f"mean({names[second]})"
        for first, second in zip(*pairs(len(names)), strict=True)
    ]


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
