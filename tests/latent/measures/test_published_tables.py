"""Item tables as agencies print them, against their own formulas for the probabilities."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kelley as kl
from kelley.latent.measures.item_table import check_item_arguments

NAN = np.nan
ABILITY = np.linspace(-3, 3, 7)
TABLE = pd.DataFrame(
    [
        [1.1, -0.3, 0.2, NAN, NAN, NAN],
        [0.8, 0.4, NAN, NAN, NAN, NAN],
        [0.6, 0.7, NAN, -0.9, 0.9, NAN],
        [0.9, -0.2, NAN, 1.2, -0.1, -1.1],
    ],
    index=["choice", "short", "long", "essay"],
    columns=["a", "b", "c", "d1", "d2", "d3"],
)
KINDS = dict(zip(TABLE.index, ["3pl", "2pl", "gpcm", "gpcm"], strict=True))


def naep(a, b, c, *d):
    """Abilities by categories. Muraki's model sums 1.7 a (ability - b + d_v) over the steps."""
    d = [step for step in d if not np.isnan(step)]
    if not d:
        right = np.nan_to_num(c) + (1 - np.nan_to_num(c)) / (1 + np.exp(-1.7 * a * (ABILITY - b)))
        return np.column_stack([1 - right, right])
    odds = np.exp(np.cumsum([1.7 * a * (ABILITY - b + step) for step in [0, *d]], axis=0))
    return (odds / odds.sum(axis=0)).T


EXPECTED = np.hstack([naep(*row) for row in TABLE.to_numpy()])


def probabilities(table, kind=KINDS, scaling=1.7, **options):
    from kelley.kernels.curves import log_probabilities

    items = kl.Items(table.index, kind, table, scaling, **options)
    return np.exp(log_probabilities(ABILITY, *items.curves({}))[0])


def named(*names):
    return TABLE.set_axis(names, axis=1)


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.iloc[:, ::-1].assign(d0=0, D=1.7),
        TABLE.fillna({"c": 0}).fillna({"d1": 0, "d2": 0}),
        named("a", "b", "g", "b1", "b2", "b3"),
        named("slope", "itemLocation", "guessing", "tau1", "tau2", "tau3"),
        named("Discrimination", "difficulty", "c_param", "step_1", "step_2", "step_3"),
        named(
            "Slope (aj)", "Location (bj)", "Guessing (cj)", *(f"Step {k} (dj{k})" for k in "123")
        ),
        TABLE.assign(se_a=0.1, d1_se=0.2, SEb=0.1, n_steps=2, booklet1=1, p1=0.4, location="Top"),
    ],
)
def test_a_location_and_steps_under_any_names(table):
    assert_allclose(probabilities(table, steps="b - d"), EXPECTED)
    with pytest.raises(ValueError, match=r'steps="b - d".*steps="b \+ d"'):
        probabilities(table)


def test_the_other_sign():
    table = TABLE * [1, 1, 1, -1, -1, -1]
    assert_allclose(probabilities(table, steps="b + d"), EXPECTED)


def test_the_binary_items_of_a_mixed_table():
    assert_allclose(probabilities(TABLE[:2], steps="b - d"), EXPECTED[:, :4])


def test_zeros_that_fill_a_row_never_add_a_category():
    with pytest.raises(ValueError, match="last step of 'long' is 0"):
        probabilities(TABLE.fillna({"d3": {"long": 0}}), steps="b - d")


@pytest.mark.parametrize("stem", ["d", "tau"])
def test_steps_are_never_dropped_to_make_an_item_binary(stem):
    table = named("a", "b", "c", *(f"{stem}{k}" for k in "123"))[2:]
    with pytest.raises(ValueError, match="not binary"):
        kl.Items(table.index, parameters=table, scaling=1.7, missing={2: "wrong", 3: "wrong"})


