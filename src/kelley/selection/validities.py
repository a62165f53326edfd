"""The correlations among all applicants that `range_restriction` reports."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from kelley.graph.precomputed import shared
from kelley.selection.applicants import combinations
from kelley.selection.columns import Columns


def add_validities(
    columns: Columns,
    root: TensorVariable,
    slopes: TensorVariable,
    residual_sd: TensorVariable | None,
    shape: list[TensorVariable] | None,
) -> None:
    """Each column is a mean plus loadings on independent standard variables, as is the outcome."""
    loadings = root @ shared(combinations(columns.matrix, columns.kept))
    line = loadings @ slopes
    mean, effects = line[0], line[1:]
    sd = pt.sqrt((effects**2).sum() + (1.0 if residual_sd is None else residual_sd**2))
    predictors = loadings[1:, 1 : shared(len(columns.terms))]
    directions = predictors / pt.sqrt((predictors**2).sum(axis=0))
    validity = pm.Deterministic("validity", effects @ directions / sd, dims="predictor")

    # The root is triangular, so its leading variables span the formula's terms.
    kept = columns.kept_terms
    end = shared(len(kept))
    own, inverse = line[1:end] / sd, pt.linalg.inv(root[1:end, 1:end])
    unique = inverse @ own / pt.sqrt((inverse**2).sum(axis=1))
    to_predictors = np.eye(len(columns.terms))[:, kept]
    to_predictors[columns.entangled] = 0
    pm.Deterministic("semipartial", shared(to_predictors[1:, 1:]) @ unique, dims="predictor")
    pm.Deterministic("multiple_r", pt.sqrt((own**2).sum()))

    if residual_sd is not None:
        pm.Deterministic("outcome_mean", mean)
        pm.Deterministic("outcome_sd", sd)
        return
    if shape is None:
        rate = pm.math.invprobit(mean / sd)
        covariance = validity * pt.exp(-0.5 * (mean / sd) ** 2) / np.sqrt(2 * np.pi)
    else:
        points, shares = shape
        passing = shares * pm.math.invprobit(points @ line)
        rate, covariance = passing.sum(), passing @ points[:, 1:] @ directions
    pm.Deterministic("pass_rate", rate)
    pm.Deterministic("point_biserial", covariance / pt.sqrt(rate * (1 - rate)), dims="predictor")
