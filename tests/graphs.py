"""Evaluating models without compiling them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import (
    coords_and_dims_for_inferencedata,
    find_constants,
    find_observations,
)
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.replace import graph_replace

from kelley.graph.precomputed import INTERPRETED


def pointwise(model, point=None):
    """Each unit's log-likelihood, by default at the initial point."""
    [logp] = model.logp(model.observed_RVs, sum=False)
    return evaluate(model, [logp], point)[0]


def evaluate(model, outputs, point=None):
    point = point or (model.initial_point() if model.free_RVs else {})
    function = pytensor.function(
        model.value_vars, outputs, mode=INTERPRETED, on_unused_input="ignore"
    )
    with np.errstate(all="ignore"):
        return function(**point)


def total_and_gradient(model, point, logp=None):
    """Of the log-likelihood as samplers see it, or of another graph."""
    logp = rewrite_pregrad(model.logp(model.observed_RVs)) if logp is None else logp
    total, *gradients = evaluate(
        model, [logp, *pt.grad(logp, model.value_vars, disconnected_inputs="ignore")], point
    )
    return total, np.concatenate([gradient.ravel() for gradient in gradients])


def jittered(model, seed=0, size=0.3):
    rng = np.random.default_rng(seed)
    return {k: v + rng.normal(0, size, v.shape) for k, v in model.initial_point().items()}


def plain_logp(model):
    """The plain PyTensor definition, which a symbolic value forces."""
    observed, value = model["observed"], pt.dmatrix()
    [logp] = model.replace_rvs_by_values([pm.logp(observed, value, warn_rvs=False)])
    return graph_replace(logp, {value: model.rvs_to_values[observed]})


class Point:
    """A model's variables at an arbitrary point."""

    def __init__(self, model, size=0.3):
        self.model, self.point = model, jittered(model, size=size)
        variables = model.free_RVs + model.deterministics
        values = evaluate(model, model.replace_rvs_by_values(variables), self.point)
        self.values = {x.name: value for x, value in zip(variables, values, strict=True)}

    def __getitem__(self, name):
        return self.values[name]

    def effects(self, term, levels, prefix="", latent=0):
        """By row, found by their labels."""
        values = np.atleast_2d(self[f"{prefix}group_effect"])[latent]
        by_label = pd.Series(values, self.model.coords[f"{prefix}group_level"])
        return by_label[[f"{term}[{level}]" for level in levels]].to_numpy()

    def assert_log_likelihoods(self, expected, atol=1e-8):
        np.testing.assert_allclose(pointwise(self.model, self.point), expected, atol=atol)
        total, _ = total_and_gradient(self.model, self.point)
        assert total == pytest.approx(expected.sum(), abs=atol * len(expected))


def fit_at(point, draws):
    """A fit whose every draw is that `Point`."""
    model = point.model
    coords, dims = coords_and_dims_for_inferencedata(model)
    arrays = {name: np.broadcast_to(x, (1, draws, *x.shape)) for name, x in point.values.items()}
    posterior = dict_to_dataset(arrays, coords=coords, dims=dims, sample_dims=["chain", "draw"])
    data = {"constant_data": find_constants(model), "observed_data": find_observations(model)}
    groups = {
        x: dict_to_dataset(y, coords=coords, dims=dims, sample_dims=[]) for x, y in data.items()
    }
    idata = xr.DataTree.from_dict({"posterior": posterior} | groups)
    return idata
