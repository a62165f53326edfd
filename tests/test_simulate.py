import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

from kelley import classical as cl
from kelley import simulate
from kelley.classical.glm import regress

STUDIES = [name for name in simulate.__all__ if "item" not in name]


def assert_recovers(model, **truth):
    fit = model.fit(disp=False)
    for term, value in truth.items():
        assert abs(fit.params[term] - value) < 4 * fit.bse[term], term


@pytest.mark.parametrize("name", STUDIES)
def test_seeded_with_the_truth_alongside(name):
    study = getattr(simulate, name)
    data = study(50, seed=1)
    pd.testing.assert_frame_equal(data, study(50, seed=1))
    assert not data.equals(study(50, seed=2))
    assert data.columns.str.startswith("true_").any()
    with pytest.raises(ValueError, match="`n`"):
        study(-1)


def test_wages():
    data, items = simulate.wages(seed=1), simulate.wage_items()
    responses = data[items.index]
    assert responses.shape == (3267, 165)
    assert (responses.count(axis=1) == 55).all()
    assert responses.count().min() > 900
    a, b, c = items.to_numpy().T
    expected = c + (1 - c) * expit(a * (data[["true_skill"]].to_numpy() - b))
    assert (responses - expected).mean().abs().max() < 0.06

    terms = "focal + experience + I(experience**2) + urban + region"
    data = simulate.wages(50_000, n_items=1, n_answered=1, seed=1)
    assert_recovers(smf.ols(f"true_skill ~ {terms}", data), focal=-1.3, urban=0.1)
    assert_recovers(smf.ols(f"log_wage ~ true_skill + {terms}", data), true_skill=0.2, focal=-0.1)


def test_enrolment():
    assert simulate.enrolment(seed=1)[simulate.enrolment_items().index].count().sum() == 203_500
    data = simulate.enrolment(50_000, n_items=1, seed=1)
    model = smf.logit("enrolled ~ true_skill + focal + age + urban + region", data)
    assert_recovers(model, true_skill=1, focal=0, urban=0.3, age=-0.1)


def test_recovery():
    formula = "y ~ true_skill + focal"
    data = simulate.recovery(50_000, seed=1)
    assert_recovers(smf.ols(formula, data), true_skill=0.2, focal=-0.1)
    assert_recovers(smf.ols("true_skill ~ focal", data), Intercept=0, focal=-1)
    assert_recovers(smf.logit("item_20 ~ true_skill", data), Intercept=-2, true_skill=1)
    binary = simulate.recovery(50_000, family="bernoulli", seed=1)
    assert_recovers(smf.logit(formula, binary), true_skill=1, focal=0)


def test_retest_and_the_paradox():
    data = simulate.retest(200_000, seed=1)
    assert_allclose(data.std(), [15, 15, 13.4164], atol=0.1)
    assert_recovers(smf.ols("retest ~ test", data), Intercept=20, test=0.8)
    paradox = smf.ols("true_score ~ test + group", simulate.two_groups(100_000, seed=1))
    assert_recovers(paradox, **{"test": 0.8, "group[T.B]": -3})


@pytest.mark.parametrize(
    ("prefix", "gap", "explained"),
    [("none", -0.25, 0.031), ("true_skill", -0.0025, 0.515), ("score", -0.052, 0.419)],
)
def test_pay_gap(prefix, gap, explained):
    data = simulate.pay_gap(400_000, seed=1)
    terms = " + ".join(["focal", *data.columns[data.columns.str.startswith(prefix)]])
    model = smf.ols(f"log_wage ~ {terms}", data)
    assert_recovers(model, focal=gap)
    assert model.fit().rsquared == pytest.approx(explained, abs=0.004)


@pytest.mark.parametrize(("method", "sd"), [("binomial", 2.34375**0.5), ("beta_binomial", 2.26)])
def test_prepost_margins(method, sd):
    data = simulate.prepost(400_000, method=method, gain=1, seed=1)[["pre", "post"]]
    assert_allclose(data.mean(), [3.75, 4.75], atol=0.015)
    assert_allclose(data.std(), sd, atol=0.015)
    assert data["pre"].corr(data["post"]) == pytest.approx(0.6, abs=0.005)


def test_admissions():
    data = simulate.admissions(400_000, seed=1)
    assert_allclose(data[["test", "grades"]].corrwith(data["true_gpa"]), [0.6, 0.2], atol=0.006)
    selected = data.dropna()
    assert len(selected) == data["selected"].sum() == 80_000
    assert_allclose(selected.corr()["test"][["grades", "gpa"]], [-0.6412, 0.4252], atol=0.012)
    binary = simulate.admissions(100_000, family="bernoulli", pass_rate=0.3, seed=1)
    assert binary["true_passed"].mean() == pytest.approx(0.3, abs=0.006)
    assert binary["passed"].notna().equals(binary["selected"] == 1)


