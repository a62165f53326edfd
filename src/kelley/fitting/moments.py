"""The design variance of the sample moments behind quantities such as `effect_per_sd`.

A weighted SD of the covariates is itself an estimate. How a quantity moves with the weights is
found by changing them a little, so no builder has to say which moments it uses.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from scipy import linalg

from kelley.data.survey_variance import SurveyDesign
from kelley.fitting.pointwise import interpret
from kelley.fitting.sandwich import Rescaled
from kelley.graph.precomputed import Values

_STEP = 1e-4
_MOST_CORRELATED = 12
_PROBES = (32, 100)
_PROBED_ROWS = 2_000_000


def add_moment_noise(
    model: pm.Model,
    posterior: xr.Dataset,
    design: SurveyDesign,
    rescaled: Rescaled,
    rng: np.random.Generator,
) -> xr.Dataset:
    """Add to each draw of a reported quantity the error of its moments, to first order."""
    # A moment that the likelihood reads is part of the model's definition, and stays as it is.
    read = set(ancestors(model.basic_RVs))
    held = [x for x in (*model.free_RVs, *model.deterministics) if x in read]
    reported = [x for x in model.deterministics if x not in read]
    if not reported:
        return posterior
    means = {x: posterior[x.name].to_numpy().mean(axis=(0, 1)) for x in held}
    means |= {x: Values().of([model.rvs_to_values[x]])[0] for x in model.observed_RVs}
    slope = _slope_function(reported, means, design)
    count = len(rescaled.loadings)
    moves = slope(rng.standard_normal(count)) != 0
    if not moves.any():
        return posterior

    size = len(rescaled.standard)
    draws = np.hstack([posterior[x.name].to_numpy().reshape(size, -1) for x in reported])
    correlated = _correlated_directions(draws[:, moves], rescaled)
    probes = int(np.clip(_PROBED_ROWS // len(design.weights), *_PROBES))
    if count <= probes:
        others = linalg.null_space(correlated.T)
    else:
        # Random directions estimate the variance that is left without visiting every cluster.
        others = rng.choice([-1, 1], (count, probes)) / probes**0.5
        others -= correlated @ (correlated.T @ others)

    link = rescaled.loadings.T @ correlated
    values, vectors = np.linalg.eigh(np.eye(link.shape[1]) - link.T @ link)
    unexplained = (vectors * np.sqrt(np.maximum(values, 0))).T
    shocks = rng.standard_normal((size, correlated.shape[1] + others.shape[1]))
    shocks[:, : len(values)] = rescaled.standard @ link + shocks[:, : len(values)] @ unexplained
    slopes = np.array([slope(rescaled.gains * mix) for mix in (*correlated.T, *others.T)])
    noise = rescaled.stretch[:, None] * shocks @ slopes
    noise -= noise.mean(axis=0)

    ends = np.cumsum([posterior[x.name].size // size for x in reported])
    return posterior.assign(
        {
            x.name: posterior[x.name] + part.reshape(posterior[x.name].shape)
            for x, part in zip(reported, np.split(noise, ends[:-1], axis=1), strict=True)
            if part.any()
        }
    )


def _slope_function(
    reported: Sequence[Any], held: dict[Any, np.ndarray], design: SurveyDesign
) -> Callable[[np.ndarray], np.ndarray]:
    """How fast every reported number moves along a mix of the clusters or replicates."""
    inputs = {variable: variable.type() for variable in held}
    bind = interpret(list(inputs.values()), graph_replace(list(reported), inputs, strict=False))
    given = [np.asarray(value, variable.dtype) for variable, value in held.items()]

    def at(weights: np.ndarray) -> np.ndarray:
        return np.concatenate([np.ravel(x) for x in bind(Values(weights))(*given)], dtype=float)

    base, counted = at(design.weights), design.weights > 0

    def slope(direction: np.ndarray) -> np.ndarray:
        change = design.weight_change(direction)
        step = _STEP / max(np.abs(change[counted] / design.weights[counted]).max(), _STEP)
        moved = at(design.weights + step * change) - base
        # Rounding must not unsettle a quantity that is fixed, or blank.
        return np.where(np.abs(moved) > 1e-13 * np.abs(base), moved / step, 0.0)

    return slope


def _correlated_directions(draws: np.ndarray, rescaled: Rescaled) -> np.ndarray:
    """The mixes of clusters or replicates through which the parameters move these draws."""
    centred = draws - draws.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    pulls = rescaled.standard.T @ (centred / np.where(lengths > 0, lengths, 1))
    return np.linalg.svd(rescaled.loadings @ pulls, full_matrices=False)[0][:, :_MOST_CORRELATED]
