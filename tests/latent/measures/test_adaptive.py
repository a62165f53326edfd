"""Adaptive tests, where sound items correlate negatively with a plain rest score."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit, softmax

from kelley.latent.measures.item_table import read_items


@cache
def adaptive(rule, size=100, people=1500):
    """Each person gets 20 items, each chosen by the ability that the earlier ones show."""
    rng = np.random.default_rng(0)
    a, b, ability = rng.lognormal(0.3, 0.3, size), rng.normal(0, 1.2, size), rng.normal(size=people)
    grid = np.linspace(-4, 4, 41)
    log_posterior, answers = np.tile(-(grid**2) / 2, (people, 1)), np.full((people, size), np.nan)
    for _ in range(20):
        gap = (softmax(log_posterior, axis=1) @ grid)[:, None] - b
        merit = a**2 / (1 + np.cosh(a * gap)) if rule == "information" else -np.abs(gap)
        item = np.where(np.isnan(answers), merit, -np.inf).argmax(axis=1)
        right = rng.random(people) < expit(a[item] * (ability - b[item]))
        answers[np.arange(people), item] = right
        log_posterior += np.log(
            expit((a[item] * (2 * right - 1))[:, None] * (grid - b[item, None]))
        )
    names = [f"q{item}" for item in range(size)]
    frame = pd.DataFrame(answers, columns=names)
    return frame.loc[:, frame.std() > 0], pd.DataFrame({"a": a, "b": b}, index=names)


@pytest.mark.parametrize("rule", ["information", "difficulty"])
@pytest.mark.parametrize("is_fixed", [False, True])
def test_sound_items_pass(rule, is_fixed):
    frame, bank = adaptive(rule)
    options = {"parameters": bank, "scaling": 1} if is_fixed else {}
    assert_array_equal(read_items(frame, frame.columns, **options)[0], frame)


@pytest.mark.parametrize("rank", [0, 10, 20])
def test_a_reversed_item_is_caught(rank):
    frame, bank = adaptive("information")
    item = frame.count().sort_values(ascending=False, kind="stable").index[rank]
    keyed, message = frame.assign(**{item: 1 - frame[item]}), rf"keyed: '{item}' \([-.0-9]+\)\. If"
    with pytest.raises(ValueError, match=message):
        read_items(keyed, frame.columns)
    with pytest.warns(UserWarning, match=message):
        read_items(keyed, frame.columns, parameters=bank, scaling=1)
    assert_array_equal(read_items(keyed, frame.columns, categories={item: [1, 0]})[0], frame)


def test_a_banks_parameters_show_a_reversed_first_item():
    frame, bank = adaptive("difficulty", size=200)
    item = frame.count().idxmax()
    keyed = frame.assign(**{item: 1 - frame[item]})
    with pytest.warns(UserWarning, match=f"keyed: '{item}'"):
        read_items(keyed, frame.columns, parameters=bank, scaling=1)
