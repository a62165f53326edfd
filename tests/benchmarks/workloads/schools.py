"""5,000 pupils in 200 schools, with a prior score of known SE and a contextual effect."""

import numpy as np
import pymc as pm

import kelley as kl
from tests.groups import studies

MEASURED = ["coef", "conditioning_coef", "latent_sd", "residual_sd", "group_sd", "latent_group_sd"]


def data():
    return studies.schools(np.random.default_rng(21), 200, context=0.2)


def kelley_model(pupils):
    formula = "maths ~ prior + between(prior) + girl + (1 | school)"
    return kl.mese(formula, pupils, latent=studies.measure())


def hand_written(pupils):
    school, girl = pupils["school"].to_numpy(), pupils["girl"].to_numpy()
    count, share = int(school.max()) + 1, pupils.groupby("school")["girl"].mean().to_numpy()
    with pm.Model() as model:
        given = pm.Normal("conditioning_coef", 0, 2.5, shape=2)
        intake = pm.Normal("intake", 0, pm.Exponential("latent_group_sd", 1), shape=count)
        effect = pm.Normal("effect", 0, pm.Exponential("group_sd", 1), shape=count)
        ratios = pm.math.exp(pm.Normal("spread", 0, 0.4, shape=(2, 1)) * (girl - girl.mean()))
        sd = pm.HalfNormal("latent_sd", 2.5) * ratios[0]
        prior = pm.Normal("prior", given[0] + given[1] * girl + intake[school], sd)
        pm.Normal("score", prior, studies.ERROR_SD, observed=pupils["score"])
        coef = pm.Normal("coef", 0, 2.5, shape=4)
        by_school = coef[2] * (given[0] + given[1] * share + intake) + effect
        mean = coef[0] + coef[1] * prior + coef[3] * girl + by_school[school]
        pm.Normal(
            "maths", mean, pm.HalfNormal("residual_sd", 2.5) * ratios[1], observed=pupils["maths"]
        )
    return model
