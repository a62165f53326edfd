"""`gamma_poisson` and `beta_binomial` before any sampling: densities and refusals."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.mode import get_mode
from scipy import special, stats

import kelley as kl
from kelley.graph.precomputed import INTERPRETED, shared
from kelley.rates.likelihood import GammaPoisson

ROLES = {"unit": "unit", "period": "period", "treatment": "treated"}
FLEET = kl.simulate.fleet(
    40, baseline={1: 0.5, 3: 0.5}, share_treated=0.2, holdout=0.25, exposure_spread=0.5, seed=1
)


def logps(model):
    """The pointwise log-likelihoods, and the total that a sampler would use."""
    point, observed = model.initial_point(), [model["observed"]]
    [pointwise] = model.compile_logp(observed, sum=False, mode="FAST_COMPILE")(point)
    mode = get_mode("FAST_COMPILE").including("canonicalize")
    return pointwise, model.compile_logp(observed, mode=mode)(point)


@pytest.mark.parametrize("shape", [0.3, 4.0, 1e15])
def test_one_count_is_negative_binomial(shape):
    priors = {"coef[Intercept]": 1.2, "dispersion": 1 / shape}
    model = kl.gamma_poisson("failures ~ 1", FLEET, exposure="exposure", priors=priors)
    mean = np.exp(1.2) * FLEET["exposure"]
    peer = stats.poisson(mean) if shape > 1e9 else stats.nbinom(shape, shape / (shape + mean))
    pointwise, total = logps(model)
    assert_allclose(pointwise, peer.logpmf(FLEET["failures"]), atol=1e-10)
    assert total == pytest.approx(pointwise.sum(), abs=1e-8)


@pytest.mark.parametrize("drift", [None, 3.0])
def test_a_treated_panel_matches_brute_force(drift):
    frame = FLEET.sample(frac=1, random_state=1).assign(age=lambda rows: rows["unit"] % 3)
    frame["failures"] = frame["failures"].mask(np.arange(len(frame)) == 5)
    effects = np.array([0.1, -0.2, 0.0, 0.3])
    priors = {"coef[Intercept]": 1.2, "coef": 0.1, "shape": 2.5, "rate_ratio": 0.7}
    priors |= {"period_effect": effects} | ({"drift_shape": drift} if drift else {})
    model = kl.gamma_poisson(
        "failures ~ age", frame, exposure="exposure", drift=bool(drift), priors=priors, **ROLES
    )
    log_u = np.linspace(-15, 4, 1500)
    u, expected, parts = np.exp(log_u), [], []
    for _, rows in frame.dropna().groupby("unit"):
        counts, exposure, treated = (
            rows[c].to_numpy() for c in ("failures", "exposure", "treated")
        )
        untreated = exposure * np.exp(1.2 + 0.1 * rows["age"] + effects[rows["period"] - 1]).values
        means = u[:, None] * untreated * 0.7**treated
        each = stats.nbinom(drift, drift / (drift + means)) if drift else stats.poisson(means)
        heights = each.logpmf(counts).sum(axis=1) + stats.gamma.logpdf(u, 2.5, scale=0.4) + log_u
        expected.append(special.logsumexp(heights) + np.log(log_u[1] - log_u[0]))
        if treated.any():
            baseline = counts @ (1 - treated) / (exposure @ (1 - treated))
            after = exposure @ treated
            parts.append(
                [special.softmax(heights) @ u * untreated @ treated, baseline * after, after]
            )
    pointwise, total = logps(model)
    assert_allclose(pointwise, expected, atol=1e-6)
    assert total == pytest.approx(pointwise.sum(), abs=1e-8)

    events, baseline, exposure = np.sum(parts, axis=0)
    reported = model.replace_rvs_by_values([model["effect"], model["rebound"]])
    function = model.compile_fn(reported, inputs=model.value_vars, mode=INTERPRETED)
    nodes, weights = special.roots_hermitenorm(6)
    means = weights @ [function({"untreated_rate_error": z}) for z in nodes] / weights.sum()
    assert_allclose(means, np.array([-0.3 * events, events - baseline]) / exposure, rtol=1e-6)

    data = {name: model[name] for name in ("design", "size", "period_code", "treated", "cells")}
    names = {"coef", "shape", "rate_ratio", "period_effect", "drift_shape"} & set(model.named_vars)
    value = shared(model.rvs_to_values[model["observed"]].eval(mode=INTERPRETED))
    plain = GammaPoisson().logp(value, data, {name: model[name] for name in names})
    assert_allclose(plain.eval(mode=INTERPRETED), expected, atol=1e-6)


@pytest.mark.parametrize("concentration", [0.5, 30.0, 1e15])
def test_beta_binomial_density(concentration):
    arms = pd.DataFrame({"n": [10, 3, 50, 7, 0], "k": [0, 3, 20, 2, 0], "x": [0, 1, 2, 1, 1]})
    priors = {"coef[Intercept]": -0.4, "coef": 0.3, "concentration": concentration}
    pointwise, total = logps(kl.beta_binomial("k ~ x", arms, trials="n", priors=priors))
    (n, k, x), arms = arms[:4].to_numpy().T, arms[:4]
    mean = special.expit(0.3 * x - 0.4)
    peer = stats.betabinom(n, concentration * mean, concentration * (1 - mean))
    peer = stats.binom(n, mean) if concentration > 1e9 else peer
    assert_allclose(pointwise, peer.logpmf(k), atol=1e-10)
    assert total == pytest.approx(pointwise.sum(), abs=1e-9)

    visits = arms.loc[arms.index.repeat(n)].reset_index()
    visits["k"] = visits.groupby("index").cumcount() < visits["k"]
    by_visit, _ = logps(kl.beta_binomial("k ~ x", visits, unit="index", priors=priors))
    assert_allclose(by_visit + np.log(special.comb(n, k)), pointwise, atol=1e-10)


def test_the_default_priors_are_as_documented():
    model = kl.gamma_poisson("failures ~ 1", FLEET, unit="unit")
    shapes = pm.draw([model["shape"], model["drift_shape"]], 2000, random_seed=1, mode=INTERPRETED)
    between, drift = np.array(shapes) ** -0.5
    assert stats.kstest(between, "expon").pvalue > 0.001
    assert stats.kstest(drift, lambda cv: np.sqrt(-np.expm1(-4 * cv))).pvalue > 0.001


def changed(column, value):
    frame = FLEET.astype({column: float})
    frame.loc[7, column] = value
    return frame


PICKED = FLEET[FLEET["selected"] == 1]
EVER = FLEET.assign(ever=FLEET.groupby("unit")["treated"].transform("max"))


@pytest.mark.parametrize(
    ("right", "frame", "options", "message"),
    [
        ("1", changed("failures", -1), {}, "'failures' has -1 in row 7"),
        ("1", changed("failures", 1.5), {}, "'failures' has 1.5 in row 7"),
        ("1", changed("exposure", 0).assign(failures=2), {}, "row 7.*'exposure' is 0"),
        ("1", changed("exposure", -2), {}, "'exposure' has -2 in row 7"),
        ("1", changed("exposure", np.nan), {}, "'exposure' is blank in row 7"),
        ("1", changed("treated", 2), {}, "'treated' has 2 in row 7"),
        ("1", FLEET.assign(failures=np.nan), {}, "no counts"),
        ("1", pd.concat([FLEET, FLEET[7:8]]), {}, "row 7.*already has a row"),
        ("1", FLEET, {"period": None}, "needs `unit` and `period`"),
        ("1", FLEET.assign(treated=0), {}, "No row with a count"),
        ("1", EVER, {"treatment": "ever"}, "only in rows under treatment"),
        ("ever", EVER, {}, "marks the units picked.*'ever'"),
        ("C(ever)", EVER, {"priors": {"coef": pm.Normal}}, "marks the units picked"),
        ("selected", FLEET, {"selected": "selected"}, "marks the units picked"),
        ("treated", FLEET, {}, "also in the formula"),
        ("after", FLEET, {}, "'after' changes only with the period"),
        ("1", EVER.query("ever == 1"), {}, r"population.*'coef\[Intercept\]', 'shape'"),
        ("1", PICKED, {"selected": "selected"}, "Every unit in the frame was picked"),
        ("1", FLEET.query("treated == after"), {}, "No period has both"),
        ("1", FLEET.assign(selected=0), {"selected": "selected"}, "must have 'selected' = 1"),
        ("1", FLEET.assign(period=(FLEET["period"] + 7).astype(str)), {}, "order in time"),
        ("1", FLEET, dict.fromkeys(ROLES) | {"drift": True}, "repeated rows"),
        ("1", FLEET, {"priors": {"shape": 0}}, "must be finite and between"),
        ("1", FLEET, {"priors": {"shape": 4, "dispersion": 0.25}}, "Keep one"),
        ("1", FLEET, {"drift": False, "priors": {"drift_shape": 4}}, "unknown key"),
    ],
)
def test_bad_counts_and_designs_are_refused(right, frame, options, message):
    with pytest.raises(ValueError, match=message):
        kl.gamma_poisson(f"failures ~ {right}", frame, **ROLES | {"exposure": "exposure"} | options)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("n ~ 1", {"trials": "k"}, "'n' has 4 in row 0.*more successes than trials"),
        ("k ~ 1", {}, "row 1.*`trials=`"),
        ("k ~ 1", {"trials": "x"}, "'x' has 0.5 in row 0"),
        ("k ~ x", {"trials": "n", "unit": "arm"}, "'x' changes within a unit, first in row 1"),
        ("arm ~ 1", {}, "more than one trial"),
    ],
)
def test_bad_proportions_are_refused(formula, options, message):
    arms = pd.DataFrame({"k": [1, 2, 3], "n": 4, "x": [0.5, 1, 2], "arm": [0, 0, 1]})
    with pytest.raises(ValueError, match=message):
        kl.beta_binomial(formula, arms, **options)
