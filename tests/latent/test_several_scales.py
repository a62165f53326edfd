"""Several item latents and latent outcomes, against sums over a dense grid."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import kelley as kl
from kelley.fitting.approximation import approximation_problems
from kelley.graph.observed import approximation_error
from tests import brute_force
from tests.graphs import Point, evaluate, fit_at, pointwise, total_and_gradient

KINDS = ["graded", "2pl", "3pl", "gpcm"]
TABLE = pd.DataFrame(
    {
        "a": [1.9, 1.4, 1.6, 0.9],
        "b": [np.nan, -0.4, 0.3, np.nan],
        "c": [0, 0, 0.15, 0],
        "b1": [-1.0, np.nan, np.nan, -0.5],
        "b2": [0.4, np.nan, np.nan, 0.8],
    }
)
ITEMS = [
    ("graded", 1.9, [-1, 0.4]),
    ("2pl", 1.4, [-0.4]),
    ("3pl", 1.6, [0.3], 0.15),
    ("gpcm", 0.9, [-0.5, 0.8]),
]
OUTCOMES = {
    "gaussian": "y",
    "student": "y",
    "bernoulli": "passed",
    "negbinomial": "count",
    "ordinal": "grade",
}


def table(name):
    return TABLE.set_axis([f"{name}{at}" for at in range(4)])


def items(name, is_fixed=True):
    kinds = dict(zip(table(name).index, KINDS, strict=True))
    return kl.Items(list(kinds), kinds, *([table(name), 1] if is_fixed else []))


def people(size=21, seed=1):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=size)})
    true = (
        rng.multivariate_normal(np.zeros(3), 0.5 + 0.5 * np.eye(3), size)
        + 0.3 * frame[["x"]].to_numpy()
    )
    for name, own in zip("abc", true.T, strict=True):
        kinds = dict(zip(table(name).index, KINDS, strict=True))
        responses = kl.simulate.item_responses(own, table(name), kinds, seed=rng)
        frame = frame.join(responses.astype(float).mask(rng.random(responses.shape) < 0.1))
    predictor = 0.6 * true[:, 0] - 0.4 * true[:, 1]
    return frame.assign(
        score=rng.normal(true[:, 1], 0.5),
        y=rng.normal(predictor, 0.7),
        passed=1.0 * (rng.logistic(predictor) > 0),
        count=rng.poisson(3 * np.exp(predictor)),
        grade=np.arange(size) % 4,
    )


def on_a_grid(frame, row, names, means, covariance, extra=lambda values: 0.0, nodes=61):
    """The log integral, and each latent's values with their weights."""
    sds = np.sqrt(np.diag(covariance))
    axes = [mean + sd * np.linspace(-6, 6, nodes) for mean, sd in zip(means, sds, strict=True)]
    values = dict(zip(names, np.meshgrid(*axes, indexing="ij"), strict=True))
    heights = stats.multivariate_normal(means, covariance).logpdf(
        np.stack(list(values.values()), -1)
    )
    for at, name in enumerate(names):
        own = np.zeros(nodes)
        for k, item in enumerate(ITEMS):
            if not np.isnan(response := frame.iloc[row].get(f"{name}{k}", np.nan)):
                own += brute_force.item_logp(axes[at], *item)[:, int(response)]
        heights = heights + own.reshape([-1 if k == at else 1 for k in range(len(names))])
    heights = heights + extra(values)
    return (
        special.logsumexp(heights) + np.log(12 * sds / (nodes - 1)).sum(),
        values,
        special.softmax(heights),
    )


def latents_prior(at, frame, key="conditioning_coef"):
    sds, correlations = at["latent_sd"], np.eye(len(at["latent_sd"]))
    upper = np.triu_indices(len(sds), 1)
    correlations[upper] = correlations.T[upper] = at.values.get("latent_corr", [])
    return np.column_stack([np.ones(len(frame)), frame["x"]]) @ at[key].T, correlations * np.outer(
        sds, sds
    )


def outcome_term(at, frame, family, row, predictor):
    own = {x: at[x] for x in ("residual_sd", "nu", "dispersion", "cutpoint") if x in at.values}
    coef = dict(zip(at.model.coords["term"], at["coef"], strict=True))
    level = coef.get("Intercept", 0) + coef["x"] * frame["x"][row]
    return lambda values: brute_force.outcome_logp(
        family, frame[OUTCOMES[family]][row], level + predictor(coef, values), **own
    )


