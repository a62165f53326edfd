"""20,000 people with four scores of known SE; a Gaussian outcome."""

import numpy as np
import pymc as pm

import kelley as kl
from tests.contract_cases import TEXTBOOK

SCORES = [f"score_{number}" for number in range(1, 5)]
ERROR_SD = 0.5
MEASURED = ["coef", "conditioning_coef", "latent_sd", "residual_sd"]


def data():
    return kl.simulate.pay_gap(seed=13)


def kelley_model(people):
    latent = {f"skill_{score[-1]}": kl.Score(score, se=ERROR_SD) for score in SCORES}
    return kl.mese(f"log_wage ~ focal + {' + '.join(latent)}", people, latent=latent, **TEXTBOOK)


def hand_written(people):
    design = np.column_stack([np.ones(len(people)), people["focal"]])
    with pm.Model() as model:
        conditioning_coef = pm.Normal("conditioning_coef", 0, 5, shape=(4, 2))
        root, _, sds = pm.LKJCholeskyCov("root", n=4, eta=1, sd_dist=pm.HalfNormal.dist(2.5))
        pm.Deterministic("latent_sd", sds)
        skills = pm.MvNormal("skills", design @ conditioning_coef.T, chol=root)
        pm.Normal("scores", skills, ERROR_SD, observed=people[SCORES])
        coef = pm.Normal("coef", 0, 10, shape=6)
        residual_sd = pm.HalfNormal("residual_sd", 2)
        mean = design @ coef[:2] + skills @ coef[2:]
        pm.Normal("log_wage", mean, residual_sd, observed=people["log_wage"])
    return model
