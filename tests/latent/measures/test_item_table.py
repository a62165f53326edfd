import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kelley.data.frames import read_frame
from kelley.latent.measures.item_table import (
    ItemTable,
    check_item_arguments,
    read_items,
    table_from_parameters,
)

NAN = np.nan


def simulate(categories=2, items=5, people=600, seed=0):
    rng = np.random.default_rng(seed)
    noisy = 1.5 * rng.normal(size=(people, 1)) + rng.logistic(size=(people, items))
    cuts = np.linspace(-3, 3, categories + 1)[1:-1]
    return pd.DataFrame(np.digitize(noisy, cuts), columns=[f"q{i}" for i in range(items)])


def read(frame, **options):
    return read_items(frame, frame.columns, **options)


def with_cell(frame, value):
    frame = frame.astype(object)
    frame.loc[3, "q1"] = value
    return frame


@pytest.mark.parametrize("dtype", [int, bool, "boolean", "Int8", "float32", "category", str])
def test_binary_columns_of_any_type(dtype):
    frame = simulate()
    responses, table = read(frame.astype(dtype), kind="2PL")
    assert_array_equal(responses, frame)
    assert responses.dtype == np.float64
    assert table.codes == ((0, 1),) * 5
    assert table.kinds == ("2pl",) * 5
    assert np.isnan(table.steps).all()


def test_integer_column_names():
    frame = simulate().set_axis(range(5), axis=1)
    responses, table = read(frame)
    assert table.names == ("0", "1", "2", "3", "4")
    assert_array_equal(table.recode(frame), responses)


@pytest.mark.parametrize("base", [0, 1])
def test_scales_of_different_lengths_share_a_base(base):
    frame = simulate(5)
    frame["q0"] = (frame.q0 > 2).astype(int)
    frame["q1"] = frame.q1.clip(upper=2)
    responses, table = read(frame + np.array([0, base, base, base, base]), kind="graded")
    assert_array_equal(responses, frame)
    assert [len(codes) for codes in table.codes] == [2, 3, 5, 5, 5]
    assert table.steps.shape == (5, 4)


@pytest.mark.parametrize("code", [8, 9, 99, -4, 2.5, "x"])
@pytest.mark.parametrize(("kind", "size", "base"), [("2pl", 2, 0), ("gpcm", 5, 1), ("pcm", 7, 1)])
def test_stray_codes_must_be_declared(code, kind, size, base):
    frame = with_cell(simulate(size) + base, code)
    with pytest.raises(ValueError, match=f"'q1' has {code!r} in row 3.*missing="):
        read(frame, kind=kind)
    assert np.isnan(read(frame, kind=kind, missing={code: "blank"})[0][3, 1])
    assert read(frame, kind=kind, missing={code: "wrong"})[0][3, 1] == 0


def test_zero_among_one_to_five_is_stray_and_nine_points_are_not():
    with pytest.raises(ValueError, match="'q1' has 0 in row 3"):
        read(with_cell(simulate(5) + 1, 0), kind="graded")
    assert read(simulate(9) + 1, kind="graded")[1].codes[0] == tuple(range(1, 10))


def test_guesses_need_categories():
    frame = simulate()
    words = frame.map(["no", "yes"].__getitem__)
    for coded, categories in ((frame + 1, [1, 2]), (words, ["no", "yes"])):
        with pytest.raises(ValueError, match="categories="):
            read(coded)
        assert_array_equal(read(coded, categories=categories)[0], frame)


def test_empty_middle_category():
    frame = simulate(5) + 1
    frame["q2"] = frame.q2.replace(3, 2)
    with pytest.raises(ValueError, match=r"'q2'.*nobody chose 3.*categories="):
        read(frame, kind="graded")
    with pytest.warns(UserWarning, match="Nobody chose 3 on item 'q2'"):
        read(frame, kind="graded", categories=range(1, 6))
    assert read(frame, kind="graded", categories={"q2": [1, 2, 4, 5]})[0][:, 2].max() == 3


def test_items_without_information():
    with pytest.warns(UserWarning, match="same answer to 'q1'"):
        read(simulate().assign(q1=1))
    with pytest.raises(ValueError, match="Nobody answered item 'q1'"):
        read(simulate().assign(q1=NAN))
    table = pd.DataFrame({"a": 1, "b": 0}, index=["q1", "q2"])
    read(simulate().assign(q1=NAN, q2=1), parameters=table, scaling=1)


