"""The fit of a model whose parameters are all fixed, as when scoring from a calibration."""

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import from_dict
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations

from kelley.graph.precomputed import Values


def fixed_fit(model: pm.Model, chains: int, draws: int) -> xr.DataTree:
    """Every draw is the same, so the result functions work as on any other fit."""
    values = Values().of(model.deterministics)
    coords, dims = coords_and_dims_for_inferencedata(model)
    groups = {
        "posterior": {
            variable.name: np.broadcast_to(value, (chains, draws, *np.shape(value))).copy()
            for variable, value in zip(model.deterministics, values, strict=True)
        },
        "sample_stats": {"diverging": np.zeros((chains, draws), bool)},
        "constant_data": find_constants(model),
        "observed_data": find_observations(model),
    }
    return from_dict(groups, coords=coords, dims=dims, sample_dims=["chain", "draw"])
