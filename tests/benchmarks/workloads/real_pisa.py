"""565 Austrian pupils on 11 estimated 2PL items, with three covariates (OECD, PISA 2009).

The data are reference case 01, in the folder that `KELLEY_REFERENCE` names.
"""

import os
from pathlib import Path

import pandas as pd
import pymc as pm

import kelley as kl
from tests.contract_cases import TEXTBOOK

COVARIATES = ["female", "hisei", "migra"]
MEASURED = ["coef"]

STAN = """
data { int N, J, K; matrix[N, K] X; vector[K] means; array[J, N] int<lower=0, upper=1> y; }
parameters { vector[K] slopes; vector[N] skill; vector<lower=0>[J] a; vector[J] b; }
model {
  slopes ~ normal(0, 5);
  a ~ lognormal(0, 1);
  b ~ normal(0, 3);
  skill ~ normal(X * slopes, 1);
  for (j in 1:J) y[j] ~ bernoulli_logit(a[j] * (skill - b[j]));
}
generated quantities { vector[K + 1] coef = append_row(-dot_product(means, slopes), slopes); }
"""
JAGS = """
model {
  for (k in 1:K) { slopes[k] ~ dnorm(0, 1 / 25); coef[k + 1] <- slopes[k] }
  coef[1] <- -inprod(means, slopes)
  for (j in 1:J) { a[j] ~ dlnorm(0, 1); b[j] ~ dnorm(0, 1 / 9) }
  for (i in 1:N) {
    skill[i] ~ dnorm(inprod(X[i, ], slopes), 1)
    for (j in 1:J) { y[j, i] ~ dbern(ilogit(a[j] * (skill[i] - b[j]))) }
  }
}
"""


def data():
    return pd.read_csv(next(Path(os.environ["KELLEY_REFERENCE"]).glob("01_*/data.csv")))


def arrays(pupils):
    design, y = pupils[COVARIATES].to_numpy(), pupils.drop(columns=COVARIATES).to_numpy().T
    means = design.mean(axis=0)
    return {"N": len(design), "J": len(y), "K": 3, "X": design - means, "means": means, "y": y}


def kelley_model(pupils):
    latent = {"skill": kl.Items(pupils.columns.drop(COVARIATES))}
    return kl.true_score(f"skill ~ {' + '.join(COVARIATES)}", pupils, latent=latent, **TEXTBOOK)


def hand_written(pupils):
    given = arrays(pupils)
    with pm.Model() as model:
        slopes = pm.Normal("slopes", 0, 5, shape=given["K"])
        pm.Deterministic("coef", pm.math.concatenate([[-given["means"] @ slopes], slopes]))
        skill = pm.Normal("skill", given["X"] @ slopes, 1)
        a = pm.LogNormal("a", 0, 1, shape=given["J"])
        b = pm.Normal("b", 0, 3, shape=given["J"])
        pm.Bernoulli("responses", logit_p=a * (skill[:, None] - b), observed=given["y"].T)
    return model
