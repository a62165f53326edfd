"""The moments of applicants' predictors, from their rows or from summary statistics."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from kelley.data.frames import listing, show

_EXAMPLE = (
    '`applicants={"mean": x.mean(), "cov": x.cov(), "n": len(x)}`, where `x` holds the predictors '
    "of all applicants, the rejected too"
)


def moment_root(matrix: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """`[[1, means], [0, R]]` for a design led by its intercept, where `R.T @ R` is the covariance.

    `R` is triangular with a positive diagonal, and `matrix @ inv(root)` is whitened.
    """
    shares = np.full(len(matrix), 1 / len(matrix)) if weights is None else weights / weights.sum()
    mean = shares @ matrix[:, 1:]
    root = np.linalg.qr(np.sqrt(shares)[:, None] * (matrix[:, 1:] - mean), mode="r")
    return _bordered(mean, root * np.where(np.diag(root) < 0, -1, 1)[:, None])


def invert(root: np.ndarray) -> np.ndarray:
    return linalg.solve_triangular(root, np.eye(len(root)))


def whiten(matrix: np.ndarray) -> np.ndarray:
    """A design led by its intercept, with the other columns standardised and uncorrelated."""
    return matrix @ invert(moment_root(matrix))


def combinations(matrix: np.ndarray, kept: Sequence[int]) -> np.ndarray:
    """The weights, kept column by column, with which `matrix[:, kept]` gives `matrix`."""
    basis, mean = matrix[:, kept], matrix.mean(axis=0)
    inverse = invert(moment_root(basis))
    weights = inverse @ ((basis @ inverse).T @ (matrix - mean)) / len(matrix)
    weights[0] += mean
    weights[:, kept] = np.eye(len(kept))
    return weights


def read_summary(
    applicants: Any, labels: Sequence[str], selected: np.ndarray, kept: Sequence[int]
) -> tuple[np.ndarray, float]:
    """The `moment_root` of the kept columns among applicants, and how many there were.

    `labels` names the columns of `selected` after its intercept.
    """
    if not isinstance(applicants, Mapping) or set(applicants) != {"mean", "cov", "n"}:
        raise ValueError(f"`applicants` needs just the keys 'mean', 'cov' and 'n': {_EXAMPLE}.")
    count = applicants["n"]
    if not isinstance(count, numbers.Real) or not float(count) >= len(selected):
        raise ValueError(
            f"`applicants['n']` must count all applicants, so at least the {len(selected):,} rows "
            f"of the data, not {count!r}."
        )
    count = min(float(count), 1e15)
    mean, cov = (_aligned(applicants[key], key, labels) for key in ("mean", "cov"))
    sd, own = np.sqrt(np.abs(np.diag(cov))), np.array(kept[1:]) - 1
    is_symmetric = (np.abs(cov - cov.T) <= 1e-6 * np.outer(sd, sd)).all()
    try:
        root = _bordered(mean[own], linalg.cholesky(cov[np.ix_(own, own)]))
    except linalg.LinAlgError:
        is_symmetric = False
    if not is_symmetric:
        raise ValueError(
            "`applicants['cov']` is not a covariance matrix: it must be symmetric, with positive "
            "variances and correlations that are possible together. Check its entries."
        )
    implied = np.linalg.norm((root @ combinations(selected, kept))[1:, 1:], axis=0)
    # The selected are among the applicants, so their squares are part of the applicants' sum.
    least = np.sqrt(np.square(selected[:, 1:] - mean).sum(axis=0) / count)
    for at, label in enumerate(labels):
        if abs(implied[at] - sd[at]) > 0.05 * sd[at]:
            raise ValueError(
                f"Among the selected, {show(label)} is a combination of other predictors, but not "
                f"in `applicants`, where its SD is {sd[at]:.3g} in place of {implied[at]:.3g}. "
                "Check `cov`, or remove it from the formula."
            )
        if sd[at] < 0.9 * least[at]:
            raise ValueError(
                f"The inputs conflict: with these selected among them, {count:,.0f} applicants "
                f"with a mean {show(label)} of {mean[at]:g} have an SD of at least "
                f"{least[at]:.3g}, not {sd[at]:.3g}. Check the units, and that `cov` holds "
                "variances, not SDs or correlations."
            )
    return root, count


def refuse_own_summary(root: np.ndarray, count: float, selected: np.ndarray) -> None:
    """A summary of the selected themselves would give the uncorrected answer as the corrected."""
    own, rows = moment_root(selected), len(selected)
    own[1:] *= np.sqrt(rows / (rows - 1))
    if count <= rows or np.allclose(root @ invert(own), np.eye(len(own)), rtol=0, atol=1e-6):
        raise ValueError(
            f"`applicants` describes only the {rows:,} who were selected, so nothing can be "
            f"corrected. Pass {_EXAMPLE}."
        )


def _aligned(value: Any, key: str, labels: Sequence[str]) -> np.ndarray:
    """A mean vector or covariance matrix, matched by label if it has any."""
    name, shape = f"`applicants[{key!r}]`", (len(labels),) * (1 + (key == "cov"))
    if isinstance(value, Mapping):
        is_nested = key == "cov" and not any(map(np.isscalar, value.values()))
        value = pd.DataFrame(value) if is_nested else pd.Series(value)
    if isinstance(value, pd.Series | pd.DataFrame):
        axes = [list(map(str, axis)) for axis in value.axes]
        if absent := [x for x in labels if any(axis.count(x) != 1 for axis in axes)]:
            raise ValueError(
                f"{name} needs one entry for {listing(absent)}, but has {listing(axes[0])}. "
                "Compute it from the values of the formula's terms, after any transform, and label "
                "it with them."
            )
        value = value.to_numpy()[np.ix_(*([axis.index(x) for x in labels] for axis in axes))]
    try:
        array = np.asarray(value, float)
    except TypeError, ValueError:
        raise ValueError(f"{name} must hold numbers, as in {_EXAMPLE}.") from None
    if array.size == len(labels) == 1:
        array = array.reshape(shape)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be finite numbers of shape {shape}, for {listing(labels)}, as in "
            f"{_EXAMPLE}."
        )
    return array


def _bordered(mean: np.ndarray, root: np.ndarray) -> np.ndarray:
    result = linalg.block_diag(1.0, root)
    result[0, 1:] = mean
    return result
