"""2,713 people on five estimated graded items, and an outcome (Revelle, SAPA project)."""

import numpy as np
import pymc as pm

import kelley as kl
from models import agreeableness
from tests.contract_cases import TEXTBOOK

ITEMS = [f"A{number}" for number in range(1, 6)]
MEASURED = ["coef", "conditioning_coef", "residual_sd"]


def data():
    return agreeableness.load()


def kelley_model(people):
    latent = {"trait": kl.Items(ITEMS, "graded")}
    return kl.mese("extraversion ~ female + age10 + trait", people, latent=latent, **TEXTBOOK)


def hand_written(people):
    design, responses = people[["female", "age10"]].to_numpy(float), people[ITEMS].to_numpy(float)
    means, (person, item) = design.mean(axis=0), np.nonzero(~np.isnan(responses))
    with pm.Model() as model:
        slopes = pm.Normal("slopes", 0, 5, shape=2)
        pm.Deterministic("conditioning_coef", pm.math.concatenate([[-means @ slopes], slopes]))
        trait = pm.Normal("trait", (design - means) @ slopes, 1)
        a = pm.LogNormal("a", 0, 1, shape=5)
        ordered = pm.distributions.transforms.ordered
        cuts = pm.Normal("cuts", np.linspace(-2, 2, 5), 5, shape=(5, 5), transform=ordered)
        category = (responses[person, item] - np.nanmin(responses)).astype(int)
        eta = a[item] * trait[person]
        pm.OrderedLogistic("responses", eta, cuts[item], observed=category, compute_p=False)
        coef = pm.Normal("coef", 0, 10, shape=4)
        mean = coef[0] + design @ coef[1:3] + coef[3] * trait
        residual_sd = pm.HalfNormal("residual_sd", 2.5)
        pm.Normal("extraversion", mean, residual_sd, observed=people["extraversion"].to_numpy())
    return model
