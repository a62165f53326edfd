"""A fit without sampling, for results that only need some posterior."""

import numpy as np
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations

from tests.graphs import evaluate, jittered


def at_a_point(model):
    variables = [*model.free_RVs, *model.deterministics]
    values = evaluate(model, model.replace_rvs_by_values(variables), jittered(model))
    return {variable.name: value for variable, value in zip(variables, values, strict=True)}


def as_fit(model):
    """One point repeated, laid out as a fit."""
    draws = {key: np.broadcast_to(x, (1, 20, *x.shape)) for key, x in at_a_point(model).items()}
    coords, dims = coords_and_dims_for_inferencedata(model)
    posterior = dict_to_dataset(draws, coords=coords, dims=dims, sample_dims=["chain", "draw"])
    groups = {"posterior": posterior}
    for group, find in (("constant_data", find_constants), ("observed_data", find_observations)):
        groups[group] = dict_to_dataset(find(model), coords=coords, dims=dims, sample_dims=[])
    return xr.DataTree.from_dict(groups)