PRIORS = {
    "latent_sd": partial(pm.LogNormal, mu=0, sigma=0.2),
    "latent_corr": partial(pm.Uniform, lower=0.5, upper=0.7),
    "coef": partial(pm.Normal, mu=0.4, sigma=0.3),
    "conditioning_coef": partial(pm.Normal, mu=0.2, sigma=0.3),
}


def assert_close(at, results, atol):
    """The log-likelihoods and the true values' moments."""
    logp, values, weights = zip(*results, strict=True)
    at.assert_log_likelihoods(np.array(logp), atol=atol)
    idata = fit_at(at, 400)
    np.testing.assert_allclose(
        kl.log_likelihood(idata).log_likelihood["observed"][0, 0], logp, atol=atol
    )
    for name in values[0]:
        found = kl.true_values(idata, name=name)
        mean = np.array([(w * x[name]).sum() for w, x in zip(weights, values, strict=True)])
        square = np.array([(w * x[name] ** 2).sum() for w, x in zip(weights, values, strict=True)])
        np.testing.assert_allclose(found["mean"], mean, atol=3 * atol)
        np.testing.assert_allclose(found["sd"], np.sqrt(square - mean**2), atol=3 * atol)


@pytest.mark.parametrize("family", OUTCOMES)
@pytest.mark.parametrize("second", ["items", "score"])
def test_two_latents_in_every_family(family, second):
    frame = people()
    latent = {"a": items("a"), "s": items("b") if second == "items" else kl.Score("score", se=0.5)}
    formula = f"{OUTCOMES[family]} ~ a + s + x"
    at = Point(
        kl.mese(formula, frame, latent=latent, family=family, priors=PRIORS, distribution="normal")
    )
    assert "a" not in at.values
    means, covariance = latents_prior(at, frame)
    if second == "items":
        frame = frame.rename(columns={f"b{k}": f"s{k}" for k in range(4)})

    def extra(row, values):
        term = outcome_term(at, frame, family, row, lambda b, v: b["a"] * v["a"] + b["s"] * v["s"])
        return term(values) + (second == "score") * stats.norm.logpdf(
            frame["score"][row], values["s"], 0.5
        )

    results = [
        on_a_grid(frame, k, "as", means[k], covariance, partial(extra, k)) for k in frame.index
    ]
    assert_close(at, results, 2e-3)


def test_three_latents_without_an_outcome_and_the_estimate_of_their_error():
    frame, priors = people(), {x: PRIORS[x] for x in ("latent_sd", "latent_corr", "coef")}
    at = Point(
        kl.true_score("a + b + c ~ x", frame, latent={x: items(x) for x in "abc"}, priors=priors)
    )
    means, covariance = latents_prior(at, frame, "coef")
    results = [on_a_grid(frame, k, "abc", means[k], covariance, nodes=41) for k in frame.index]
    assert_close(at, results, 1e-3)
    [error] = evaluate(
        at.model, at.model.replace_rvs_by_values([approximation_error(at.model)]), at.point
    )
    lacking = sum(x[0] for x in results) - pointwise(at.model, at.point).sum()
    assert error == pytest.approx(lacking, abs=5e-4)
    draws = [kl.plausible_values(fit_at(at, 1), 4000, seed=1, name=x).iloc[0] for x in "ab"]
    _, values, weights = results[0]
    exact = np.cov([values[x].ravel() for x in "ab"], aweights=weights.ravel(), ddof=0)
    np.testing.assert_allclose(np.cov(draws), exact, atol=0.025)


