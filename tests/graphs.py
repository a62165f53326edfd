"""Evaluating models without compiling them."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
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
