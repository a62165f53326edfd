"""2,035 people answer 100 estimated 3PL items; 6 covariates; a binary outcome."""

import pymc as pm
from formulaic import model_matrix

import kelley as kl
from tests.contract_cases import TEXTBOOK

COVARIATES = "focal + urban + C(region) + center(age)"
MEASURED = ["coef", "conditioning_coef"]


def data():
    return kl.simulate.enrolment(seed=12), list(kl.simulate.enrolment_items().index)


def kelley_model(data):
    people, items = data
    latent = {"skill": kl.Items(items, kind="3pl")}
    return kl.mese(
        f"enrolled ~ {COVARIATES} + skill", people, latent=latent, family="bernoulli", **TEXTBOOK
    )


def hand_written(data):
    people, items = data
    design = model_matrix(COVARIATES, people).to_numpy()
    means = design[:, 1:].mean(axis=0)
    with pm.Model() as model:
        slopes = pm.Normal("slopes", 0, 5, shape=len(means))
        pm.Deterministic("conditioning_coef", pm.math.concatenate([[-means @ slopes], slopes]))
        skill = pm.Normal("skill", (design[:, 1:] - means) @ slopes, 1)
        a = pm.LogNormal("a", 0, 1, shape=len(items))
        b = pm.Normal("b", 0, 3 * pm.math.sqrt(a**-2 + 1 / 2.9), shape=len(items))
        c = pm.Beta("c", 5, 17, shape=len(items))
        chance = c + (1 - c) * pm.math.sigmoid(a * (skill[:, None] - b))
        pm.Bernoulli("responses", chance, observed=people[items].to_numpy(int))
        coef = pm.Normal("coef", 0, 10, shape=design.shape[1] + 1)
        logit = design @ coef[:-1] + coef[-1] * skill
        pm.Bernoulli("enrolled", logit_p=logit, observed=people["enrolled"])
    return model
