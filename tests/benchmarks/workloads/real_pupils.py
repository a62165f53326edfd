"""3,587 Dutch pupils' posttest on a pretest of assumed reliability 0.8 (Brandsma and Knuver, 1989).

The data are reference case 08, in the folder that `KELLEY_REFERENCE` names.
"""

import os
from pathlib import Path

import pandas as pd
import pymc as pm

import kelley as kl
from tests.contract_cases import TEXTBOOK

MEASURED = ["coef", "conditioning_coef", "latent_sd", "residual_sd"]

STAN = """
data { int N; vector[N] pre, post, group; real error_sd; }
parameters {
  vector[2] conditioning_coef; vector[3] coef; real<lower=0> latent_sd, residual_sd;
  vector[N] skill;
}
model {
  conditioning_coef ~ normal(0, 100);
  coef ~ normal(0, 100);
  [latent_sd, residual_sd] ~ normal(0, 20);
  skill ~ normal(conditioning_coef[1] + conditioning_coef[2] * group, latent_sd);
  pre ~ normal(skill, error_sd);
  post ~ normal(coef[1] + coef[2] * group + coef[3] * skill, residual_sd);
}
"""
JAGS = """
model {
  for (k in 1:2) { conditioning_coef[k] ~ dnorm(0, 1.0E-4) }
  for (k in 1:3) { coef[k] ~ dnorm(0, 1.0E-4) }
  latent_sd ~ dnorm(0, 1 / 400) T(0, )
  residual_sd ~ dnorm(0, 1 / 400) T(0, )
  for (i in 1:N) {
    skill[i] ~ dnorm(conditioning_coef[1] + conditioning_coef[2] * group[i], 1 / latent_sd^2)
    pre[i] ~ dnorm(skill[i], 1 / error_sd^2)
    post[i] ~ dnorm(coef[1] + coef[2] * group[i] + coef[3] * skill[i], 1 / residual_sd^2)
  }
}
"""


def data():
    pupils = pd.read_csv(next(Path(os.environ["KELLEY_REFERENCE"]).glob("08_*/data.csv")))
    return pupils.rename(columns={"minority": "group"})


def arrays(pupils):
    columns = {name: pupils[name].to_numpy(float) for name in ("pre", "post", "group")}
    return columns | {"N": len(pupils), "error_sd": (0.2 * columns["pre"].var()) ** 0.5}


def jags_starts(given):
    """From its default, with everyone's skill alike, JAGS does not converge."""
    return {"skill": given["pre"]}


def kelley_model(pupils):
    latent = {"skill": kl.Score("pre", se=arrays(pupils)["error_sd"])}
    return kl.mese("post ~ group + skill", pupils, latent=latent, **TEXTBOOK)


def hand_written(pupils):
    given = arrays(pupils)
    with pm.Model() as model:
        base = pm.Normal("conditioning_coef", 0, 100, shape=2)
        latent_sd, residual_sd = (pm.HalfNormal(name, 20) for name in MEASURED[2:])
        skill = pm.Normal("skill", base[0] + base[1] * given["group"], latent_sd)
        pm.Normal("pre", skill, given["error_sd"], observed=given["pre"])
        coef = pm.Normal("coef", 0, 100, shape=3)
        mean = coef[0] + coef[1] * given["group"] + coef[2] * skill
        pm.Normal("post", mean, residual_sd, observed=given["post"])
    return model
