from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kelley.data.frames import column, counts, flags, groups, numbers, read_frame


def frame_of(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)}).set_axis(list("abc"))


def test_empty_rows_are_left_out_of_a_new_frame():
    data = pd.DataFrame({"x": [1, None, None], "g": ["a", " ", "b"]}, index=[7, 7, 2])
    assert read_frame(data).index.tolist() == [7, 2]
    frame = read_frame(data, keep_empty=True)
    frame.iloc[0, 0] = 5
    numbers(data, "x", allow_missing=True)[0] = 5
    assert len(frame) == 3
    assert data.iloc[0, 0] == 1


def test_no_frame_or_no_rows():
    with pytest.raises(TypeError, match="not dict"):
        read_frame({"x": [1]})
    for values in ([], [None]):
        with pytest.raises(ValueError, match="no rows"):
            read_frame(pd.DataFrame({"x": values}))


def test_polars():
    frame = read_frame(
        pl.DataFrame(
            {
                "n": [1, None, 0],
                "flag": [True, None, False],
                "money": [Decimal(1), None, Decimal(0)],
                "size": pl.Series(["low", "high", "low"], dtype=pl.Enum(["low", "mid", "high"])),
                "site": pl.Series(["z", None, "a"], dtype=pl.Categorical),
                "long": pl.Series([1, None, 0], dtype=pl.Int128),
                "nested": [[1], [2], [3]],
            }
        )
    )
    for name in ("n", "flag", "money", "long"):
        assert_array_equal(numbers(frame, name, allow_missing=True), [1, np.nan, 0])
    assert groups(frame, "size")[1].tolist() == ["low", "high"]
    assert groups(frame.iloc[[0, 2]], "site")[1].tolist() == ["a", "z"]
    assert frame["site"].isna().tolist() == [False, True, False]


def test_column_names():
    frame = pd.DataFrame([[1, 2, 3, 4]], columns=["Wage ", "d", "d", 0])
    assert column(read_frame(frame), 0).item() == 4
    with pytest.raises(ValueError, match="Did you mean 'Wage '"):
        column(frame, "wage")
    with pytest.raises(ValueError, match="2 columns named 'd'"):
        column(frame, "d")


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        *(([1, None, 0], t) for t in ("Int64", "float32", "double[pyarrow]", "category", object)),
        *(([True, None, False], t) for t in ("boolean", "bool[pyarrow]", "category", object)),
        *(([" 1 ", " ", "0e3"], t) for t in ("str", "string", "category", object)),
        ([Decimal(1), pd.NA, Decimal(0)], object),
        ([True, "", 0.0], object),
    ],
)
def test_numbers_of_any_type(values, dtype):
    frame = frame_of(values, dtype)
    for reader in (numbers, flags, counts):
        assert_array_equal(reader(frame, "x", allow_missing=True), [1, np.nan, 0])
        with pytest.raises(ValueError, match="'x' is blank in row 'b'"):
            reader(frame, "x")


@given(st.lists(st.floats(allow_nan=False), min_size=3, max_size=3))
def test_text_converts_exactly(values):
    frame = frame_of([repr(value) for value in values])
    assert_array_equal(numbers(frame, "x", allow_infinite=True), values)


@pytest.mark.parametrize(
    ("reader", "value"),
    [
        *((numbers, value) for value in ("1,5", "n/a", "nan", np.inf)),
        *((flags, value) for value in (2, "yes")),
        *((counts, value) for value in (-1, 1.5)),
    ],
)
def test_bad_cells_are_named(reader, value):
    with pytest.raises(ValueError, match=rf"'x' has {value!r} in row 'b' \(and 1 other row\)"):
        reader(frame_of([1, value, value]), "x")


def test_groups():
    codes, labels = groups(frame_of(["z", "m", "z"]), "x")
    assert codes.tolist() == [1, 0, 1]
    assert labels.tolist() == ["m", "z"]
    with pytest.raises(ValueError, match="'North' and 'north '"):
        groups(frame_of(["North", "south", "north "]), "x")
    with pytest.raises(ValueError, match="blank in row 'b'"):
        groups(frame_of(["z", "", "z"]), "x")


@pytest.mark.parametrize("twin", ["Co\u0302te", "Côte.", "\uff23ôte"])
def test_labels_that_read_alike_are_not_two_groups(twin):
    with pytest.raises(ValueError, match="differ only in"):
        groups(frame_of(["Côte", "Cote", twin]), "x")
    assert len(groups(frame_of(["Côte", "Cote", "Côte"]), "x")[1]) == 2
