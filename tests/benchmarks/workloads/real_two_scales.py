"""2,800 people on two scales of five graded items, one the outcome (Revelle, SAPA project)."""

import numpy as np
import pymc as pm

import kelley as kl
from tests.contract_cases import TEXTBOOK
from tests.latent.test_scale_peers import bfi as data  # noqa: F401
from tests.latent.test_scale_peers import scales

MEASURED = ["coef", "conditioning_coef"]


def kelley_model(people):
    return kl.mese("E ~ A + female", people, latent=scales("AE"), **TEXTBOOK)


def hand_written(people):
    female = people["female"].to_numpy(float)
    responses = people[[f"{scale}{at}" for scale in "AE" for at in range(1, 6)]].to_numpy(float)
    (person, item), share = np.nonzero(~np.isnan(responses)), female.mean()
    with pm.Model() as model:
        gap, slopes = pm.Normal("gap", 0, 5), pm.Normal("slopes", 0, 5, shape=2)
        pm.Deterministic("conditioning_coef", pm.math.stack([-share * gap, gap]))
        pm.Deterministic("coef", pm.math.stack([-share * slopes[1], slopes[0], slopes[1]]))
        first = pm.Normal("first", gap * (female - share), 1)
        second = pm.Normal("second", slopes[0] * first + slopes[1] * (female - share), 1)
        a = pm.LogNormal("a", 0, 1, shape=10)
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", np.linspace(-2, 2, 5), 5, shape=(10, 5), transform=ordered)
        eta = a[item] * pm.math.stack([first, second])[item // 5, person]
        category = (responses[person, item] - 1).astype(int)
        pm.OrderedLogistic("responses", eta, cuts[item], observed=category, compute_p=False)
    return model