@settings(max_examples=25, deadline=None)
@given(st.sets(st.integers(0, 4), min_size=1, max_size=2), st.integers(0, 50), st.booleans())
def test_exactly_the_reversed_items_are_named(flipped, seed, gaps):
    frame = simulate(4, people=1500, seed=seed)
    if gaps:
        frame = frame.mask(np.random.default_rng(seed).random(frame.shape) < 0.4)
    names = [f"q{i}" for i in flipped]
    keyed = frame.assign(**{name: 3 - frame[name] for name in names})
    with pytest.raises(ValueError, match="reverse-keyed") as error:
        read(keyed, kind="graded")
    assert {name for name in frame if repr(name) in str(error.value)} == set(names)
    responses, _ = read(keyed, kind="graded", categories=dict.fromkeys(names, (3, 2, 1, 0)))
    assert_array_equal(responses, frame)


def test_reversed_fixed_item_in_a_separate_booklet_warns():
    frame = simulate(items=10, people=1200).astype(float)
    frame.iloc[:600, :6] = frame.iloc[600:, 6:] = NAN
    frame["q8"] = 1 - frame.q8
    table = pd.DataFrame({"a": [1], "b": [0]}, index=["q8"])
    with pytest.warns(UserWarning, match="reverse-keyed: 'q8'"):
        read(frame, parameters=table, scaling=1)


def test_noise_is_not_taken_for_reversal():
    for seed in range(30):
        read(pd.DataFrame(np.random.default_rng(seed).integers(0, 2, (40, 6))))


@pytest.mark.parametrize("library", [pd, pl])
def test_fixed_parameters_are_matched_by_label(library):
    parameters = library.DataFrame(
        {
            "item": ["other", "q2", "q1", "q0"],
            "a": [-1.0, 2.0, None, 1.0],
            "b": [None, None, 0.5, -1.0],
            "c": [None, None, None, 0.2],
            "b1": [None, -1.0, None, None],
            "b2": [None, 1.0, None, None],
        }
    )
    kind = {"q0": "3pl", "q1": "rasch", "q2": "graded"}
    frame = read_frame(library.DataFrame({"q0": [1], "q1": [9], "q2": [3]}))
    responses, table = read(
        frame, kind=kind, parameters=parameters, scaling=1.7, missing={9: "blank"}
    )
    assert_array_equal(responses, [[1, NAN, 2]])
    saved = ItemTable.from_json(json.loads(json.dumps(table.to_json(), allow_nan=False)))
    assert_array_equal(saved.recode(frame), responses)
    for found in (table, saved, table_from_parameters(list(kind), kind, parameters, 1.7)):
        assert_allclose(found.a, [1.7, 1.7, 3.4])
        assert_array_equal(found.c, [0.2, 0, 0])
        assert_array_equal(found.steps, [[-1, NAN], [0.5, NAN], [-1, 1]])
        assert found.fixed.all()


def test_middle_answers_do_not_show_the_base_of_fixed_items():
    table = pd.DataFrame({"b1": -1, "b2": 1}, index=["q0", "q1"])
    options = {"kind": "pcm", "parameters": table, "scaling": 1}
    with pytest.raises(ValueError, match="0 to 2 or 1 to 3"):
        read(pd.DataFrame({"q0": [1], "q1": [2]}), **options)
    assert_array_equal(read(pd.DataFrame({"q0": [0], "q1": [2]}), **options)[0], [[0, 2]])


@pytest.mark.parametrize(
    ("kind", "cells", "message"),
    [
        ("2pl", {"a": 1, "d": 0}, "b = -d / a"),
        ("gpcm", {"a": 1, "b": 0, "d1": 1, "d2": -1}, "steps="),
        ("2pl", {"a": 0, "b": 0}, "positive"),
        ("2pl", {"a": NAN, "b": 0}, "no slope"),
        ("2pl", {"a": 1, "b": NAN}, "no difficulty"),
        ("2pl", {"a": "1,2", "b": 0}, "'1,2' in row 'q0'"),
        ("2pl", {"a": 1, "b": 0, "c": 0.2}, "'3pl'"),
        ("2pl", {"a": 1, "b": 0, "g": 0.2}, "'3pl'"),
        ("2pl", {"a": 1, "b1": 0, "b2": 1}, "more than one"),
        ("3pl", {"a": 1, "b": 0}, "no guessing"),
        ("3pl", {"a": 1, "b": 0, "c": 1}, "below 1"),
        ("graded", {"a": 1, "b1": 1, "b2": 0}, "increase"),
        ("gpcm", {"a": 1, "b1": NAN, "b2": 0}, "`b1` is blank"),
        ("rasch", {"a": [1, 2], "b": 0}, "different slopes"),
    ],
)
def test_faulty_parameters(kind, cells, message):
    with pytest.raises(ValueError, match=message):
        check_item_arguments(["q0", "q1"], kind, pd.DataFrame(cells, index=["q0", "q1"]), 1)


