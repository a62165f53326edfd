"""`priors=` means what it says, in the data's own units."""

from functools import partial

import numpy as np
import pandas as pd
import preliz
import pymc as pm
import pytest
from scipy import stats

import kelley as kl
from models import count_indicators, heavy_tails, hierarchical_items
from tests import brute_force
from tests.contract_cases import ITEMS, KINDS, people
from tests.graphs import pointwise


def fit(model, **options):
    return kl.fit(model, seed=1, progressbar=False, **options)


def mixed(**options):
    return kl.mese(
        "y ~ skill + focal + age", people(), latent={"skill": kl.Items(ITEMS, KINDS)}, **options
    )


def test_priors_on_terms_give_the_conjugate_posterior():
    frame = people(40).dropna(subset="y").assign(year=lambda x: x["age"] + 1970)
    priors = {
        "coef[year]": partial(pm.Normal, mu=0.1, sigma=0.02),
        "coef[Intercept]": partial(pm.Normal, mu=-150, sigma=100),
        "coef": preliz.Normal(1, 0.3),
        "residual_sd": 0.8,
    }
    coef = fit(kl.mese("y ~ focal + year", frame, priors=priors), draws=2000).posterior["coef"]
    design = np.column_stack([np.ones(len(frame)), frame[["focal", "year"]]])
    precisions = np.array([100, 0.3, 0.02]) ** -2.0
    covariance = np.linalg.inv(design.T @ design / 0.64 + np.diag(precisions))
    mean = covariance @ (design.T @ frame["y"] / 0.64 + precisions * [-150, 1, 0.1])
    sd = np.sqrt(np.diag(covariance))
    np.testing.assert_array_less(abs(coef.mean(("chain", "draw")) - mean), 0.08 * sd)
    np.testing.assert_allclose(coef.std(("chain", "draw")), sd, rtol=0.06)


def test_a_prior_can_address_all_the_terms_of_a_factor():
    frame = people().assign(school=np.arange(250) % 4, region=list("nsw" * 84)[:250])
    priors = {"coef[C(school)]": partial(pm.Normal, mu=2, sigma=1e-3), "coef[C(school)[T.3]]": 5}
    priors |= {"coef[region]": [7, 8], "coef": 9, "conditioning_coef[skill, C(school)]": 4}
    latent = {"skill": kl.Score("score", se=6)}
    model = kl.mese("y ~ C(school) + region + skill", frame, latent=latent, priors=priors)
    medians = kl.describe_priors(model, draws=50)["median"]
    np.testing.assert_allclose(medians.filter(regex="^coef")[1:], [2, 2, 5, 7, 8, 9], atol=1e-3)
    np.testing.assert_allclose(medians.filter(like="coef[skill, C(school)"), [4, 4, 4])


def test_the_default_priors_are_the_documented_ones():
    frame = people()
    table = kl.describe_priors(mixed())
    ends = [0.055, 0.5, 0.945]
    for key, expected in {
        "discrimination[q0]": stats.lognorm(1).ppf(ends),
        "guessing[q2]": stats.beta(5, 17).ppf(ends),
        "residual_sd": stats.halfnorm(scale=2.5 * frame["y"].std(ddof=0)).ppf(ends),
        "latent_sd[skill]": [1, 1, 1],
    }.items():
        np.testing.assert_allclose(table.loc[key], expected, rtol=0.12)
    slope = kl.describe_priors(kl.mese("y ~ age", frame)).loc["coef[age]", "upper"]
    assert slope == pytest.approx(1.598 * 2.5 * frame["y"].std() / frame["age"].std(), rel=0.07)


def test_every_described_key_is_accepted_and_fixes_its_element():
    medians = kl.describe_priors(mixed(), draws=50)["median"]
    described = kl.describe_priors(mixed(priors=medians.to_dict()), draws=3)
    np.testing.assert_allclose(described["upper"], medians, rtol=1e-9, atol=1e-12)


