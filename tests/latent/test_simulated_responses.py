import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from kelley.simulate import item_responses

ITEM = pd.DataFrame({"a": 1.5, "b": 0.5, "c": 0.2, "b1": -1.0, "b2": 1.0, "b3": np.nan}, ["x"])


@pytest.mark.parametrize(
    ("kind", "weights"),
    [
        ("rasch", [1, np.exp(0.5)]),
        ("2pl", [1, np.exp(0.75)]),
        ("3pl", [0.25666, 0.74334]),
        ("graded", [0.04743, 0.45257, 0.5]),
        ("pcm", np.exp([0, 2, 2])),
        ("gpcm", np.exp([0, 3, 3])),
    ],
)
def test_category_shares(kind, weights):
    responses = item_responses(np.ones(200_000), ITEM, kind, seed=1)["x"]
    assert_allclose(np.bincount(responses) / 200_000, weights / np.sum(weights), atol=0.004)


def test_mixed_kinds_keep_the_index_of_theta():
    items = pd.concat([ITEM, ITEM.set_axis(["y"])])
    theta = pd.Series([-900.0, 900.0], ["low", "high"])
    responses = item_responses(theta, items, {"x": "2pl", "y": "gpcm"}, seed=1)
    assert responses.to_dict("index") == {"low": {"x": 0, "y": 0}, "high": {"x": 1, "y": 2}}


@pytest.mark.parametrize(
    ("items", "kind", "message"),
    [
        (ITEM.drop(columns="c"), "3pl", "no 'c'.*'x'"),
        (ITEM.assign(b2=-2), "graded", "out of order"),
        (ITEM, "4pl", "`kind`"),
        (ITEM, {"y": "2pl"}, r"kind\['x'\]"),
    ],
)
def test_bad_items(items, kind, message):
    with pytest.raises(ValueError, match=message):
        item_responses([0.0], items, kind)
