"""3,267 people answer 55 of 165 fixed 3PL items; 9 covariates; a Gaussian outcome."""

import numpy as np
import pymc as pm
from formulaic import model_matrix

import kelley as kl
from tests.contract_cases import TEXTBOOK

COVARIATES = "focal + urban + C(region) + poly(experience, 4)"
MEASURED = ["coef", "conditioning_coef", "latent_sd", "residual_sd"]


def data():
    return kl.simulate.wages(seed=11), kl.simulate.wage_items()


def kelley_model(data):
    people, table = data
    skill = kl.Items(table.index, kind="3pl", parameters=table, scaling=1)
    return kl.mese(f"log_wage ~ {COVARIATES} + skill", people, latent={"skill": skill}, **TEXTBOOK)


def hand_written(data):
    people, table = data
    design = model_matrix(COVARIATES, people).to_numpy()
    responses = people[table.index].to_numpy(float)
    person, item = np.nonzero(~np.isnan(responses))
    a, b, c = (table[name].to_numpy()[item] for name in "abc")
    with pm.Model() as model:
        conditioning_coef = pm.Normal("conditioning_coef", 0, 100, shape=design.shape[1])
        latent_sd = pm.HalfNormal("latent_sd", 2)
        skill = pm.Normal("skill", design @ conditioning_coef, latent_sd)
        chance = c + (1 - c) * pm.math.sigmoid(a * (skill[person] - b))
        pm.Bernoulli("responses", chance, observed=responses[person, item])
        coef = pm.Normal("coef", 0, 100, shape=design.shape[1] + 1)
        residual_sd = pm.HalfNormal("residual_sd", 2)
        mean = design @ coef[:-1] + coef[-1] * skill
        pm.Normal("log_wage", mean, residual_sd, observed=people["log_wage"])
    return model
