import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kelley.data.labels import decode_index, encode_index

INDEXES = [
    pd.RangeIndex(3, 30, 4, name="row"),
    pd.Index([3, 3, 2**62], name=("a", 1)),
    pd.Index([1, 2], dtype="uint8"),
    pd.Index([0.1, np.nan, -np.inf]),
    pd.Index([0.1], dtype="float32"),
    pd.Index([True, False]),
    pd.Index([1, None], dtype="Int64"),
    pd.Index([1, None], dtype="int64[pyarrow]"),
    pd.Index(["é", "é", None]),
    pd.Index(["a", None], dtype="string"),
    pd.Index([1, "1", 1.5, None, (1, "a"), dt.date(2020, 1, 2), Decimal("1.10"), b"x"]),
    pd.Index([pd.Timestamp("2020", tz="Asia/Tokyo"), "a", pd.Timedelta(1), pd.NaT]),
    pd.date_range("2020-10-25", periods=5, freq="h", tz="Europe/Paris", name="when"),
    pd.DatetimeIndex(["2020-01-01 00:00:00.000000001+05:30", None]),
    pd.date_range("2020", periods=2, tz="UTC", unit="s"),
    pd.timedelta_range("1D", periods=2),
    pd.PeriodIndex(["2020Q1", None], freq="Q-MAR"),
    pd.CategoricalIndex(["b", None], ["c", "b"], ordered=True, name="g"),
    pd.CategoricalIndex(pd.cut([1, 5], 2)),
    pd.MultiIndex.from_arrays([["a", None], pd.date_range("2020", periods=2)], names=["u", None]),
]


def round_trip(index):
    return decode_index(json.loads(json.dumps(encode_index(index), allow_nan=False)))


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: str(index.dtype))
def test_round_trip(index):
    pd.testing.assert_index_equal(round_trip(index), index, exact=True)


def test_a_range_takes_constant_space():
    assert len(json.dumps(encode_index(pd.RangeIndex(10**9)))) < 80


@given(st.lists(st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.dates()))
def test_mixed_labels_keep_their_types(labels):
    assert list(map(repr, round_trip(pd.Index(labels, dtype=object)))) == list(map(repr, labels))
