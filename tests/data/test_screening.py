"""Codes for missing values and slips of the keyboard are refused, unless the column is trusted."""

import ast
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kelley.data import frames
from kelley.data.screening import measurements

RNG = np.random.default_rng(0)
HOURS, SCORES = RNG.integers(0, 41, 100), RNG.normal(size=100)


def read(values, trust=(), **options):
    frame = frames.read_frame(pd.DataFrame({"x": values, "id": "a"}), trust=trust)
    return measurements(frame, "x", **options)


@pytest.mark.parametrize(
    ("trust", "names"),
    [(None, []), ((), []), ("hours", ["hours"]), (["hours", 2020], ["hours", "2020"])]
    + [(name, ["2020"]) for name in (2020, "2020")],
)
def test_trust_is_noted_in_our_frame_only(trust, names):
    data = pd.DataFrame({"hours": [1, None, 3], 2020: [4, None, 6]})
    frame = frames.read_frame(data, trust=trust)
    assert frames.trusted(frame) == frames.trusted(frame.iloc[:1]) == names
    assert data.attrs == {}


@pytest.mark.parametrize("trust", ["huors", ["hours", "wage"], True, [["hours"]]])
def test_only_columns_can_be_trusted(trust):
    with pytest.raises((ValueError, TypeError), match="`trust` takes a list of columns"):
        frames.read_frame(pd.DataFrame({"hours": [1, 2]}), trust=trust)


@pytest.mark.parametrize(
    ("real", "strays"),
    [
        (HOURS, [98]),
        (HOURS, [-7]),
        (HOURS, [-9, -8, 98, 99]),
        (HOURS, [-1] * 20),
        (HOURS, [2300]),
        (SCORES, [9]),
        (SCORES, [-9] * 25),
        (SCORES, [float(np.float32(99.9))]),
        (SCORES, [-71.5]),
        (100 + 15 * SCORES, [9700, 11200]),
        (HOURS % 2, [9]),
        (HOURS % 5 + 1, [8, 9]),
        (HOURS % 4 + 1, [-1]),
        (np.exp(10 + SCORES).round(), [-1]),
    ],
)
def test_strays_are_named_and_both_remedies_work(real, strays):
    values = np.append(strays, real).astype(float)
    named = re.escape(frames.listing(np.unique(strays)))
    with pytest.raises(ValueError, match=rf"'x' has {named} in rows? 0.*blank.*trust=\['x'\]"):
        read(values)
    assert_array_equal(read(values, ["x"]), values)
    values[: len(strays)] = np.nan
    assert_array_equal(read(values, allow_missing=True), values)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: np.append(rng.integers(18, 80, n), 99),
        lambda rng, n: np.append(rng.normal(78, 6, n).round(), 99),
        lambda rng, n: np.ceil(99 * rng.beta(2, 0.7, n)),
        lambda rng, n: rng.poisson(3, n),
        lambda rng, n: rng.negative_binomial(0.5, 0.4, n),
        lambda rng, n: rng.poisson(rng.lognormal(-1, 1.5, n)),
        lambda rng, n: rng.lognormal(3, 2, n).round(),
        lambda rng, n: 1 + rng.pareto(1, n),
        lambda rng, n: rng.normal(0, 3, n).round(),
        lambda rng, n: rng.choice([1, 3, 9], n),
        lambda rng, n: rng.choice([-1, 0, 1], n),
        lambda rng, n: rng.choice([-7, 0, 7], n),
    ],
)
def test_ages_percentiles_counts_and_long_tails_pass(draw):
    rng, refused = np.random.default_rng(0), 0
    for n in [30, 100, 1000] * 70:
        try:
            read(draw(rng, n))
        except ValueError:
            refused += 1
    assert refused <= 2


@given(st.lists(st.sampled_from([-99, -7, 0, 1, 2, 2.5, 9, 98, 999]), min_size=1, max_size=10))
def test_a_handful_of_rows_has_no_strays(values):
    assert_array_equal(read(values), values)


def test_the_suggested_argument_keeps_what_is_trusted_already():
    data = pd.DataFrame({"a": [*HOURS, 98], 2020: [*SCORES, 9]})
    with pytest.raises(ValueError, match="Column 2020 has 9 in row 100,") as caught:
        measurements(frames.read_frame(data, trust="a"), 2020)
    trust = ast.literal_eval(re.search(r"trust=(.*)\.", str(caught.value))[1])
    frame = frames.read_frame(data, trust=trust)
    assert [measurements(frame, name)[-1] for name in data] == [98, 9]


def test_trust_admits_a_row_that_equals_the_rest_unless_it_is_called_a_total():
    values = [*HOURS, HOURS.sum()]
    with pytest.raises(ValueError, match=r"Row 100 looks like a row of totals.*trust=\['x'\]"):
        read(values)
    assert_array_equal(read(values, "x"), values)
    data = pd.DataFrame({"x": values}).rename({100: "Total"})
    with pytest.raises(ValueError, match=r"Drop it\.$"):
        measurements(frames.read_frame(data, trust="x"), "x")


def test_a_total_that_includes_suppressed_cells_is_refused():
    data = pd.DataFrame({"x": [12, 14, 30, np.nan, 25, 85]}, index=[*"abcde", "Total"])
    with pytest.raises(ValueError, match="Row 'Total' looks like a row of totals"):
        measurements(data, "x", allow_missing=True)
