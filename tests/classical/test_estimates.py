import tracemalloc

import numpy as np
import pytest
import statsmodels.api as sm
from arviz_base import rc_context
from numpy.testing import assert_allclose

from kelley.classical import rubin
from kelley.classical.estimates import COLUMNS, wald_rows
from kelley.classical.glm import LINEAR, LOGISTIC, POISSON, regress

GLMS = {"gaussian": LINEAR, "bernoulli": LOGISTIC, "poisson": POISSON}
FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "bernoulli": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}


class Clusters:
    def __init__(self, weights, cluster):
        self.weights = np.asarray(weights) / np.mean(weights)
        self.codes = np.unique(cluster, return_inverse=True)[1]
        self.df = self.codes.max()

    def variance(self, influence):
        totals = np.zeros((self.df + 1, influence.shape[1]))
        np.add.at(totals, self.codes, influence * self.weights[:, None])
        return np.cov(totals.T) * len(totals)


def sample(family, n=300):
    rng = np.random.default_rng(1)
    matrix = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    mean = FAMILIES[family].fitted(matrix @ [0.2, 0.5, -0.3])
    draw = {"gaussian": rng.normal, "poisson": rng.poisson}.get(
        family, lambda p: rng.binomial(1, p)
    )
    return draw(mean).astype(float), matrix


def test_wald_rows_follow_arviz_and_the_degrees_of_freedom():
    with rc_context({"stats.ci_prob": 0.95}):
        table = wald_rows("ols", ["a", "b", "c"], [1, 2, 3], [1, 2, 1], df=[np.inf, 10, 0])
    assert tuple(table) == COLUMNS
    assert_allclose(table["upper"], [1 + 1.959964, 2 + 2 * 2.228139, np.inf], rtol=1e-6)
    assert wald_rows("ols", ["a"], 0, 1)["lower"].item() == pytest.approx(-1.598193)


@pytest.mark.parametrize("family", FAMILIES)
def test_regression_matches_statsmodels_in_any_units(family):
    y, matrix = sample(family)
    y[:20] = np.nan
    peer = sm.GLM(y[20:], matrix[20:], FAMILIES[family]).fit(tol=1e-12)
    fit = regress(y, matrix, GLMS[family])
    assert_allclose(fit.coefficients, peer.params, rtol=1e-6)
    assert_allclose(fit.covariance, peer.cov_params(), rtol=1e-4)
    assert fit.df == (277 if family == "gaussian" else np.inf)
    assert not fit.separated
    scale = np.array([1, 1e9, 1e-9])
    assert_allclose(regress(y, matrix * scale, GLMS[family]).coefficients * scale, fit.coefficients)


def test_robust_errors_are_hc3():
    y, matrix = sample("gaussian")
    assert_allclose(regress(y, matrix, robust=True).covariance, sm.OLS(y, matrix).fit().cov_HC3)


@pytest.mark.parametrize("family", FAMILIES)
def test_survey_regression_is_the_weighted_cluster_sandwich(family):
    y, matrix = sample(family)
    y[::7] = np.nan
    survey = Clusters(1 + np.arange(300) % 4, np.arange(300) // 10)
    used = ~np.isnan(y)
    model = sm.GLM(y[used], matrix[used], FAMILIES[family], var_weights=survey.weights[used])
    peer = model.fit(tol=1e-12).params
    scores = np.zeros((30, 3))
    np.add.at(scores, survey.codes[used], model.score_obs(peer, scale=1))
    bread = np.linalg.inv(model.hessian(peer, scale=1))
    fit = regress(y, matrix, GLMS[family], survey=survey)
    assert_allclose(fit.coefficients, peer, rtol=1e-6)
    assert_allclose(fit.covariance, bread @ scores.T @ scores @ bread * 30 / 29, rtol=1e-5)
    assert fit.df == 29


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("case", ["complete", "one cell", "no events"])
def test_separation_gives_a_finite_estimate_and_a_huge_error(case, robust):
    y, matrix = sample("poisson" if case == "no events" else "bernoulli")
    if case == "one cell":
        matrix[:, 1] = np.arange(300) < 20
        y[:20] = 1
    else:
        y = (matrix[:, 1] > 0) * float(case == "complete")
    fit = regress(y, matrix, POISSON if case == "no events" else LOGISTIC, robust=robust)
    assert fit.separated
    assert np.isfinite(fit.coefficients).all()
    assert fit.standard_errors[1] > abs(fit.coefficients[1])


def test_a_collinear_column_is_left_unestimated():
    y, matrix = sample("gaussian")
    fit = regress(y, np.insert(matrix, 1, 3.0, axis=1))
    assert np.isnan(fit.coefficients[1])
    assert_allclose(np.delete(fit.standard_errors, 1), regress(y, matrix).standard_errors)


@pytest.mark.parametrize("name", ["ols", "survey"])
def test_pooled_pisa_regressions_match_mitools(reference, name):
    case = reference(7)
    data = case.read()
    matrix = np.column_stack([np.ones(len(data)), data["male"], data["efficacy"]])
    survey = Clusters(data["weight"], data["school"]) if name == "survey" else None
    fits = [regress(data[f"pv{i}"], matrix, survey=survey) for i in range(1, 6)]
    pooled = rubin([f.coefficients for f in fits], [f.standard_errors for f in fits])
    for ours, key in zip(pooled, ["est", "se", "df", "fraction_missing_information"], strict=True):
        assert_allclose(ours, [term[key] for term in case.fits[name]["estimates"].values()], 1e-5)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_repeated_regressions_do_not_pile_up_in_memory(family):
    rng = np.random.default_rng(0)
    matrix, y = rng.normal(size=(20_000, 3)), rng.integers(0, 2, 20_000)
    tracemalloc.start()
    regress(y, matrix, GLMS[family])
    once = tracemalloc.get_traced_memory()[1]
    for _ in range(10):
        regress(y, matrix, GLMS[family])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * once
