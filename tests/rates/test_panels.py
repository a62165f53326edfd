"""Suppressed rows, and the remedies that a panel's errors offer."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kelley as kl
from kelley.data.frames import read_frame
from kelley.rates.panels import read_panel
from tests.graphs import pointwise
from tests.robustness.stand_ins import as_fit

SIZES = {"gamma_poisson": "exposure", "beta_binomial": "trials"}
both_builders = pytest.mark.parametrize("builder", SIZES)


def hospitals(**row_3):
    rng = np.random.default_rng(0)
    cases = rng.integers(20, 200, 30)
    frame = pd.DataFrame({"deaths": rng.binomial(cases, rng.beta(4, 16, 30)), "cases": cases})
    frame = frame.astype(float).assign(name=[f"h{at:02}" for at in range(30)])
    for column, value in row_3.items():
        frame.loc[3, column] = value
    return frame


SUPPRESSED = hospitals(deaths=np.nan, cases=np.nan)


def build(builder, frame, **options):
    return getattr(kl, builder)("deaths ~ 1", frame, **{SIZES[builder]: "cases"}, **options)


@cache
def fitted(builder, unit):
    return as_fit(build(builder, SUPPRESSED, unit=unit))


@both_builders
def test_a_suppressed_row_leaves_the_likelihood_alone(builder):
    assert_allclose(
        pointwise(build(builder, SUPPRESSED)), pointwise(build(builder, SUPPRESSED.dropna()))
    )


@both_builders
@pytest.mark.parametrize("unit", [None, "name"])
def test_a_suppressed_unit_gets_the_populations_estimate(builder, unit):
    idata = fitted(builder, unit)
    point = idata.posterior.to_dataset().isel(chain=0, draw=0)
    if builder == "gamma_poisson":
        mean = np.exp(point["coef"].item())
        variance = mean**2 / point["shape"].item()
    else:
        mean = 1 / (1 + np.exp(-point["coef"].item()))
        variance = mean * (1 - mean) / (1 + point["concentration"].item())
    for table in (kl.true_values(idata), kl.true_values(idata, new_data=SUPPRESSED)):
        assert len(table) == 30
        found = table.iloc[3][["observed", "mean", "sd", "weight"]]
        assert_allclose(found, [np.nan, mean, np.sqrt(variance), 0])
    ranks = kl.rank(idata, seed=1)
    assert len(ranks) == 30
    assert ranks.loc["h03" if unit else 3, "mean"] == pytest.approx(mean)
    assert 10 < ranks.loc["h03" if unit else 3, "expected_rank"] < 21


@both_builders
def test_a_count_needs_its_size(builder):
    with pytest.raises(ValueError, match=r"'cases' is blank in row 3.*make 'deaths' blank too"):
        build(builder, hospitals(cases=np.nan))


@both_builders
@pytest.mark.parametrize(
    ("unit", "columns"),
    [("name", ["name", "deaths", "cases"]), (None, ["name", "cases"])],
)
def test_a_prediction_needs_its_size(builder, unit, columns):
    with pytest.raises(ValueError, match=r"'cases' is blank in row 3.*cannot be predicted"):
        kl.predict(fitted(builder, unit), SUPPRESSED[columns])


def test_a_prediction_from_a_rows_own_count_needs_its_size():
    columns = {"outcome": "deaths", "trials": "cases"}
    with pytest.raises(ValueError, match=r"'cases' is blank in row 3.*cannot be predicted"):
        read_panel(SUPPRESSED, np.ones((30, 1)), columns, predicting=True)


@pytest.mark.parametrize("role", SIZES.values())
def test_codes_for_suppressed_cells_lead_to_the_suppressed_answer(role):
    def read(frame):
        return read_panel(
            read_frame(frame), {"design": np.ones((30, 1))}, {"outcome": "deaths", role: "cases"}
        )

    for frame, message in [
        (hospitals(deaths=-9, cases=-9), "'deaths' has -9 in row 3.*blank"),
        (hospitals(deaths=np.nan, cases=-9), "'cases' has -9 in row 3.*lank it if it is a code"),
        (hospitals(deaths=np.nan, cases=9999), "'cases' has 9999 in row 3.*make it blank"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(frame)
    assert_array_equal(read(SUPPRESSED)[0].size, SUPPRESSED["cases"].fillna(0))


def test_rows_of_one_period_are_added_up_as_advised():
    whole = hospitals().assign(year=1)
    parts = whole.assign(deaths=whole["deaths"] // 2, cases=whole["cases"] / 2)
    parts = pd.concat([parts, parts.assign(deaths=whole["deaths"] - parts["deaths"])])
    columns = {"outcome": "deaths", "exposure": "cases", "unit": "name", "period": "year"}
    with pytest.raises(ValueError, match="add up each unit's counts, and its exposures"):
        read_panel(parts, np.ones((60, 1)), columns)
    added = parts.groupby(["name", "year"], as_index=False).sum()
    rates = read_panel(added, {"design": np.ones((30, 1))}, columns)[0].rates()
    assert_allclose(rates, whole["deaths"] / whole["cases"])
