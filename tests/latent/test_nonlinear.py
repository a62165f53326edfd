"""Squares and products of latents, against sums over a dense grid."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import kelley as kl
from tests import brute_force
from tests.graphs import Point, fit_at, pointwise, total_and_gradient
from tests.latent import test_several_scales as scales
from tests.latent.test_several_scales import OUTCOMES, PRIORS, items, on_a_grid, people

TERMS = {
    "a + I(a**2) + s": lambda b, v: (
        b["a"] * v["a"] + b["I(a ** 2)"] * v["a"] ** 2 + b["s"] * v["s"]
    ),
    "a * s": lambda b, v: b["a"] * v["a"] + b["s"] * v["s"] + b["a:s"] * v["a"] * v["s"],
    "a + I(s**2)": lambda b, v: b["a"] * v["a"] + b["I(s ** 2)"] * v["s"] ** 2,
}


@pytest.mark.parametrize(
    ("terms", "second", "family"),
    [
        ("a + I(a**2) + s", "score", "gaussian"),
        ("a + I(s**2)", "score", "gaussian"),
        ("a * s", "items", "gaussian"),
        ("a * s", "score", "bernoulli"),
        ("a + I(a**2) + s", "items", "negbinomial"),
    ],
)
def test_a_square_or_a_product(terms, second, family):
    frame = people()
    latent = {"a": items("a"), "s": items("b") if second == "items" else kl.Score("score", se=0.5)}
    options = {"latent": latent, "family": family, "priors": PRIORS, "distribution": "normal"}
    at = Point(kl.mese(f"{OUTCOMES[family]} ~ {terms} + x", frame, **options))
    means, covariance = scales.latents_prior(at, frame)
    if second == "items":
        frame = frame.rename(columns={f"b{k}": f"s{k}" for k in range(4)})

    def extra(row, values):
        own = (second == "score") * stats.norm.logpdf(frame["score"][row], values["s"], 0.5)
        return scales.outcome_term(at, frame, family, row, TERMS[terms])(values) + own

    results = [
        on_a_grid(frame, k, "as", means[k], covariance, partial(extra, k), 121) for k in frame.index
    ]
    scales.assert_close(at, results, 5e-4)
    coef = dict(zip(at.model.coords["term"], at["coef"], strict=True))
    predictor = coef["Intercept"] + TERMS[terms](coef, {"a": 1.5, "s": -1.0})
    mean = {"gaussian": float, "bernoulli": special.expit, "negbinomial": np.exp}[family](predictor)
    new = pd.DataFrame({"a": [1.5], "s": -1.0, "x": 0.0})
    assert kl.predict(fit_at(at, 1), new, kind="mean").item() == pytest.approx(mean)


def test_the_square_of_a_flexible_latent_with_estimated_items():
    frame = people(40)
    at = Point(
        kl.mese(
            "y ~ a + I(a**2) + x", frame, latent={"a": items("a")}, priors={"coef": PRIORS["coef"]}
        )
    )
    (means, [[variance]]), (base, slope, bend, on_x) = scales.latents_prior(at, frame), at["coef"]

    def extra(row, values):
        z = (values["a"] - means[row, 0]) / np.sqrt(variance)
        shape = brute_force.flexible_logpdf(
            z, at["latent_asymmetry"], at["latent_tails"]
        ) - stats.norm.logpdf(z)
        mean = base + slope * values["a"] + bend * values["a"] ** 2 + on_x * frame["x"][row]
        return shape + stats.norm.logpdf(frame["y"][row], mean, at["residual_sd"])

    results = [
        on_a_grid(frame, k, "a", means[k], [[variance]], partial(extra, k), 301)
        for k in frame.index
    ]
    scales.assert_close(at, results, 5e-4)
    sd = np.sqrt(variance + means.var())
    assert at["effect_per_sd"][0] == pytest.approx((slope + 2 * bend * means.mean()) * sd)

    model = kl.mese("y ~ a + I(a**2) + x", frame, latent={"a": items("a", is_fixed=False)})
    point = Point(model).point
    move = {
        x.name: 1e-5 * np.cos(np.arange(point[x.name].size)).reshape(point[x.name].shape)
        for x in model.value_vars
    }
    up, down = (pointwise(model, {k: point[k] + s * move[k] for k in move}).sum() for s in (1, -1))
    slope = total_and_gradient(model, point)[1] @ np.concatenate([x.ravel() for x in move.values()])
    assert (up - down) / 2 == pytest.approx(slope, rel=1e-3)


def test_two_squares_need_sampled_latents():
    build = partial(kl.mese, "y ~ I(a**2) + I(b**2)", people(), latent={x: items(x) for x in "ab"})
    with pytest.raises(ValueError, match="Pass `marginalize=False`"):
        build()
    assert {"a", "b"} < build(marginalize=False).named_vars.keys()


def test_a_latent_outcomes_sd_includes_a_product():
    frame = people()
    latent = {"a": items("a"), "b": items("b"), "true": kl.Score("y", se=0.3)}
    at = Point(kl.mese("true ~ a * b + x", frame, latent=latent, priors=PRIORS))
    (means, covariance), rng = scales.latents_prior(at, frame), np.random.default_rng(1)
    a, b = (means + rng.multivariate_normal([0, 0], covariance, (20_000, len(frame)))).T
    coef = dict(zip(at.model.coords["term"], at["coef"], strict=True))
    line = coef["a"] * a + coef["b"] * b + coef["a:b"] * a * b + coef["x"] * frame[["x"]].to_numpy()
    assert at["outcome_sd"] ** 2 == pytest.approx(line.var() + at["residual_sd"] ** 2, rel=0.005)
