"""Codes for missing values and slips of the keyboard are refused, unless the column is trusted."""

import pandas as pd
import pytest

from kelley.data import frames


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