@pytest.mark.parametrize(
    ("kind", "cells", "steps", "message"),
    [
        ("gpcm", {"d1": 1, "d2": -1}, "b * d", "must be"),
        ("2pl", {}, "b - d", "no item in `parameters` has both"),
        ("gpcm", {"b": NAN, "b1": 0, "b2": 1}, "b - d", "no item in `parameters` has both"),
        ("gpcm", {"b": [1, NAN], "b1": 1, "b2": -1}, "b - d", "no location"),
        ("gpcm", {"b": NAN, "tau1": 0, "tau2": 1}, None, "no location"),
        ("gpcm", {"b1": -0.5, "b2": 1.5}, "b + d", "include it already"),
        ("gpcm", {"d0": 1, "d1": -1}, "b - d", "must be 0"),
        ("gpcm", {"d1": 0, "d2": 1, "d3": -1}, "b - d", "every first step is 0"),
        ("gpcm", {"d1": 1, "d2": [-1, -2], "d3": [0, 1]}, "b - d", "last step of 'q0' is 0"),
        ("gpcm", {"d1": 1, "d2": -1, "b1": -0.5, "b2": 1.7}, "b - d", "two sets"),
        ("graded", {"d1": 1, "d2": -1}, "b + d", "Check the sign"),
        ("gpcm", {"kappa1": 1, "kappa2": -1}, None, "looks like a parameter"),
        ("gpcm", {"tau1": "0,5", "tau2": "-0,5"}, "b - d", "'0,5'"),
        ("2pl", {"a2": 0.4}, None, "looks like a parameter"),
        ("2pl", {"slipping": 0.1}, None, "looks like a parameter"),
        ("2pl", {"guessing": 0.2}, None, "'3pl'"),
        ("2pl", {"slope": 2}, None, "both name"),
        ("2pl", {"D": 1.7}, None, "constant D"),
        ("2pl", {"scaling": 1.7}, None, "but scaling=1"),
    ],
)
def test_no_parameter_is_ignored_or_guessed(kind, cells, steps, message):
    table = pd.DataFrame({"a": 1, "b": 0.5} | cells, index=["q0", "q1"])
    with pytest.raises(ValueError, match=message):
        check_item_arguments(table.index, kind, table, 1, steps=steps)


def test_steps_need_a_table():
    with pytest.raises(ValueError, match="none was given"):
        kl.Items(["q0"], steps="b - d")


def one_item(**cells):
    return pd.DataFrame(cells, index=["q"])


def from_intercepts(kind, a, d):
    """mirt's curves, with a * ability + d."""
    if kind == "gpcm":
        odds = np.exp(np.outer(a * ABILITY, range(len(d) + 1)) + np.append(0, d))
        return odds / odds.sum(axis=1, keepdims=True)
    above = 1 / (1 + np.exp(-a * ABILITY[:, None] - d))
    return -np.diff(above, prepend=1, append=0)


@pytest.mark.parametrize(
    ("kind", "intercepts", "formula", "converted"),
    [
        ("2pl", {"d": 0.6}, "b = -d / a", {"b": -0.3}),
        ("graded", {"d1": 1, "d2": -3}, "b_k = -d_k / a", {"b1": -0.5, "b2": 1.5}),
        ("gpcm", {"d1": 1, "d2": -3}, r"b_k = -\(d_k - d_\(k-1\)\) / a", {"b1": -0.5, "b2": 2}),
    ],
)
def test_converting_intercepts_as_advised(kind, intercepts, formula, converted):
    with pytest.raises(ValueError, match=formula):
        probabilities(one_item(a=2, **intercepts), kind, 1)
    expected = from_intercepts(kind, 2, list(intercepts.values()))
    for kept in ({}, intercepts):
        assert_allclose(probabilities(one_item(a=2, **converted, **kept), kind, 1), expected)


@pytest.mark.parametrize(("kind", "first", "second"), [("graded", 1.5, -0.5), ("gpcm", 1, 0.5)])
def test_turning_a_negative_slope_as_advised(kind, first, second):
    with pytest.raises(ValueError, match="steps in reverse order"):
        probabilities(one_item(a=-2, b1=first, b2=second), kind, 1)
    d = 2 * (np.cumsum if kind == "gpcm" else np.array)([first, second])
    turned = probabilities(one_item(a=2, b1=second, b2=first), kind, 1)
    assert_allclose(turned[:, ::-1], from_intercepts(kind, -2, d))
