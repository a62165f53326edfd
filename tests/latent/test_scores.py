"""Scores with normal error: Kelley's formulas through the models, and lavaan on real data."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_base import rc_context
from scipy.stats import norm

import kelley as kl
from tests import peers
from tests.graphs import evaluate


def fit(model):
    return kl.fit(model, seed=1, progressbar=False)


def exactly(covariance, n, seed=0):
    """Normal draws whose sample mean is zero and whose sample covariance is exactly as given."""
    noise = np.random.default_rng(seed).normal(size=(n, len(covariance)))
    basis = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(n)
    return basis @ np.linalg.cholesky(covariance).T


@cache
def two_groups():
    scores = 15 * norm.ppf((np.arange(30_000) + 0.5) / 30_000)
    frame = pd.DataFrame(
        {"test": np.append(100 + scores, 85 + scores), "group": np.repeat(["A", "B"], 30_000)}
    )
    latent = {"skill": kl.Score("test", reliability=0.8, within="group")}
    return fit(kl.true_score("skill ~ group", frame, latent=latent))


grouped = pytest.mark.xdist_group("two_groups")


@grouped
def test_kelleys_estimates_bands_and_paradox():
    idata = two_groups()
    means = idata.posterior.dataset.mean(("chain", "draw")).squeeze()
    assert means["latent_sd"] == pytest.approx(13.4164, abs=0.01)
    assert means["error_sd"] == pytest.approx(6.7082, abs=0.01)
    assert means["reliability"] == pytest.approx(0.8)
    assert means["paradox_gap"].sel(term="group[T.B]") == pytest.approx(-3, abs=0.01)
    new = pd.DataFrame({"test": [60, 80, 120, 130, 115, 115], "group": list("AAAAAB")})
    with rc_context({"stats.ci_prob": 0.95}):
        table = kl.true_values(idata, new_data=new)
    np.testing.assert_allclose(table["mean"], [68, 84, 116, 124, 112, 109], atol=0.01)
    np.testing.assert_allclose(table[["sd", "weight"]], [[6, 0.8]] * 6, atol=0.01)
    np.testing.assert_allclose(table["upper"] - table["mean"], 11.76, atol=0.05)
    np.testing.assert_allclose(table["mean"] - table["lower"], 11.76, atol=0.05)


@grouped
def test_the_predicted_retest():
    new = pd.DataFrame({"test": np.repeat([130, np.nan], 50), "group": "A"})
    draws = kl.predict(two_groups(), new, seed=1)
    assert draws.dims == ("chain", "draw", "row")
    for rows, mean, sd in ((slice(50), 124, 9), (slice(50, None), 100, 15)):
        assert draws[..., rows].mean() == pytest.approx(mean, abs=0.15)
        assert draws[..., rows].std() == pytest.approx(sd, rel=0.01)
    assert draws.equals(kl.predict(two_groups(), new, seed=1))
    with pytest.raises(ValueError, match="'C'"):
        kl.predict(two_groups(), new.assign(group="C"))
    with pytest.raises(ValueError, match=r"'test'.*'Test'"):
        kl.predict(two_groups(), new.rename(columns={"test": "Test"}))


@grouped
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (
            "observed",
            [[0.0912, 0.0680, 0.5620, 0.7537, 0.9571], [0.0098, 0.0045, 0.3248, 0.7015, 0.9933]],
        ),
        (
            "estimate",
            [[0.0478, 0.0680, 0.7442, 0.5229, 0.9869], [0.0018, 0.0045, 0.6900, 0.2686, 0.9995]],
        ),
    ],
)
def test_classification_by_group(rule, expected):
    table = kl.classification(two_groups(), 120, by="group", select_on=rule)
    assert list(table.index) == ["A", "B"]
    # One person is 2% of the 54 whom the estimate selects in group B.
    np.testing.assert_allclose(table.drop(columns="n"), expected, rtol=0.02, atol=1e-4)


def test_correlated_scores_are_shrunk_jointly():
    true = np.array([[1, 0.5], [0.5, 1]])
    covariance = np.block([[true + 0.25 * np.eye(2), true[:, :1]], [true[:1], np.array([[1.5]])]])
    within = exactly(covariance, 10_000)
    frame = pd.DataFrame(np.vstack([within, within - 1]), columns=["x1", "x2", "y"])
    frame["focal"] = np.repeat([0, 1], 10_000)
    latent = {f"t{k}": kl.Score(f"x{k}", reliability=0.8, within="focal") for k in (1, 2)}
    idata = fit(kl.mese("y ~ t1 + t2 + focal", frame, latent=latent))
    table = kl.compare_estimators(idata).set_index(["estimator", "quantity"])["estimate"]
    for estimator, expected, tolerance in (
        ("raw score", [0.7619, 0.0952, -0.1429], 1e-4),
        ("EAP given covariates", [0.9524, 0.1190, 0.0714], 1e-3),
        ("model", [1, 0, 0], 1e-3),
    ):
        np.testing.assert_allclose(
            table[estimator][["t1", "t2", "focal"]], expected, atol=tolerance
        )
    assert idata.posterior["latent_corr"].mean() == pytest.approx(0.5, abs=1e-3)
    np.testing.assert_allclose(idata.posterior["error_sd"].mean(("chain", "draw")), 0.5, atol=1e-3)


@pytest.mark.slow
def test_four_scores_leave_a_false_gap_that_the_model_removes():
    covariance = np.diag([1.25] * 4 + [0.49])
    covariance[4, :4] = covariance[:4, 4] = 0.24749
    within = exactly(covariance, 10_000)
    frame = pd.DataFrame(np.vstack([within, within - 0.25]), columns=[*"abcd", "y"])
    frame["focal"] = np.repeat([0, 1], 10_000)
    latent = {f"t{name}": kl.Score(name, se=0.5) for name in "abcd"}
    table = kl.compare_estimators(
        fit(kl.mese("y ~ focal + ta + tb + tc + td", frame, latent=latent))
    )
    gaps = table[table["quantity"] == "focal"].set_index("estimator")["estimate"]
    np.testing.assert_allclose(
        gaps[["no control", "raw score", "model"]], [-0.25, -0.052, -0.0025], atol=5e-4
    )


@pytest.mark.parametrize("formula", ["skill ~ group", "skill ~ 1"])
@pytest.mark.parametrize(("within", "variance"), [("group", 225), (None, 225 + 7.5**2)])
def test_reliability_refers_to_the_stated_variance(formula, within, variance):
    scores = exactly([[225.0]], 500)[:, 0]
    frame = pd.DataFrame({"test": np.append(scores, scores - 15), "group": np.repeat([0, 1], 500)})
    has_groups = "group" in formula
    priors = {"latent_sd": np.sqrt(225 + 7.5**2 * (not has_groups) - 0.2 * variance)}
    priors |= {"coef": -15} if has_groups else {}
    latent = {"skill": kl.Score("test", reliability=0.8, within=within)}
    model = kl.true_score(formula, frame, latent=latent, priors=priors, spread="1")
    [error_sd] = evaluate(model, model.replace_rvs_by_values([model["error_sd"]]))
    assert error_sd**2 == pytest.approx(0.2 * variance)


def test_an_uncertain_reliability_widens_the_slope():
    frame = pd.DataFrame(exactly([[1, 0.5], [0.5, 1]], 20_000), columns=["x", "y"])
    score = kl.Score("x", reliability=partial(pm.Beta, alpha=160, beta=40))
    slope = (
        fit(kl.mese("y ~ skill", frame, latent={"skill": score}))
        .posterior["coef"]
        .sel(term="skill")
    )
    expected = 0.5 / np.random.default_rng(0).beta(160, 40, 100_000)
    assert slope.mean() == pytest.approx(expected.mean(), abs=0.003)
    assert slope.std() == pytest.approx(
        np.hypot(expected.std(), np.sqrt(0.75 / 20_000) / 0.8), rel=0.06
    )


def assert_agrees(idata, estimates, covariate):
    posterior = idata.posterior.dataset.squeeze()
    ours = {
        "gamma_intercept": posterior["conditioning_coef"][..., 0],
        f"gamma_{covariate}": posterior["conditioning_coef"][..., 1],
        "var_theta_resid": posterior["latent_sd"] ** 2,
        "var_y_resid": posterior["residual_sd"] ** 2,
        "error_variance": posterior["error_sd"] ** 2,
    }
    for at, name in enumerate(["intercept", "theta", covariate]):
        ours[f"beta_{name}"] = posterior["coef"][..., at]
    for at in range(3) if "loading" in posterior else ():
        ours[f"error_variance_{at + 1}"] = posterior["error_sd"][..., at] ** 2
        ours[f"loading_{at + 1}"] = posterior["loading"][..., at - 1]
        ours[f"intercept_{at + 1}"] = posterior["score_intercept"][..., at - 1]
    peers.assert_agrees(ours, estimates)


@pytest.mark.parametrize("given", ["se", "reliability"])
def test_known_error_agrees_with_lavaan(reference, given):
    case = reference(8)
    peer = case.fits["errors_in_variables"]
    score = kl.Score(
        "pre", **{given: {"se": peer["error_variance"] ** 0.5, "reliability": 0.8}[given]}
    )
    idata = fit(
        kl.mese("post ~ theta + minority", case.read(), latent={"theta": score}, spread="1")
    )
    estimates = dict(peer["estimates"])
    if given == "reliability":
        # The peer holds the error variance fixed, where a fixed reliability moves it with the
        # sample's variance. That scales the true variance's SE by the reliability.
        true_variance = estimates["var_theta_resid"]
        estimates["var_theta_resid"] = true_variance | {"se": 0.8 * true_variance["se"]}
    assert_agrees(idata, estimates, "minority")


def test_kelley_estimates_agree_with_lavaan(reference):
    case = reference(8)
    latent = {"theta": kl.Score("pre", reliability=0.8)}
    table = kl.true_values(
        fit(kl.true_score("theta ~ minority", case.read(), latent=latent, spread="1"))
    )
    np.testing.assert_allclose(table["mean"], case.read("kelley")["kelley"], atol=0.02)
    np.testing.assert_allclose(table["sd"], case.fits["kelley"]["posterior_sd"], atol=0.01)
    np.testing.assert_allclose(
        table["weight"], case.fits["kelley"]["within_reliability"], atol=1e-3
    )


@pytest.mark.parametrize("kind", ["parallel", "congeneric"])
def test_replicates_agree_with_lavaan(reference, kind):
    case = reference(9)
    latent = {"theta": kl.Score(["w1", "w2", "w3"], kind=kind, bounds=None)}
    priors = {"score_intercept": 0} if kind == "parallel" else {}
    idata = fit(
        kl.mese("y ~ theta + grant_white", case.read(), latent=latent, spread="1", priors=priors)
    )
    assert_agrees(idata, case.fits[kind]["estimates"], "grant_white")


def test_one_huge_se_does_not_swing_the_reported_reliability():
    frame = pd.DataFrame({"test": np.linspace(-2, 2, 100), "se": [999.0] + [0.5] * 99})
    latent, priors = {"skill": kl.Score("test", se="se")}, {"coef[Intercept]": 0, "latent_sd": 1}
    posterior = kl.fit(kl.true_score("skill ~ 1", frame, latent=latent, priors=priors)).posterior
    assert posterior["reliability"].mean() == pytest.approx(np.mean(1 / (1 + frame["se"] ** 2)))
    assert posterior["error_sd"].mean() == pytest.approx(0.5, abs=0.02)
    with pytest.raises(ValueError, match="Remove `error_sd`"):
        kl.true_score("skill ~ 1", frame, latent=latent, priors={"error_sd": 1})
