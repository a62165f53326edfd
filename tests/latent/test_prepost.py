"""Pre/post designs: Lord's paradox under each rule, and least squares on real data."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import kelley as kl
from models import galton
from tests import peers
from tests.graphs import pointwise
from tests.latent.test_scores import exactly

pytestmark = pytest.mark.xdist_group("prepost")


def fit(model):
    return kl.fit(model, seed=1, progressbar=False)


def estimates(idata, quantity):
    table = kl.compare_estimators(idata)
    return table[table["quantity"] == quantity].set_index("estimator")


def assert_agrees(draws, estimate, se):
    peers.assert_agrees({draws.name: draws}, {draws.name: {"est": estimate, "se": se}})


def unchanged_groups():
    """Two groups, 15 apart on both tests, with SD 15 and reliability 0.8 within each."""
    within = exactly(225 * np.array([[1, 0.8], [0.8, 1]]), 5000)
    frame = pd.DataFrame(np.vstack([100 + within, 85 + within]), columns=["pre", "post"])
    return frame.assign(treated=np.repeat([0, 1], 5000))


def test_the_declared_rule_resolves_lords_paradox():
    build = partial(
        kl.prepost, "post ~ treated", unchanged_groups(), pre="pre", treatment="treated"
    )
    groups = estimates(
        fit(build(assignment="groups", reliability=0.8, within="treated")), "treated"
    )
    expected = {"raw change": 0, "difference in differences": 0, "ANCOVA": -3, "model": 0}
    assert groups["estimate"].to_dict() == pytest.approx(expected, abs=0.02)
    pretest = estimates(fit(build(assignment="pretest")), "treated")
    assert pretest.loc["model", "estimate"] == pytest.approx(-3, abs=0.02)
    with pytest.raises(ValueError, match=r"`assignment` must say.*Lord"):
        build()


@pytest.mark.parametrize("assignment", ["pretest", "random"])
def test_the_effect_is_recovered_where_the_raw_change_is_rebound(assignment):
    frame = kl.simulate.retest(4000, seed=2)
    frame["treated"] = frame["test"] < 85 if assignment == "pretest" else frame.index % 4 == 0
    frame["retest"] += 2 * frame["treated"]
    model = kl.prepost("retest ~ treated", frame, pre="test", assignment=assignment)
    table = estimates(fit(model), "treated")
    rebound = kl.classical.expected_rebound(115, mean=100, sd=15, correlation=0.8)
    raw = 2 + rebound * (assignment == "pretest")
    for estimator, truth in (("model", 2), ("ANCOVA", 2), ("raw change", raw)):
        assert abs(table.loc[estimator, "estimate"] - truth) < 3 * table.loc[estimator, "se"]
    if assignment == "pretest":
        model = kl.prepost(
            "retest ~ treated", frame, pre="test", assignment=assignment, curve=False
        )
        table = estimates(fit(model), "treated")
    assert table.loc["model", "se"] == pytest.approx(table.loc["ANCOVA", "se"], rel=0.1)


def test_change_variables_and_their_uncertainty():
    n, correlation, ratio = 5000, 0.6, 1.44
    scores = exactly(np.array([[1, correlation * 1.2], [correlation * 1.2, ratio]]), n) + np.array(
        [5, 5.5]
    )
    idata = fit(kl.prepost("post ~ 1", pd.DataFrame(scores, columns=["pre", "post"]), pre="pre"))
    for name, value, se in (
        ("mean_change", 0.5, np.sqrt((1 + ratio - 2 * 0.72) / n)),
        ("change_slope", 0.72 - 1, np.sqrt(ratio * 0.64 / n)),
        ("rtm_slope", -0.4, 0.64 / np.sqrt(n)),
        ("variance_ratio", ratio, ratio * np.sqrt(4 * 0.64 / n)),
    ):
        assert_agrees(idata.posterior[name], value, se)
    draws = kl.predict(idata, pd.DataFrame({"pre": [7.0] * 20}), seed=1)
    assert draws.mean() == pytest.approx(5.5 + 2 * 0.72, abs=0.02)
    assert draws.std() == pytest.approx(1.2 * 0.8, rel=0.02)


def test_a_row_with_one_test_has_that_tests_marginal():
    frame = kl.simulate.retest(30, seed=3)
    frame.loc[0, "test"] = frame.loc[1, "retest"] = np.nan
    priors = {
        "coef[Intercept]": 0,
        "pre_coef[Intercept]": 100,
        "pre_slope": 1,
        "pre_sd": 180**0.5,
        "residual_sd": 45**0.5,
    }
    logp = pointwise(kl.prepost("retest ~ 1", frame, pre="test", reliability=0.8, priors=priors))
    np.testing.assert_allclose(
        logp[:2], stats.norm.logpdf([frame.loc[0, "retest"], frame.loc[1, "test"]], 100, 15)
    )
    joint = stats.multivariate_normal([100, 100], [[225, 180], [180, 225]])
    np.testing.assert_allclose(logp[2:], joint.logpdf(frame.loc[2:, ["test", "retest"]]))


@pytest.mark.slow
def test_a_prior_on_reliability_reaches_the_effect():
    prior = partial(pm.Beta, alpha=720, beta=100)
    options = {"pre": "pre", "assignment": "groups", "reliability": prior, "within": "treated"}
    effect = fit(kl.prepost("post ~ treated", unchanged_groups(), **options)).posterior["coef"][
        ..., 1
    ]
    implied = 15 * (0.8 / np.random.default_rng(0).beta(720, 100, 10**5) - 1)
    assert_agrees(effect, implied.mean(), np.hypot(implied.std(), 0.2))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("post ~ treated", {"assignment": "lottery"}, "`assignment`"),
        ("post ~ treated", {"assignment": "groups"}, "needs the pretest's `reliability`"),
        ("post ~ treated", {"assignment": "pretest", "reliability": 0.8}, "Drop `reliability`"),
        ("post ~ treated", {"assignment": "groups", "reliability": 80}, "`reliability`"),
        ("post ~ treated", {"assignment": "groups", "reliability": 0.5}, "smallest feasible.*0.72"),
        ("post ~ treated + pre", {"assignment": "random"}, "added to the model for you"),
        ("I(post - pre) ~ treated", {"assignment": "random"}, "reads the pretest"),
        ("post ~ 1", {"treatment": "treated", "assignment": "random"}, "formula does not use"),
        ("post ~ 1", {"curve": True, "reliability": 0.8}, "Drop it, or drop `reliability`"),
        ("post ~ 1", {"bounds": (0, 200)}, "Give a `reliability`"),
        ("post ~ 1", {"bounds": (0, 120), "reliability": 0.8}, "'pre'.*outside `bounds`"),
        ("post ~ 1", {"spread": "0 + treated"}, "`spread` needs its intercept"),
        ("post ~ 1", {"pre": "pree"}, "'pree'.*'pre'"),
    ],
)
def test_bad_designs_are_named(formula, options, message):
    with pytest.raises(ValueError, match=message):
        kl.prepost(formula, unchanged_groups(), **{"pre": "pre"} | options)


@pytest.mark.parametrize(
    ("parent", "intercept", "slope"),
    [
        ("midparent", (19.91751, 2.821296), (0.712585, 0.04075238)),
        ("father", (39.68419, 2.159409), (0.427027, 0.03118669)),
    ],
)
def test_galtons_heights_agree_with_lm(parent, intercept, slope):
    posterior = fit(galton.build(parent)).posterior
    assert_agrees(posterior["coef"], *intercept)
    assert_agrees(posterior["pre_slope"], *slope)
    coef = fit(kl.mese(f"child ~ {parent}", galton.load())).posterior["coef"]
    assert_agrees(coef[..., 0], *intercept)
    assert_agrees(coef[..., 1], *slope)


def test_groups_agree_with_lavaan_and_lm(reference):
    case = reference(8)
    idata = fit(
        kl.prepost(
            "post ~ minority",
            case.read(),
            pre="pre",
            assignment="groups",
            reliability=0.8,
            spread="1",
            bounds=None,
        )
    )
    peer = case.fits["errors_in_variables"]["estimates"]
    assert_agrees(idata.posterior["coef"].sel(term="minority"), *peer["beta_minority"].values())
    assert_agrees(idata.posterior["pre_slope"], *peer["beta_theta"].values())
    table = estimates(idata, "minority")["estimate"]
    for estimator, name in (
        ("ANCOVA", "naive_ancova"),
        ("difference in differences", "change_score"),
    ):
        assert table[estimator] == pytest.approx(
            case.fits[name]["estimates"]["minority"]["est"], abs=1e-5
        )


def test_a_real_placebo_agrees_with_lm(reference):
    case = reference(8)
    frame, peer = case.read(), case.fits["placebo"]
    frame[["pre", "post"]] = frame[["pre", "post"]].apply(stats.zscore, ddof=1)
    idata = fit(
        kl.prepost(
            "post ~ selected", frame, pre="pre", assignment="pretest", spread="1", curve=False
        )
    )
    assert_agrees(
        idata.posterior["coef"].sel(term="selected"), *peer["ancova"]["selected"].values()
    )
    assert_agrees(idata.posterior["pre_slope"], *peer["ancova"]["pre"].values())
    table = estimates(idata, "selected")["estimate"]
    assert table["raw change"] == pytest.approx(peer["observed_change_selected"]["est"], abs=1e-6)


def test_the_figure_shows_the_regression_in_both_directions():
    frame = galton.load().rename(columns={"child": "height in $ or $, " * 6})
    figure = kl.plot.prepost(frame, pre="midparent", post=frame.columns[-1]).get_viz("figure")
    figure.canvas.draw()
    plt.close(figure)
    x, y = frame.iloc[:, -2:].to_numpy().T
    for panel, expected in zip(
        figure.axes, (np.polyfit(x, y, 1), np.polyfit(y, x, 1)), strict=True
    ):
        np.testing.assert_allclose(np.polyfit(*panel.lines[0].get_data(), 1), expected)
