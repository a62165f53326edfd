"""`family="student"` with every measure and result."""

from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kelley as kl
from models import count_indicators
from tests import brute_force
from tests.graphs import pointwise

pytestmark = pytest.mark.xdist_group("student")


@cache
def sample(n=1500):
    """The outliers come from a wider normal, not from a t distribution."""
    rng = np.random.default_rng(1)
    focal = rng.integers(0, 2, n)
    skill = rng.normal(-0.5 * focal)
    y = rng.normal(0.5 * skill, np.where(rng.random(n) < 0.05, 5, 0.5))
    columns = {"focal": focal, "skill_exact": skill, "score": rng.normal(skill, 0.5), "y": y}
    return pd.DataFrame(columns).assign(school=np.arange(n) % 150)


def model(family="student"):
    return kl.mese(
        "y ~ skill + focal", sample(), latent={"skill": kl.Score("score", se=0.5)}, family=family
    )


@cache
def fitted(family="student"):
    return kl.fit(model(family), seed=1, progressbar=False)


def test_without_a_latent_it_is_scipys_t_regression():
    frame = sample().head(50)
    priors = {"coef[Intercept]": 0.1, "coef": 0.4, "residual_sd": 0.6, "nu": 3.5}
    ours = pointwise(kl.mese("y ~ score", frame, family="student", priors=priors))
    assert_allclose(ours, stats.t.logpdf(frame["y"], 3.5, 0.1 + 0.4 * frame["score"], 0.6))


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_outliers_cost_less_precision_and_loo_prefers_it():
    coef = {name: fitted(name).posterior["coef"] for name in ("student", "gaussian")}
    sds = {name: draws.std(("chain", "draw")) for name, draws in coef.items()}
    assert (abs(coef["student"].mean(("chain", "draw")) - [0, 0.5, 0]) < 3 * sds["student"]).all()
    assert (sds["student"] < 0.6 * sds["gaussian"]).all()
    scored = {
        name: kl.log_likelihood(fitted(name).isel(draw=slice(None, None, 5)), of="outcome")
        for name in coef
    }
    loo = {name: az.loo(idata).elpd for name, idata in scored.items()}
    assert loo["student"] > loo["gaussian"] + 300


def test_an_outlying_outcome_barely_moves_a_true_value():
    new = pd.DataFrame({"focal": 0, "score": 0.0, "y": [np.nan, 30]})
    blank, outlier = kl.true_values(fitted(), new_data=new)["mean"]
    assert 0 < outlier - blank < 0.03


def test_a_survey_of_independent_rows_gives_the_same_answer():
    idata = kl.fit(model(), survey=kl.Survey(sample(), cluster="school"), seed=1, progressbar=False)
    ours, plain = (
        kl.compare_estimators(x).query("estimator == 'model'") for x in (idata, fitted())
    )
    assert (abs(ours["estimate"] - plain["estimate"]) < 0.1 * plain["se"]).all()
    assert_allclose(ours["se"], plain["se"], rtol=0.2)


def test_a_users_measure_is_integrated_correctly():
    frame = count_indicators.simulate(12).astype(float)
    priors = {"log_rate": 0.5, "loading": 0.5, "residual_sd": 0.15, "nu": 4, "coef": 1}
    priors |= {"coef[Intercept]": 0, "conditioning_coef[Intercept]": 0}
    latent = count_indicators.LATENT
    built = kl.mese("cost ~ need", frame, latent=latent, family="student", priors=priors)

    def exact(row):
        def rest(theta):
            counts = stats.poisson.logpmf(
                row[count_indicators.COLUMNS].to_numpy()[:, None], np.exp(0.5 + 0.5 * theta)
            )
            return counts.sum(axis=0) + stats.t.logpdf(row["cost"], 4, theta, 0.15)

        return brute_force.posterior([], [], 0.0, 1.0, rest)[0]

    expected = frame.apply(exact, axis=1)
    assert_allclose(pointwise(built), expected, atol=1e-6)
    scored = kl.log_likelihood(kl.fit(built, draws=5), latent=latent).log_likelihood["observed"]
    assert_allclose(scored[0, 0], expected, atol=1e-6)