@pytest.mark.parametrize("measure", ["items", "score"])
def test_a_latent_outcome(measure):
    frame = people()
    latent = {"b": items("b") if measure == "items" else kl.Score("score", se=0.5), "a": items("a")}
    priors = {x: PRIORS[x] for x in ("latent_sd", "coef")} | {"residual_sd": PRIORS["latent_sd"]}
    at = Point(kl.mese("b ~ a + x", frame, latent=latent, priors=priors, distribution="normal"))
    (means, [[variance]]), (base, slope, on_x) = latents_prior(at, frame), at["coef"]
    means = np.column_stack([means, base + slope * means[:, 0] + on_x * frame["x"]])
    covariance = variance * np.outer([1, slope], [1, slope]) + np.diag([0, at["residual_sd"] ** 2])
    assert at["outcome_sd"] ** 2 == pytest.approx(covariance[1, 1] + means[:, 1].var())
    if measure == "score":
        frame = frame.drop(columns=table("b").index)

    def extra(row, values):
        return (measure == "score") * stats.norm.logpdf(frame["score"][row], values["b"], 0.5)

    results = [
        on_a_grid(frame, k, "ab", means[k], covariance, partial(extra, k)) for k in frame.index
    ]
    assert_close(at, results, 1e-3)
    new = pd.DataFrame({"a": [1.0], "x": 2.0})
    assert kl.predict(fit_at(at, 1), new, kind="mean").item() == pytest.approx(
        base + slope + 2 * on_x
    )


def test_an_outcomes_known_error_adds_to_the_residual_variance():
    frame = people().assign(se=lambda x: 0.2 + x.index / 30)
    at = Point(kl.mese("true ~ x", frame, latent={"true": kl.Score("y", se="se")}))
    mean, sd = at["coef"][0] + at["coef"][1] * frame["x"], np.hypot(at["residual_sd"], frame["se"])
    at.assert_log_likelihoods(stats.norm.logpdf(frame["y"], mean, sd))
    stated = Point(kl.mese("true ~ x", frame, latent={"true": kl.Score("y", reliability=0.7)}))
    assert stated["outcome_reliability"] == pytest.approx(0.7)
    assert kl.compare_estimators(fit_at(at, 30))["estimator"].iloc[0] == "raw score"


@pytest.mark.parametrize("family", ["gaussian", "negbinomial"])
def test_the_gradient_is_that_of_the_approximation(family):
    latent = {x: items(x, is_fixed=False) for x in "abc"}
    model = kl.mese(f"{OUTCOMES[family]} ~ a + b + c + x", people(60), latent=latent, family=family)
    point = Point(model).point
    _, gradient = total_and_gradient(model, point)
    rng = np.random.default_rng(2)
    for _ in range(3):
        move = {x.name: 1e-5 * rng.normal(size=point[x.name].shape) for x in model.value_vars}
        up, down = (
            pointwise(model, {k: point[k] + s * move[k] for k in move}).sum() for s in (1, -1)
        )
        expected = gradient @ np.concatenate([x.ravel() for x in move.values()])
        # It holds the factors fixed, which shows where one latent all but decides the outcome.
        share = 2e-3 if family == "gaussian" else 5e-3
        assert (up - down) / 2 == pytest.approx(
            expected, abs=1e-5 * share * np.linalg.norm(gradient)
        )


def test_fit_warns_where_the_error_follows_a_quantity(monkeypatch):
    class Target:
        model = pm.Model()

        def of_parameters(self, graphs):
            return graphs

        def evaluator(self, graphs):
            return lambda points: [size * points[:, 0]]

    monkeypatch.setattr(
        "kelley.fitting.approximation.approximation_error", lambda model: pm.math.zeros(())
    )
    points = np.random.default_rng(0).normal(size=(2, 1000, 2))
    posterior = pd.DataFrame(np.concatenate(points), columns=["first", "second"]).to_xarray()
    size = 0.03
    assert not approximation_problems(Target(), points, posterior)
    size = 0.2
    assert "moved first by 0.20" in approximation_problems(Target(), points, posterior)[0]


def test_what_is_refused():
    frame = people()
    with pytest.raises(ValueError, match="Drop `family`"):
        kl.mese("a ~ x", frame, latent={"a": items("a")}, family="bernoulli")
    with pytest.raises(ValueError, match="both sides"):
        kl.mese("a ~ a:x", frame, latent={"a": items("a")})
    many = {f"k{n}": items(f"k{n}_") for n in range(9)}
    copies = {f"k{n}_{k}": frame[f"a{k}"] for n in range(9) for k in range(4)}
    with pytest.raises(ValueError, match="9 latents have items, over the limit of 8"):
        kl.true_score(f"{' + '.join(many)} ~ 1", frame.assign(**copies), latent=many)
