"""`fit`: the result of `pm.sample`, sooner."""

import numbers
import time
import warnings
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import coords_and_dims_for_inferencedata, patch_nutpie_idata
from threadpoolctl import ThreadpoolController

from kelley.data.survey import Survey
from kelley.fitting.approximation import approximation_problems
from kelley.fitting.attempts import attempts, went_well
from kelley.fitting.convergence import ConvergenceWarning, diagnose
from kelley.fitting.fixed import fixed_fit
from kelley.fitting.laplace import whiten_with_effects
from kelley.fitting.moments import add_moment_noise
from kelley.fitting.sampler import sample
from kelley.fitting.sandwich import Sandwich, design_for, shrinkage_problems
from kelley.fitting.target import Target
from kelley.fitting.whitening import MOST_PARAMETERS, MOST_WITH_LEVELS, Whitening, whiten
from kelley.graph.record import model_record
from kelley.graph.settings import lean_graphs, require_double_precision


def fit(
    model: pm.Model,
    *,
    draws: int = 1000,
    chains: int = 4,
    cores: int | None = None,
    seed: int | np.random.Generator | None = None,
    survey: Survey | None = None,
    progressbar: bool = True,
    tune: int | None = None,
    target_accept: float | None = None,
    max_treedepth: int = 10,
) -> xr.DataTree:
    """Sample a model's posterior with nutpie, whitened at its mode where that helps.

    Parameters
    ----------
    model
        From a builder, or any PyMC model whose free variables are continuous.
    draws, chains
        Draws kept from each chain, and the number of chains.
    cores
        Chains run at once. By default, as many as there are CPUs.
    seed
        The same seed gives the same draws, on any number of cores.
    survey
        The sampling design. The likelihood is weighted, and the draws are then rescaled to the
        design-based covariance.
    progressbar
        Whether to show each chain's progress.
    tune
        Warm-up draws for each chain. By default 150 if whitened, otherwise 600.
    target_accept
        By default, a nearly normal posterior takes one step for each draw. Any other has whole
        trajectories at 0.8, and a run that diverges or mixes poorly is repeated at 0.95, then on
        divergences at 0.99. A model with per-person variables runs once, at 0.9. A given value
        always gets one run of whole trajectories.
    max_treedepth
        A trajectory has at most `2**max_treedepth` steps.

    Returns
    -------
    DataTree
        The groups, variables and dims that `pm.sample` gives. It holds the model's data.

    Warns
    -----
    ConvergenceWarning
        On divergences, R-hat above 1.01, a bulk ESS under 100 per chain, or over 5% of the
        trajectories reaching `max_treedepth`. Also where an approximate integral may have moved a
        variable by over 0.05 posterior SDs.
    """
    _check_model(model)
    counts = {"draws": draws, "chains": chains, "cores": cores, "tune": tune}
    check_options(target_accept, max_treedepth=max_treedepth, **counts)
    if not model.free_RVs and survey is None:
        return fixed_fit(model, chains, draws)
    if not model.free_RVs:
        raise ValueError("Every parameter is fixed, so `survey` has nothing to adjust. Drop it.")
    design = None if survey is None else design_for(model, survey)
    record = model_record(model) or {}
    per_person = record.get("per_person", [])
    rng, began = np.random.default_rng(seed), time.time()
    # nutpie reserves room for the warm-up too, and ends the process if there is none.
    reserved = chains * (draws + (tune or 0))
    target = Target(model, None if design is None else design.weights, reserved)
    # Chains already use the cores, and BLAS threads would only spin beside them.
    with ThreadpoolController().limit(limits=1, user_api="blas"):
        # The levels of a large factor are sampled on their own rough scales already.
        has_levels = "level_sd" in record.get("priors", {}).values()
        is_scaled = design is None and has_levels and target.size > MOST_WITH_LEVELS
        has_mode = not per_person and not is_scaled and target.size <= MOST_PARAMETERS
        if target.blocks:
            whitening: Whitening | None = whiten_with_effects(target)
        else:
            whitening = whiten(target, target.start) if has_mode else None
        sandwich = None if design is None else Sandwich(target, whitening, design)
        accept = target_accept or (0.9 if per_person and not target.blocks else None)
        for settings in attempts(target, whitening, accept, is_scaled):
            settings["tune"] = tune or settings["tune"]
            points, stats = sample(
                target,
                whitening,
                draws=draws,
                chains=chains,
                cores=cores,
                seed=int(rng.integers(2**63)),
                progressbar=progressbar,
                maxdepth=max_treedepth,
                **settings,
            )
            posterior = _posterior(target, points)
            problems = diagnose(posterior, stats, per_person)
            if went_well(settings, stats, problems):
                break
        problems += approximation_problems(target, points, posterior)
        if sandwich is not None:
            rescaled = sandwich.rescale(points, rng)
            weighted, posterior = posterior, _posterior(target, rescaled.points)
            posterior = add_moment_noise(model, posterior, sandwich.design, rescaled, rng)
            problems += shrinkage_problems(weighted, posterior)
    for problem in problems:
        warnings.warn(problem, ConvergenceWarning, stacklevel=2)
    idata = xr.DataTree.from_dict({"posterior": posterior, "sample_stats": stats})
    patch_nutpie_idata(idata, model, sampling_time=time.time() - began)
    if design is not None:
        idata["constant_data"] = idata["constant_data"].to_dataset().assign(design.stored())
    return idata


@lean_graphs()
def _posterior(target: Target, points: np.ndarray) -> xr.Dataset:
    model = target.model
    unobserved = {*model.free_RVs, *model.deterministics}
    variables = [variable for variable in model.named_vars.values() if variable in unobserved]
    variables.sort(key=lambda variable: variable.name != "coef")
    graphs = target.of_parameters(model.replace_rvs_by_values(variables))
    values = target.evaluate(graphs, np.concatenate(points))
    arrays = {
        variable.name: value.reshape(*points.shape[:2], *value.shape[1:])
        for variable, value in zip(variables, values, strict=True)
    }
    coords, dims = coords_and_dims_for_inferencedata(model)
    return dict_to_dataset(arrays, coords=coords, dims=dims, sample_dims=["chain", "draw"])


def check_options(target_accept: float | None, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, numbers.Integral) and count > 0):
            raise ValueError(f"`{name}` must be a positive whole number, not {count!r}.")
    if target_accept is not None and not 0 < target_accept < 1:
        raise ValueError(f"`target_accept` must lie between 0 and 1, not {target_accept!r}.")


def _check_model(model: Any) -> None:
    if not isinstance(model, pm.Model):
        raise TypeError(f"`model` must be a PyMC model, not {type(model).__name__}.")
    require_double_precision()
    if discrete := [variable.name for variable in model.discrete_value_vars]:
        raise ValueError(f"`fit` cannot sample the discrete {discrete}. Use `pm.sample`.")