def test_variants_show_the_winners_curse_once():
    data = simulate.variants(50_000, seed=1)
    first, second = (data[c].to_numpy().reshape(-1, 10) for c in data.filter(like="conversions"))
    assert first.max(axis=1).mean() / 2000 == pytest.approx(0.057622, abs=0.0002)
    winners = second[np.arange(5000), first.argmax(axis=1)]
    assert winners.mean() / 2000 == pytest.approx(0.05, abs=0.0003)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [9.914, 6.957]),
        ({"baseline": 3}, [8.815, 7.611]),
        ({"effect": -1.5}, [9.914, 5.457]),
        ({"rate_ratio": 0.75, "followup": 2}, [9.914, 5.218]),
    ],
)
def test_fleet_rebound_and_effect(options, expected):
    data = simulate.fleet(400_000, **options, seed=1)
    assert_allclose(
        data.query("selected == 1").groupby("after")["failures"].mean(), expected, 0.015
    )
    assert data["treated"].equals(data["selected"] * data["after"])


def test_the_floor_on_rates_shrinks_an_effect_given_to_everyone():
    data = simulate.fleet(400_000, share_treated=1, effect=-1.5, seed=1).query("treated == 1")
    assert data["true_effect"].mean() == pytest.approx(-1.472, abs=0.001)


def test_ancova_misses_a_proportional_effect():
    data = simulate.fleet(1_000_000, rate_ratio=0.75, seed=1)
    pre, post = data["failures"].to_numpy().reshape(-1, 2).T
    matrix = np.column_stack([np.ones(len(pre)), pre, data["treated"][1::2]])
    assert regress(post, matrix).coefficients[2] == pytest.approx(-1.65, abs=0.05)
    assert data.query("treated == 1")["true_effect"].mean() == pytest.approx(-1.74, abs=0.01)


def test_binomial_change_is_linear_in_the_pretest():
    data = simulate.prepost(400_000, seed=1)
    model = smf.ols("I(post - pre) ~ pre + square", data.assign(square=data["pre"] ** 2))
    assert_recovers(model, Intercept=1.5, pre=-0.4, square=0)


def test_fleet_options():
    histories = {1: 0.4, 3: 0.4, 12: 0.2}
    options = {"holdout": 0.25, "exposure_spread": 0.5, "drift_shape": 5}
    data = simulate.fleet(40_000, baseline=histories, **options, seed=1)
    shares = data.query("after == 0")["unit"].value_counts().value_counts(normalize=True)
    assert shares.to_dict() == pytest.approx(histories, abs=0.01)
    assert (data.groupby("unit")["period"].max() == 13).all()
    assert data["treated"].sum() == 3000
    assert data["exposure"].mean() == pytest.approx(1, abs=0.005)
    mean = data["true_rate"] * data["exposure"]
    dispersion = ((data["failures"] - mean) ** 2 - mean).sum() / (mean**2).sum()
    assert dispersion == pytest.approx(0.2, abs=0.015)


@pytest.mark.slow
def test_estimators_of_an_intervention():
    rng, rows = np.random.default_rng(1), []
    for _ in range(2000):
        data = simulate.fleet(effect=-1.5, seed=rng)
        pre, post = data["failures"].to_numpy().reshape(-1, 2).T
        treated = data["treated"].to_numpy()[1::2] == 1
        change, matrix = post - pre, np.column_stack([np.ones(500), pre, treated])
        plain, robust = (regress(post, matrix, robust=choice) for choice in (False, True))
        naive, ancova = change[treated].mean(), plain.coefficients[2]
        covered = [abs(ancova + 1.5) < 1.965 * fit.standard_errors[2] for fit in (plain, robust)]
        rows.append([naive, naive - change[~treated].mean(), ancova, *covered])
    assert_allclose(np.mean(rows, axis=0)[:3], [-4.45, -4.78, -1.5], atol=0.05)
    assert_allclose(np.mean(rows, axis=0)[3:], [0.91, 0.95], atol=0.02)
    assert np.std(rows, axis=0)[2] == pytest.approx(0.57, abs=0.05)


@pytest.mark.slow
def test_a_shrunk_ranking_delivers_what_it_promises():
    rng, rows = np.random.default_rng(1), []
    for _ in range(2000):
        data = simulate.fleet(baseline={1: 0.4, 3: 0.4, 12: 0.2}, followup=0, seed=rng)
        count, time, total = (
            np.bincount(data["unit"], data[name]) for name in ("failures", "exposure", "true_rate")
        )
        prior = cl.gamma_moments(count, exposure=time)
        shrunk = cl.gamma_posterior(count, exposure=time, shape=prior.shape, mean=prior.mean).mean
        for rate in (count / time, shrunk):
            top = np.argsort(-rate, kind="stable")[:50]
            rows.append([np.mean(time[top] == 1), rate[top].mean(), (total / time)[top].mean()])
    found = np.reshape(rows, (-1, 2, 3)).mean(axis=0)
    assert (abs(found - [[0.485, 9.19, 7.36], [0.301, 7.45, 7.45]]) <= [0.01, 0.05, 0.05]).all()
