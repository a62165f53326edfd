import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from arviz_base import rc_context
from numpy.testing import assert_allclose
from scipy import linalg, stats

import kelley as kl
from kelley.classical import rubin
from kelley.classical.estimates import COLUMNS, wald_rows
from kelley.classical.glm import LINEAR, LOGISTIC, POISSON, regress
from kelley.data.survey_variance import Clustered

GLMS = {"gaussian": LINEAR, "bernoulli": LOGISTIC, "poisson": POISSON}
FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    "bernoulli": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
}


def design(weights, cluster, strata=0, **options):
    frame = pd.DataFrame({"w": weights, "c": cluster, "h": strata})
    return kl.Survey(frame, weights="w", cluster="c", strata="h", **options).matched(frame.index)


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
    survey = design(1 + np.arange(300) % 4, np.arange(300) // 10, small_sample=False)
    used = ~np.isnan(y)
    model = sm.GLM(y[used], matrix[used], FAMILIES[family], var_weights=survey.weights[used])
    peer = model.fit(tol=1e-12).params
    scores = np.zeros((30, 3))
    np.add.at(scores, survey.cluster[used], model.score_obs(peer, scale=1))
    bread = np.linalg.inv(model.hessian(peer, scale=1))
    fit = regress(y, matrix, GLMS[family], survey=survey)
    assert_allclose(fit.coefficients, peer, rtol=1e-6)
    assert_allclose(fit.covariance, bread @ scores.T @ scores @ bread * 30 / 29, rtol=1e-5)
    assert fit.df == 29


def brute_force_cr2(y, matrix, weights, cluster):
    """Errors and df from the rows' hat matrix, as Bell and McCaffrey define them."""
    pulls = np.linalg.solve(matrix.T @ (matrix * weights[:, None]), matrix.T * weights)
    to_residuals, terms = np.eye(len(y)) - matrix @ pulls, []
    for own in cluster == np.unique(cluster)[:, None]:
        block = to_residuals[own]
        terms.append(pulls[:, own] @ linalg.sqrtm(linalg.inv(block @ block.T)) @ block)
    terms = np.swapaxes(terms, 0, 1)
    values = np.linalg.eigvalsh(terms @ terms.mT)
    return np.linalg.norm(terms @ y, axis=1), values.sum(axis=1) ** 2 / (values**2).sum(axis=1)


def unequal(rng, clusters, size=20):
    """An intercept, two terms by cluster and one by row. No term has any effect."""
    sizes = np.ceil(size * rng.lognormal(0, 0.7, clusters)).astype(int)
    cluster = np.repeat(np.arange(clusters), sizes)
    by_cluster, effect, weights = rng.normal(size=(3, clusters))[:, cluster]
    by_row, noise = rng.normal(size=(2, len(cluster)))
    matrix = np.column_stack([np.ones(len(cluster)), by_cluster, cluster % 5 < 2, by_row])
    return 0.5 * effect + noise, matrix, np.exp(0.5 * weights), cluster


@pytest.mark.parametrize(
    ("clusters", "size", "power", "tolerance"),
    [(10, 20, 0, 1e-7), (10, 20, 1, 1e-7), (60, 0.01, 1, 1e-7), (400, 1, 1, 0.005)],
)
def test_cr2_matches_brute_force(clusters, size, power, tolerance):
    y, matrix, weights, cluster = unequal(np.random.default_rng(0), clusters, size)
    y[-1], weights = np.nan, weights**power
    _, *ours = regress(y, matrix, survey=design(weights, cluster)).contrasts(np.eye(4))
    # Of 400 clusters, the 150 of least leverage are left as they are.
    expected = brute_force_cr2(y[:-1], matrix[:-1], weights[:-1], cluster[:-1])
    assert_allclose(ours, expected, rtol=tolerance)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_cr2_of_a_glm_is_that_of_its_working_regression(family):
    (y, matrix), cluster = sample(family), np.arange(300) ** 2 // 9000
    peer = sm.GLM(y, matrix, FAMILIES[family]).fit(tol=1e-12)
    scaled = matrix * FAMILIES[family].variance(peer.mu)[:, None] ** 0.5
    _, *ours = regress(y, matrix, GLMS[family], survey=design(1, cluster)).contrasts(np.eye(3))
    assert_allclose(ours, brute_force_cr2(peer.resid_pearson, scaled, np.ones(300), cluster), 1e-6)


def test_terms_for_each_stratum_are_not_corrected_twice():
    (y, matrix), rows = sample("gaussian"), np.arange(300)
    dummies = rows[:, None] // 100 == np.arange(3)
    matrix = np.hstack([dummies, dummies * matrix[:, [1]]])
    ours, plain = (
        regress(y, matrix, survey=design(1, rows // 2, rows // 100, small_sample=choice))
        for choice in (True, False)
    )
    assert_allclose(ours.standard_errors, plain.standard_errors, rtol=0.03)
    assert not ours.unseen


def test_cr2_in_strata_is_unbiased_and_has_satterthwaites_df():
    rng = np.random.default_rng(0)
    _, matrix, _, cluster = unequal(rng, 10, size=2)
    strata, weights = (
        np.array([0, 0, 1, 1, 1, 2, 2, 2, 2, 2])[cluster],
        rng.uniform(1, 4, len(cluster)),
    )
    matrix[:, 2], survey = strata == 1, design(weights, cluster, strata)

    def variances(y):
        return regress(y, matrix, survey=survey).standard_errors ** 2

    # Each variance is a quadratic form in the outcome, which pairs of unit vectors reveal.
    units = np.eye(len(cluster))
    own = np.array([variances(y) for y in units])
    pairs = np.array([[variances(y + other) for y in units] for other in units])
    forms = (pairs - own - own[:, None]) / 2
    pulls = np.linalg.solve(matrix.T @ (matrix * weights[:, None]), matrix.T * weights)
    assert_allclose(own.sum(axis=0), (pulls**2).sum(axis=1))
    df = regress(units[0], matrix, survey=survey).contrasts(np.eye(4))[2]
    assert_allclose(df, own.sum(axis=0) ** 2 / (forms**2).sum(axis=(0, 1)))


@pytest.mark.parametrize(
    ("clusters", "strata", "samples"),
    [
        (10, 1, 1000),
        *(
            pytest.param(*x, 4000, marks=pytest.mark.slow)
            for x in [(10, 1), (10, 5), (20, 1), (40, 4)]
        ),
    ],
)
def test_intervals_cover_with_few_unequal_clusters(clusters, strata, samples):
    rng, covered = np.random.default_rng(0), []
    for _ in range(samples):
        y, matrix, weights, cluster = unequal(rng, clusters)
        survey = Clustered(weights / weights.mean(), cluster, cluster * strata // clusters)
        for corrected in (False, True):
            fit = regress(y, matrix, survey=replace(survey, corrected=corrected))
            covered.append(fit.contrasts(np.eye(4)))
    estimates, errors, df = np.swapaxes(covered, 0, 1)
    plain, ours = (abs(estimates) < stats.t.ppf(0.945, df) * errors).reshape(-1, 2, 4).mean(axis=0)
    print(plain, ours)
    assert ((ours > 0.86) & (ours < 0.94)).all()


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
    survey = (
        design(data["weight"], data["school"], small_sample=False) if name == "survey" else None
    )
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
