"""A design times its coefficients, for NumPy or PyTensor."""

from typing import Any


def linear(matrix: Any, coef: Any) -> Any:
    """Each row's linear predictor; by draw too, if `coef` has the shape (term, draw, 1)."""
    return matrix @ coef if coef.ndim == 1 else coef[..., 0].T @ matrix.T
