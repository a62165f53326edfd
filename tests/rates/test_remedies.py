"""Following an error's advice gives the right answer, and one tiny exposure swings nothing."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import kelley as kl
from tests.graphs import evaluate, pointwise

ROLES = {"exposure": "exposure", "unit": "unit", "period": "period", "treatment": "treated"}
KNOWN = {"coef[Intercept]": np.log(4), "shape": 4}
FIXED = KNOWN | {"rate_ratio": 0.5, "period_effect": 0}
FLEET = kl.simulate.fleet(60, baseline=2, exposure_spread=0.3, seed=1)
WEEKS = ["week 8", "week 9", "week 10"]
BY_WEEK = FLEET.assign(period=np.take(WEEKS, FLEET["period"] - 1))
PICKED = FLEET.query("selected == 1")


def treated(frame=FLEET, formula="failures ~ 1", priors=FIXED, **options):
    options = ROLES | {"drift": False} | options
    return kl.gamma_poisson(formula, frame, priors=priors, **options)


def fit(model):
    return kl.fit(model, chains=1, draws=400)


def rebound(frame):
    """By the conjugate formula, under `FIXED`."""
    rows = frame.query("selected == 1")
    units = rows.assign(expected=4 * rows["exposure"] * 0.5 ** rows["treated"]).groupby("unit")
    untreated = 4 * (4 + units["failures"].sum()) / (4 + units["expected"].sum())
    before, after = (own.groupby("unit").sum(numeric_only=True) for _, own in rows.groupby("after"))
    change = untreated - before["failures"] / before["exposure"]
    return np.average(change, weights=after["exposure"])


def in_order(*categories):
    return BY_WEEK.assign(period=pd.Categorical(BY_WEEK["period"], *categories, ordered=True))


@pytest.mark.parametrize(
    ("mistake", "message", "remedy"),
    [
        ({"frame": BY_WEEK}, "first to last", {"frame": in_order(WEEKS)}),
        ({"frame": in_order()}, "first to last", {}),
        ({"treatment": "selected"}, "only in rows under treatment", {}),
        ({"formula": "failures ~ selected"}, "Remove it from the formula", {}),
        ({"frame": PICKED, "priors": {}}, "log of the rate", {"frame": PICKED}),
        (
            {"frame": FLEET.query("after == treated"), "priors": KNOWN},
            "known trend",
            {"frame": FLEET.query("after == treated")},
        ),
    ],
)
def test_a_treatments_remedies_give_the_conjugate_rebound(mistake, message, remedy):
    with pytest.raises(ValueError, match=message):
        treated(**mistake)
    model = treated(**remedy)
    # Gauss-Hermite quadrature over the one free variable, the error of the units' average rate.
    nodes, weights = special.roots_hermitenorm(3)
    graph = model.replace_rvs_by_values([model["rebound"]])
    values = [evaluate(model, graph, {"untreated_rate_error": node})[0] for node in nodes]
    assert np.average(values, weights=weights) == pytest.approx(rebound(FLEET), abs=1e-5)


def test_periods_added_up_with_their_exposures_keep_the_rates():
    days = pd.DataFrame({"unit": np.arange(2200) % 2, "day": np.arange(2200) // 2})
    days["y"] = np.random.default_rng(0).poisson(3 + 2 * days["unit"])
    with pytest.raises(ValueError, match=r"counts, and its exposures \(1 a row"):
        kl.gamma_poisson("y ~ 1", days, unit="unit", period="day")
    years = days.assign(year=days["day"] // 365, t=1).groupby(["unit", "year"]).sum().reset_index()
    options = {"unit": "unit", "period": "year", "exposure": "t", "drift": False}
    model = kl.gamma_poisson("y ~ 1", years, priors=KNOWN | {"period_effect": 0}, **options)
    expected = (4 + days.groupby("unit")["y"].sum()) / (1 + 1100)
    assert_allclose(kl.true_values(fit(model))["mean"], expected)


def test_each_combination_as_its_own_unit_is_beta_binomial():
    arms = kl.simulate.variants(seed=1).assign(site=np.arange(10) // 2, new=np.arange(10) % 2)
    priors = {"coef[Intercept]": -3, "coef[new]": 0.2, "concentration": 50}
    options = {"trials": "trials", "priors": priors}
    with pytest.raises(ValueError, match="each combination its own unit"):
        kl.beta_binomial("conversions ~ new", arms, unit="site", **options)
    model = kl.beta_binomial("conversions ~ new", arms, unit="variant", **options)
    mean = special.expit(-3 + 0.2 * arms["new"])
    expected = stats.betabinom.logpmf(arms["conversions"], 2000, 50 * mean, 50 * (1 - mean))
    assert_allclose(pointwise(model), expected[arms["variant"].argsort()])


@pytest.mark.parametrize("result", [lambda x, new: kl.true_values(x, new_data=new), kl.predict])
def test_new_rows_are_not_counted_from_their_own_minimum(result):
    idata = fit(kl.gamma_poisson("I(failures - failures.min()) ~ 1", FLEET, priors=KNOWN))
    with pytest.raises(ValueError, match="Compute it as a column"):
        result(idata, FLEET.query("failures > 2"))


def test_a_tiny_baseline_that_swings_the_rebound_is_named():
    unit = PICKED["unit"].iloc[0]
    odd = FLEET.copy()
    odd.loc[(odd["unit"] == unit) & (odd["after"] == 0), ["failures", "exposure"]] = 1, 1e-3
    with pytest.warns(UserWarning, match=f"rates of {unit} rest on a tiny exposure"):
        treated(odd)
    treated(odd.assign(failures=odd["failures"].mask(odd["exposure"] == 1e-3, 0)))


def with_a_tiny_exposure(events):
    fleet = kl.simulate.fleet(300, followup=0, exposure_spread=0.3, seed=1)
    if events is not None:
        fleet.loc[300, ["failures", "exposure"]] = events, 1e-3
    return fit(kl.gamma_poisson("failures ~ 1", fleet, exposure="exposure", priors=KNOWN))


@pytest.mark.parametrize("events", [0, 1, 2])
def test_a_tiny_exposure_swings_neither_the_shrunken_summaries_nor_the_figures(events):
    plain, odd = with_a_tiny_exposure(None), with_a_tiny_exposure(events)
    first, second = (kl.compare_estimators(x)["estimate"][1:] for x in (plain, odd))
    # The unit takes one of the thirty places, at about the average rate.
    assert_allclose(second, first, rtol=1 / 30)
    assert_allclose(*(kl.rank(x)["excess"][:300] for x in (plain, odd)), atol=4 / 300)
    for name in ("funnel", "shrinkage", "true_values", "plausible_values"):
        figure = getattr(kl.plot, name)(odd).get_viz("figure")
        plt.close(figure)
        [axes] = figure.axes
        highest = kl.true_values(plain)["observed"].max()
        assert (axes.get_ylim() if name == "funnel" else axes.get_xlim())[1] < 10 * highest
        assert ("off the scale" in axes.get_legend_handles_labels()[1]) == (events > 0)
