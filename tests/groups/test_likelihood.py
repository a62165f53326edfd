"""Log-likelihoods with group effects against direct sums, and the sampler's coordinates."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import kelley as kl
from kelley.graph.precomputed import Values, shared
from kelley.graph.rows import Rows, summarised
from kelley.kernels.effects import conditional, conditional_pullback
from tests import brute_force
from tests.graphs import Point
from tests.groups import studies


def pupils(items=False):
    rng = np.random.default_rng(1)
    frame = studies.schools(rng, 6, 45, items=items)
    size = len(frame)
    return frame.assign(
        room=rng.integers(0, 2, size),
        area=rng.integers(0, 4, size),
        age=rng.normal(10, 1, size),
        count=rng.poisson(2, size),
    )


def test_nested_crossed_and_sloped_effects_in_a_plain_regression():
    frame = pupils()
    formula = "maths ~ age + (age | school) + (1 | school:room) + (girl || area)"
    at = Point(kl.mese(formula, frame))
    rooms = frame["school"].astype(str) + ":" + frame["room"].astype(str)
    mean = (
        at["coef"][0] + (at["coef"][1] + at.effects("age|school", frame["school"])) * frame["age"]
    )
    mean += at.effects("1|school", frame["school"]) + at.effects("1|school:room", rooms)
    mean += (
        at.effects("1|area", frame["area"]) + at.effects("girl|area", frame["area"]) * frame["girl"]
    )
    at.assert_log_likelihoods(stats.norm.logpdf(frame["maths"], mean, at["residual_sd"]))
    assert at.model.coords["group_pair"] == ("1|school, age|school",)


@pytest.mark.parametrize("varying", ["1", "1 + prior"])
@pytest.mark.parametrize("product", [False, True])
def test_a_score_with_a_contextual_effect_is_bivariate_normal(varying, product):
    frame, latent = pupils(), {"prior": kl.Score("score", reliability=0.7, bounds=None)}
    terms = f"prior {'*' if product else '+'} between(prior, school) + age"
    at = Point(
        kl.mese(f"maths ~ {terms} + ({varying} | school) + (1 | area)", frame, latent=latent)
    )
    coef = dict(zip(at.model.coords["term"], at["coef"], strict=True))
    prior = at["conditioning_coef"][0] @ [np.ones(len(frame)), frame["age"]]
    prior += sum(at.effects(f"1|{x}", frame[x], "latent_") for x in ("school", "area"))
    between = pd.Series(prior).groupby(frame["school"]).transform("mean").to_numpy()
    slope = coef["prior"] + coef.get("prior:between(prior, school)", 0) * between
    slope += at.effects("prior|school", frame["school"]) if "prior" in varying else 0
    rest = coef["Intercept"] + coef["between(prior, school)"] * between + coef["age"] * frame["age"]
    rest += sum(at.effects(f"1|{x}", frame[x]) for x in ("school", "area"))
    variance = at["latent_sd"][0] ** 2
    # The reliability refers to the whole sample, with its differences between schools.
    total, error = variance + prior.var(), at["error_sd"][0] ** 2
    assert total / (total + error) == pytest.approx(0.7)
    weight = variance / (variance + error)
    mean = rest + slope * (prior + weight * (frame["score"] - prior))
    sd = np.sqrt(at["residual_sd"] ** 2 + slope**2 * weight * error)
    at.assert_log_likelihoods(
        stats.norm.logpdf(frame["score"], prior, np.sqrt(variance + error))
        + stats.norm.logpdf(frame["maths"], mean, sd)
    )
    average = coef["prior"] + coef.get("prior:between(prior, school)", 0) * between.mean()
    assert at["effect_per_sd"][0] == pytest.approx(average * np.sqrt(total))


@pytest.mark.parametrize("family", ["gaussian", "student", "bernoulli", "negbinomial", "ordinal"])
def test_items_with_a_slope_for_each_school_in_every_family(family):
    frame = pupils(items=True).iloc[::9].reset_index(drop=True)
    outcome = {"bernoulli": frame["girl"], "negbinomial": frame["count"], "ordinal": frame["area"]}
    frame["y"] = outcome.get(family, frame["maths"])
    options = {"family": family, "distribution": "normal", "latent": studies.measure(items=True)}
    at = Point(kl.mese("y ~ prior + (prior | school)", frame, **options))
    own = {x: at[x] for x in ("residual_sd", "nu", "dispersion", "cutpoint") if x in at.values}
    offset = at.effects("1|school", frame["school"]) + (family != "ordinal") * at["coef"][0]
    slope = at.effects("prior|school", frame["school"]) + at["coef"][-1]
    mean = at["conditioning_coef"][0, 0] + at.effects("1|school", frame["school"], "latent_")
    items = [("2pl", a, [b]) for a, b in studies.ITEMS.to_numpy()]
    expected = [
        brute_force.posterior(
            items,
            frame.loc[k, studies.ITEMS.index].to_numpy(float),
            mean[k],
            at["latent_sd"][0],
            lambda x, k=k: brute_force.outcome_logp(
                family, frame["y"][k], offset[k] + slope[k] * x, **own
            ),
        )[0]
        for k in frame.index
    ]
    at.assert_log_likelihoods(np.array(expected), atol=2e-6)


def test_two_latents_have_correlated_school_effects():
    frame = pupils().assign(second=lambda x: x["score"] + x["age"])
    latent = studies.measure() | {"other": kl.Score("second", se=0.5)}
    model = kl.mese("maths ~ prior + other + (1 | school)", frame, latent=latent)
    fixed = {"latent_group_sd": np.array([[1.0], [3.0]]), "latent_group_corr": np.array([0.8])}
    draws = pm.draw(
        pm.do(model, fixed)["latent_group_effect"], 2000, random_seed=1, mode="FAST_COMPILE"
    )
    np.testing.assert_allclose(np.cov(np.hstack(draws)), [[1, 2.4], [2.4, 9]], rtol=0.05)


def test_prepost_has_effects_on_both_tests():
    frame = pupils()
    at = Point(kl.prepost("maths ~ 1 + (1 | school)", frame, pre="score", curve=False))
    before = at["pre_coef"][0] + at.effects("1|school", frame["school"], "latent_")
    after = (
        at["coef"][0] + at["pre_slope"] * frame["score"] + at.effects("1|school", frame["school"])
    )
    at.assert_log_likelihoods(
        stats.norm.logpdf(frame["score"], before, at["pre_sd"])
        + stats.norm.logpdf(frame["maths"], after, at["residual_sd"])
    )
    assert at["icc"][0] == pytest.approx(1 / (1 + (at["residual_sd"] / at["group_sd"][0]) ** 2))


def test_counts_and_proportions():
    frame = pupils().assign(trials=12)
    right = "count ~ age + (girl | school)"

    def predictor(at):
        own = (
            at.effects("1|school", frame["school"])
            + at.effects("girl|school", frame["school"]) * frame["girl"]
        )
        return at["coef"][0] + at["coef"][1] * frame["age"] + own

    at = Point(kl.gamma_poisson(right, frame))
    chance = at["shape"] / (at["shape"] + np.exp(predictor(at)))
    at.assert_log_likelihoods(stats.nbinom.logpmf(frame["count"], at["shape"], chance))
    at = Point(kl.beta_binomial(right, frame, trials="trials"))
    shapes = at["concentration"] * special.expit([predictor(at), -predictor(at)])
    at.assert_log_likelihoods(stats.betabinom.logpmf(frame["count"], 12, *shapes))


def test_the_selected_have_their_colleges_effects():
    frame = pupils().query("score > -0.3").reset_index(drop=True)
    summary = {"mean": [0.0], "cov": [[1.4]], "n": 500}
    at = Point(kl.range_restriction("maths ~ score + (1 | school)", frame, applicants=summary))
    mean = at["coef"][0] + at["coef"][1] * frame["score"] + at.effects("1|school", frame["school"])
    at.assert_log_likelihoods(stats.norm.logpdf(frame["maths"], mean, at["residual_sd"]))


def test_the_default_prior_is_the_same_from_any_origin_and_unit():
    frame, draws = pupils(), []
    for age in (frame["age"], 2000 + 12 * frame["age"]):
        model = kl.mese("maths ~ age + (age | school)", frame.assign(age=age))
        at = Point(model)
        draws.append(
            at.effects("1|school", frame["school"])
            + at.effects("age|school", frame["school"]) * age
        )
        variance = np.array([1, age.mean()]) * at["group_sd"]
        typical = variance @ variance + 2 * variance.prod() * at["group_corr"][0]
        assert typical == pytest.approx(at["centred_group_sd"][0] ** 2, rel=1e-6)
    np.testing.assert_allclose(*draws, atol=1e-9)


@given(st.integers(0, 2**32), st.integers(1, 4))
def test_the_kernel_gives_the_conditional_normal_and_its_gradient(seed, size):
    rng = np.random.default_rng(seed)
    standard, peak, on_z = rng.normal(size=(3, 5, size))
    root, halves = rng.normal(size=(size, size)), rng.normal(size=(5, size, size))
    information = halves @ halves.mT
    flat = halves.reshape(5, -1)
    z, log_jacobian = conditional(standard, peak, root, flat)
    precision = np.eye(size) + root.T @ information @ root
    deviation = (
        z - np.linalg.solve(precision, (np.matvec(information, peak) @ root)[..., None])[..., 0]
    )
    np.testing.assert_allclose(
        np.vecdot(deviation, np.matvec(precision, deviation)), np.vecdot(standard, standard)
    )
    assert log_jacobian == pytest.approx(-np.linalg.slogdet(precision)[1].sum() / 2)

    def height(*arrays):
        z, log_jacobian = conditional(*arrays)
        return (on_z * z).sum() + 0.7 * log_jacobian

    arrays = [standard, peak, root, flat]
    gradients = conditional_pullback(z, peak, root, flat, on_z, np.array([0.7]))
    moves = [1e-6 * rng.normal(size=x.shape) for x in arrays]
    up, down = (height(*(x + s * m for x, m in zip(arrays, moves, strict=True))) for s in (1, -1))
    expected = sum((g * m).sum() for g, m in zip(gradients, moves, strict=True))
    assert (up - down) / 2 == pytest.approx(expected, rel=1e-5, abs=1e-12)


@given(st.integers(0, 2**32), st.integers(1, 30))
def test_rows_that_groups_only_shift_keep_their_total(seed, count):
    rng = np.random.default_rng(seed)
    value, weights = rng.normal(size=(200, 2)), rng.exponential(size=200) * (rng.random(200) < 0.8)
    data = {"level": rng.integers(count, size=200), "kind": rng.integers(2, size=200)}
    shifts, bends = rng.normal(size=(count, 2)), rng.normal(size=(2, 2, 2))

    def total(value, weights, level, kind):
        return weights @ np.square(np.matvec(bends[kind], value - shifts[level])).sum(axis=1)

    rows = Rows(shared(value), shared(weights), {name: shared(x) for name, x in data.items()})
    few = summarised(rows, exact=["kind"], shifts=["level"])
    arrays = Values().of([few.value, few.weights, *few.data.values()])
    assert len(arrays[0]) <= 2 * (count + 3)
    assert total(*arrays) == pytest.approx(total(value, weights, *data.values()))
