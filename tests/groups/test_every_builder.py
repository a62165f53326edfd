"""Known and new groups in each builder's results, read from its saved fit."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import pyplot
from scipy import special

import kelley as kl
from tests.contract_cases import ALL_CASES
from tests.fixtures.make import FOLDER

# The grouping, the new rows' columns, and the link from a predicted mean to the predictor.
CASES = {
    "true_score_groups": ("school", {"focal": 0, "age": 30}, np.asarray),
    "prepost_groups": ("school", {"focal": 0, "age": 30, "score": np.nan}, np.asarray),
    "gamma_poisson_groups": ("county", {"age": 30, "hours": 1}, np.log),
    "beta_binomial_groups": ("county", {"age": 30, "trials": 1}, special.logit),
    "range_restriction_groups": ("college", {"test": 1.0, "grades": 0.0}, np.asarray),
}


def at_one_draw(name, copies=1500, **values):
    """The saved fit with its first draw repeated, and with some variables set."""
    idata = kl.load(FOLDER / f"{name}.nc").isel(chain=[0], draw=[0] * copies).copy()
    posterior = idata["posterior"].to_dataset().assign_coords(draw=np.arange(copies))
    idata["posterior"] = posterior.assign(
        {x: xr.full_like(posterior[x], y) for x, y in values.items()}
    )
    return idata


@pytest.mark.parametrize("name", CASES)
def test_predictions_use_a_known_groups_effect_and_draw_a_new_ones(name):
    grouping, columns, link = CASES[name]
    tight = {"latent_sd": 1e-6, "pre_sd": 1e-6, "shape": 1e9, "concentration": 1e9}
    tight |= {"latent_group_sd": 1e-6, "latent_group_effect": 0.0}
    known = kl.load(FOLDER / f"{name}.nc").posterior
    idata = at_one_draw(name, group_sd=0.7, **{x: y for x, y in tight.items() if x in known})
    labels = kl.true_values(idata, of=grouping).index
    new = pd.DataFrame(
        {grouping: [labels[3], labels[5], *["x" if grouping == "school" else 99] * 2]} | columns
    )
    draws = link(kl.predict(idata, new, seed=1, kind="mean").to_numpy()[0])
    effects = idata.posterior["group_effect"].to_numpy()[0, 0]
    np.testing.assert_allclose(draws[:, 0] - draws[:, 1], effects[3] - effects[5], atol=1e-3)
    np.testing.assert_allclose(draws[:, 2], draws[:, 3], atol=1e-3)
    drawn = draws[:, 2] - draws[:, 0] + effects[3]
    assert abs(drawn.mean()) < 0.06
    assert drawn.std() == pytest.approx(0.7, rel=0.06)


def test_a_new_countys_counts_show_its_effect():
    idata = at_one_draw("gamma_poisson_groups", group_sd=0.7, shape=4.0)
    new = pd.DataFrame({"county": 99, "age": 30, "hours": 2.0, "events": [19, 25, 12, 30, np.nan]})
    mean = np.exp(idata.posterior["coef"].to_numpy()[0, 0] @ [1, 30])
    grid = np.linspace(-3, 4, 701)
    expected = 2 * mean * np.exp(grid)
    heights = sum(y * np.log(expected) - (y + 4) * np.log(4 + expected) for y in new["events"][:4])
    truth = special.softmax(heights - 0.5 * (grid / 0.7) ** 2) @ expected / 2
    assert kl.true_values(idata, new_data=new)["mean"].iloc[-1] == pytest.approx(truth, rel=0.04)


def test_validities_are_those_within_a_college():
    frame = ALL_CASES["range_restriction_groups"].data()
    posterior = kl.load(FOLDER / "range_restriction_groups.nc").posterior
    plain = kl.simulate.admissions(len(frame), selection_rate=0.4, seed=5).dropna()
    design = np.column_stack([np.ones(len(plain)), plain[["test", "grades"]]])
    residual_sd = np.sqrt(np.linalg.lstsq(design, plain["gpa"])[1][0] / len(plain))
    assert posterior["residual_sd"].mean() == pytest.approx(residual_sd, rel=0.05)
    assert posterior["validity"].sel(predictor="test").mean() == pytest.approx(0.6, abs=0.15)


@pytest.mark.parametrize(
    ("name", "plot"),
    [
        ("gamma_poisson_groups", "funnel"),
        ("range_restriction_groups", "selection_residuals"),
        ("range_restriction_groups", "range_restriction"),
        ("prepost_groups", "prepost"),
        ("mese_group_slopes", "true_values"),
    ],
)
def test_each_builders_plots_draw(name, plot):
    figure = getattr(kl.plot, plot)(kl.load(FOLDER / f"{name}.nc")).get_viz("figure")
    assert figure.axes[0].collections
    pyplot.close(figure)
