"""Regression coefficients whose default prior is right in any units."""

from collections.abc import Iterable, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import linalg

from kelley.graph.precomputed import shared
from kelley.regression.priors import Priors, dimension, plain_name

PRIOR_WIDTH = 2.5


def coefficients(
    priors: Priors,
    terms: Sequence[str],
    matrices: Iterable[np.ndarray],
    *,
    centre: float,
    scale: float,
    mean_zero: bool = False,
    key: str = "coef",
    latent: str | None = None,
) -> TensorVariable:
    """One coefficient for each term, in the data's units.

    The default prior is on the linear predictor: about `centre`, each orthonormal direction of
    the design (the `matrices`, stacked) is Normal(0, `PRIOR_WIDTH * scale`). Terms with a user's
    prior keep their own coefficients, and the rest are orthogonalised around them. With
    `mean_zero`, the predictor averages zero wherever the default terms can make it so.

    `latent` adds the keys `key[latent, term]`, for a key that several latents share.
    """
    name = key if latent is None else f"{latent}_{key}"
    own: dict[int, TensorVariable] = {}
    for at, term in enumerate(terms):
        elements = [f"{key}[{latent}, {term}]"] * (latent is not None) + [f"{key}[{term}]"]
        for element in [element for element in elements if priors.has(element)][:1]:
            own[at] = priors.make(element, plain_name(f"{name}[{term}]"), None)[None]
    others = [at for at, term in enumerate(terms) if at not in own and term != "Intercept"]
    given, positions = list(own.values()), list(own)
    if priors.has(key) and others:
        dim = dimension("slope_term", [terms[at] for at in others], name)
        given.append(priors.make(key, f"{name}_slopes", (dim,)))
        positions += others

    free = [at for at in range(len(terms)) if at not in positions]
    root = _cross_product_root(matrices)
    basis, triangle = np.linalg.qr(root[:, free])
    to_coefficients = np.zeros((len(terms), len(free)))
    if free:
        to_coefficients[free] = linalg.solve_triangular(triangle, np.eye(len(free)))
    constant, directions = basis.T @ root[:, -1], np.eye(len(free))
    if mean_zero and constant @ constant > 1 - 1e-8:
        centre, directions = 0.0, linalg.null_space(constant[None])

    result = shared(to_coefficients @ constant * centre)
    if count := directions.shape[1]:
        standard = pm.Normal(f"{name}_z", 0.0, PRIOR_WIDTH, shape=shared(count))
        result += shared(scale * to_coefficients @ directions) @ standard
    if given:
        around = np.eye(len(terms))[:, positions] - to_coefficients @ basis.T @ root[:, positions]
        result += shared(around) @ pt.concatenate(given)
    return result


def add_coef(
    priors: Priors,
    terms: Sequence[str],
    matrices: Iterable[np.ndarray],
    *,
    centre: float,
    scale: float,
    mean_zero: bool = False,
) -> TensorVariable:
    """Add `coef`, the coefficients of the formula that the user wrote, to the model."""
    if not terms:
        raise ValueError("The formula's right side has no terms. Write `~ 1` for an intercept.")
    pm.modelcontext(None).add_coord("term", terms)
    value = coefficients(priors, terms, matrices, centre=centre, scale=scale, mean_zero=mean_zero)
    priors.variables["coef"] = "coef"
    return pm.Deterministic("coef", value, dims="term")


def _cross_product_root(matrices: Iterable[np.ndarray]) -> np.ndarray:
    """A small matrix whose columns have the mean cross-products of the terms and a constant."""
    roots = [
        np.linalg.qr(np.column_stack([matrix, np.ones(len(matrix))]), mode="r") / len(matrix) ** 0.5
        for matrix in matrices
    ]
    return np.concatenate(roots) / len(roots) ** 0.5