def test_a_users_threshold_prior_orders_graded_steps_but_not_partial_credit_ones():
    model = mixed(priors={"threshold": partial(pm.Normal, mu=0, sigma=2)})
    draws = pm.draw(model["threshold"], 200, random_seed=1, mode="FAST_COMPILE")
    assert model.coords["item_step"] == ("q3:1", "q3:2", "q4:1", "q4:2")
    assert (draws[:, 0] < draws[:, 1]).all()
    assert (draws[:, 2] < draws[:, 3]).mean() == pytest.approx(0.5, abs=0.12)


def test_a_prior_that_strays_below_zero_cannot_give_a_negative_sd():
    model = kl.mese("y ~ age", people(), priors={"residual_sd": partial(pm.Normal, mu=1, sigma=5)})
    logp = model.compile_logp(mode="FAST_COMPILE")
    assert np.isfinite(logp(model.initial_point()))
    assert logp(model.initial_point() | {"residual_sd": np.array(-1.0)}) == -np.inf


def test_latent_correlations_are_uniform_over_matrices():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 5)), columns=[*"abcd", "y"])
    latent = {f"t{name}": kl.Score(name, se=0.1) for name in "abcd"}
    model = kl.mese("y ~ ta + tb + tc + td", frame, latent=latent)
    for draws in pm.draw(model["latent_corr"], 1500, random_seed=1, mode="FAST_COMPILE").T:
        assert stats.kstest((draws + 1) / 2, stats.beta(2, 2).cdf).pvalue > 1e-3


@pytest.mark.filterwarnings("ignore::kelley.ConvergenceWarning")
def test_a_student_t_latent_matches_numerical_integration():
    priors = {"skill": partial(pm.StudentT, nu=3), "coef[Intercept]": 0, "latent_sd": 1}
    idata = fit(heavy_tails.build(priors))
    table, grid = kl.true_values(idata), np.linspace(-25, 25, 2001)
    weights = stats.t(3).pdf(grid) * stats.norm.pdf(table[["observed"]].to_numpy(), grid)
    errors = table["mean"] - weights @ grid / weights.sum(axis=1)
    assert errors.abs().max() < 0.12
    with pytest.raises(ValueError, match="needs latents that can be integrated out"):
        kl.log_likelihood(idata)


def test_a_new_measure_is_integrated_correctly():
    frame = count_indicators.simulate(30).astype(float)
    frame.loc[0, "calls"] = np.nan
    priors = {
        "log_rate": [0.8, 0.3, 0.0],
        "loading": 0.5,
        "residual_sd": 0.7,
        "coef": 1,
        "coef[Intercept]": 0,
    }
    priors |= {"conditioning_coef": 1, "conditioning_coef[Intercept]": 0}
    model = kl.mese(
        "cost ~ need + focal", frame, latent=count_indicators.LATENT, priors=priors, spread="1"
    )

    def exact(row):
        def rest(theta):
            counts = zip(row[count_indicators.COLUMNS], priors["log_rate"], strict=True)
            terms = [
                brute_force.outcome_logp("poisson", n, rate + 0.5 * theta) for n, rate in counts
            ]
            return sum(terms) + stats.norm.logpdf(row["cost"], theta + row["focal"], 0.7)

        logp, grid, weights = brute_force.posterior([], [], row["focal"], 1.0, rest)
        return logp, grid @ weights

    logps, means = np.transpose(frame.apply(exact, axis=1).tolist())
    np.testing.assert_allclose(pointwise(model), logps, atol=1e-6)
    idata = fit(model, draws=50)
    with pytest.raises(ValueError, match="Pass it again"):
        kl.true_values(idata)
    table = kl.true_values(idata, latent=count_indicators.LATENT)
    np.testing.assert_allclose(table["mean"], means, atol=1e-5)


@pytest.mark.slow
def test_hierarchical_item_priors_bring_slopes_closer_to_the_truth():
    errors = [
        fit(hierarchical_items.build(priors), draws=2000)
        .posterior["discrimination"]
        .mean(("chain", "draw"))
        .to_numpy()
        - hierarchical_items.TABLE["a"]
        for priors in (None, {})
    ]
    assert (errors[0] ** 2).mean() < (errors[1] ** 2).mean()