def labelled(*items):
    return pd.DataFrame({"a": 1, "b": 0}, index=list(items))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "4pl"}, "Unknown `kind`"),
        ({"kind": {"q0": "2pl"}}, "no entry for 'q1'"),
        ({"parameters": labelled("q0")}, "needs scaling"),
        ({"scaling": 1.7}, "none was given"),
        ({"parameters": labelled("q0", "Q1 "), "scaling": 1}, "Spell them alike"),
        ({"parameters": labelled(0, 1), "scaling": 1}, "matches no item"),
        ({"parameters": labelled("q0", "q0"), "scaling": 1}, "twice"),
        ({"categories": [1, 2, 3]}, "has 2 as a 2pl"),
        ({"categories": [1, 1]}, "repeated"),
        ({"categories": {"Q0": [1, 0]}}, "Did you mean 'q0'"),
        ({"categories": [1, 2], "missing": {2: "blank"}}, "also a category"),
        ({"missing": {9: "skip"}}, '"blank" or "wrong"'),
    ],
)
def test_faulty_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        check_item_arguments(["q0", "q1"], **options)


@pytest.mark.parametrize("options", [{"columns": "q0"}, {"missing": [9]}, {"categories": 5}])
def test_arguments_of_the_wrong_type(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        check_item_arguments(**{"columns": ["q0"], **options})


def test_a_stray_that_other_items_use_is_not_to_be_declared_missing():
    frame = simulate(3).assign(q1=lambda x: x.q1.clip(upper=1))
    kind = dict.fromkeys(frame, "gpcm") | {"q1": "2pl"}
    with pytest.raises(ValueError, match="make those cells blank") as error:
        read(with_cell(frame, 2), kind=kind)
    assert "missing=" not in str(error.value)
    blanked = with_cell(frame, NAN)
    assert_array_equal(read(blanked, kind=kind)[0], blanked.astype(float))


@pytest.mark.parametrize(
    ("size", "recode", "options", "message", "remedy"),
    [
        (2, lambda x: 2 - x, {}, r"\[2, 1\] if 1 is", {"categories": [2, 1]}),
        (3, lambda x: x, {}, "full credit", {"kind": "gpcm", "categories": [0, 1, 2]}),
        (3, lambda x: x, {"categories": [0, 1, 2]}, "Change its kind", {"kind": "pcm"}),
        (
            3,
            lambda x: x,
            {"kind": "pcm", "parameters": labelled("q0"), "scaling": 1, "categories": [0, 1, 2]},
            "all its steps",
            {"parameters": labelled("q0").assign(d1=1, d2=-1), "steps": "b - d"},
        ),
        (
            2,
            lambda x: (x + 1).assign(q0=2 - x.q0),
            {"categories": [1, 2]},
            r"categories=\{'q0': \[2, 1\]\}, adding an entry",
            {"categories": {f"q{i}": [1, 2] for i in range(5)} | {"q0": [2, 1]}},
        ),
    ],
)
def test_following_a_remedy_gives_the_true_scores(size, recode, options, message, remedy):
    frame = simulate(size)
    with pytest.raises(ValueError, match=message):
        read(recode(frame), **options)
    assert_array_equal(read(recode(frame), **options | remedy)[0], frame)


def test_keys_without_effect():
    frame = with_cell(simulate(), NAN)
    with pytest.warns(UserWarning, match="`kind` lists 'q9'") as caught:
        read(frame, kind=dict.fromkeys([*frame, "q9"], "2pl"))
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="scores 9 as wrong, but no item"):
        read(frame, missing={9: "wrong"})
    with pytest.raises(ValueError, match="keys are response codes"):
        read(frame, missing={"q1": "wrong"})
    read(frame, missing={9: "blank"})
