import json
import re

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kelley.data.formulas import (
    build_design,
    error_free_part,
    evaluate_latent,
    outcome,
    rebuild_design,
    split_formula,
    warn_of_unused_context,
)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    n = 60
    return pd.DataFrame(
        {
            "x": rng.uniform(1, 5, n),
            "z": rng.normal(size=n),
            "âge moyen": rng.uniform(20, 60, n),
            "focal": np.arange(n) % 2,
            "year": 2000 + np.arange(n) % 5,
            "g": np.tile(["b", "a", "c"], n // 3),
            "unused": [[1]] * n,
        },
        index=[f"r{i}" for i in range(n)],
    )


FORMULAS = [
    "1",
    "0 + x",
    "0 + g + x",
    "x * g",
    "(x + z + g)**2",
    "C(g):C(focal)",
    "C(year) + np.log(x) + I(z**2) + {x + z}",
    "poly(x, 3) + scale(z) + center(`âge moyen`)",
    "poly(x, 2, raw=True):g",
    "bs(x, df=5) + cr(z, df=3, constraints='center')",
    "C(g, Treatment('b')) + C(year, contr.sum)",
    "C(g, levels=['c', 'b', 'a'])",
    "C(g, contr.treatment) + C(year, Sum)",
    "np.maximum(x - 2, 0) + np.where(g == 'a', z, 0) + Q('âge moyen')",
    "I(x - x.mean()) + I(z / z.std()) + standardize(np.log(x))",
]


@pytest.mark.parametrize("right", FORMULAS)
def test_matches_formulaic(frame, right):
    expected = formulaic.model_matrix(right, frame, context={})
    design = build_design(right, frame)
    assert design.terms == tuple(expected.columns)
    assert_allclose(design.matrix, expected.to_numpy(float), atol=1e-12)
    assert design.matrix.flags.c_contiguous


@pytest.mark.parametrize("right", FORMULAS)
def test_new_rows_match_together_or_singly(frame, right):
    design = build_design(right, frame)
    recipe = json.loads(json.dumps(design.recipe, allow_nan=False))
    assert_allclose(rebuild_design(recipe, frame), design.matrix, atol=1e-12)
    for row in (0, 7):
        assert_allclose(
            rebuild_design(recipe, frame.iloc[[row]])[0], design.matrix[row], atol=1e-12
        )


def test_split_formula():
    assert split_formula("`a ~ b` ~ I(~x) + z") == ("a ~ b", "I(~x) + z")
    assert split_formula("np.log(`a b`)~1") == ("np.log(`a b`)", "1")
    for formula in ("x", "~ x", "y ~", "y ~ x ~ z"):
        with pytest.raises(ValueError, match="one ~"):
            split_formula(formula)


def test_outcome_keeps_blanks():
    frame = pd.DataFrame({"net pay": [1.0, None, 3.0], "w": [1, 0, 2]}, index=list("abc"))
    assert_array_equal(outcome("net pay", frame), [1, np.nan, 3])
    assert_array_equal(outcome("I(`net pay` > 2)", frame), [0, np.nan, 1])
    assert_allclose(outcome("scale(`net pay`)", frame), [-(0.5**0.5), np.nan, 0.5**0.5])
    with pytest.raises(ValueError, match=r"'w' has 0 in row 'b'.*np.log\(w\)"):
        outcome("np.log(w)", frame)
    with pytest.raises(ValueError, match="Did you mean 'net pay'"):
        outcome("net pya", frame)


def test_latent_columns_hold_their_error_free_factors(frame):
    right = "skill * focal + I(skill**2) + skill:grit"
    design = build_design(right, frame.assign(skill="text"), latents=["skill", "grit"])
    assert dict(zip(design.terms, design.latent_factors, strict=True)) == {
        "Intercept": (),
        "skill": ("skill",),
        "focal": (),
        "I(skill ** 2)": ("I(skill ** 2)",),
        "skill:focal": ("skill",),
        "skill:grit": ("skill", "grit"),
    }
    assert_array_equal(design.matrix[:2], [[1, 1, 0, 1, 0, 1], [1, 1, 1, 1, 1, 1]])
    assert design.columns == ("focal",)


@pytest.mark.parametrize("dtype", [bool, "boolean", object, "category", "bool[pyarrow]"])
def test_booleans_are_numbers(frame, dtype):
    design = build_design("flag", frame.assign(flag=(frame.focal == 1).astype(dtype)))
    assert design.terms == ("Intercept", "flag")
    assert_array_equal(design.matrix[:, 1], frame.focal)


def test_declared_categories_and_numeric_text(frame):
    frame["g"] = pd.Categorical(frame.g, ["unused", "c", "a", "b"])
    frame["focal"] = frame.focal.astype("category")
    frame["x"] = frame.x.astype(str)
    design = build_design("g + focal + x", frame)
    assert design.terms == ("Intercept", "g[T.a]", "g[T.b]", "focal[T.1]", "x")


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("X", "Did you mean 'x'"),
        ("skil", "the latent 'skill'"),
        ("gaps + holes", "'gaps' in 30 rows.*'holes' in 1 row"),
        ("commas", r"'commas' has '\d,\d+' in row 'r0'.*C\(commas\)"),
        ("typo", "'n/a' in row 'r3'"),
        ("huge", "inf in row 'r3'"),
        ("spelt", "'A' and 'a'"),
        ("date", "dates"),
        ("name", "identifier"),
        ("x + one", "'one' is constant"),
        ("C(one)", "constant"),
        ("x + z + year + I(x - 2*z)", r"'I\(x - 2 \* z\)', 'x', 'z' are collinear"),
        ("skill + skill:one", "'skill:one', 'skill' are collinear"),
        ("C(x):C(z)", "more terms"),
        ("np.log(focal)", "'focal' has 0 in row 'r0'"),
        ("mine(x)", 'context={"mine": function}'),
        ("x + (1|g)", "Group effects belong"),
        ("x + (z", "Cannot read"),
        ("x + z^2", r"I\(z\*\*2\)"),
        ("skill + skill**2", r"I\(skill\*\*2\)"),
        ("log(x)**2", r"I\(log\(x\)\*\*2\)"),
        ("np.log(skill, 2)", "takes 1 argument"),
        ("x | z", "Cannot read"),
        ("poly(skill, 2)", r"I\(skill\*\*2\)"),
        ("I(skill * x)", "skill:x"),
        ("C(g, Treatment('q'))", "q"),
    ],
)
def test_errors_name_the_fault(frame, right, message):
    third = frame.index == "r3"
    frame = frame.assign(
        gaps=frame.x.where(frame.focal == 1),
        holes=frame.g.mask(third, " "),
        commas=frame.x.round(2).astype(str).str.replace(".", ","),
        typo=frame.x.astype(str).mask(third, "n/a"),
        huge=frame.x.mask(third, np.inf),
        spelt=frame.g.mask(third, "A"),
        date=pd.date_range("2020", periods=len(frame)),
        name=frame.index,
        one=0.1,
    )
    with pytest.raises(ValueError, match=message):
        build_design(right, frame, latents=["skill"])


@pytest.mark.parametrize("start", ["", "0 + C(focal) + "])
@pytest.mark.parametrize("copies", [1, 500])
def test_raw_quartic_and_timestamp_are_not_collinear(frame, start, copies):
    frame = pd.concat([frame.assign(stamp=1.7e9 + frame.z)] * copies)
    build_design(start + "stamp + year + I(year**2) + I(year**3) + I(year**4)", frame)
    with pytest.raises(ValueError, match="collinear"):
        build_design(start + "stamp + z", frame)


@settings(max_examples=30, deadline=None)
@given(st.integers(-12, 12), st.floats(-1e6, 1e6), st.integers(0, 1000))
def test_rank_does_not_depend_on_units(power, shift, seed):
    a, b, c = np.random.default_rng(seed).normal(size=(3, 40))
    frame = pd.DataFrame({"a": (a + shift) * 10.0**power, "b": b, "c": c, "total": a + b / 3})
    build_design("a + b + c", frame)
    with pytest.raises(ValueError, match="collinear"):
        build_design("a + b + c + total", frame)
    assert len(build_design("a + b + total", frame, check_rank=False).terms) == 4


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("skill", "1"),
        ("0 + skill + g", "g"),
        ("skill * focal + skill:`âge moyen` + {x + z}", "focal + {x + z} + `âge moyen`"),
        ("poly(x, 2) + skill:x", "poly(x, 2)"),
        ("x + skill:poly(x, 2)", "poly(x, 2)"),
        ("scale(x) + skill:I(x - 3)", "scale(x)"),
        ("x + skill:I(x**2)", "x + I(x ** 2)"),
        ("C(year) + skill:year + skill:g + C(g)", "C(year) + C(g)"),
        ("x:z + skill:z:x", "x:z"),
    ],
)
def test_error_free_part(frame, right, expected):
    assert error_free_part(right, ["skill"], frame=frame) == expected
    assert build_design(expected, frame).terms[0] == "Intercept"


def test_error_free_part_drops_what_the_data_make_redundant(frame):
    frame["other"] = 1 - frame.focal
    assert error_free_part("0 + focal + other + skill", ["skill"], frame=frame) == "focal"
    assert error_free_part("I(g == 'a') + skill:g", ["skill"], frame=frame) == "g"


def test_unseen_level(frame):
    with pytest.raises(ValueError, match="'g' has 'new' in row 'r0'"):
        rebuild_design(build_design("C(g)", frame).recipe, frame.assign(g="new"))


def test_own_functions_are_passed_again(frame):
    context = {"cap": lambda x, top: x.clip(upper=top), "top": 3}
    design = build_design("cap(x, top)", frame, context=context)
    assert_array_equal(design.matrix[:, 1], np.minimum(frame.x, 3))
    assert_array_equal(rebuild_design(design.recipe, frame, context=context), design.matrix)
    with pytest.raises(ValueError, match="context="):
        rebuild_design(design.recipe, frame)


@pytest.mark.parametrize(
    "expression",
    ["print(x)", "np.save('f', x)", "x.to_csv('f')", "(lambda: x)()", "[v for v in x]", "x[0]"],
)
def test_a_recipe_runs_no_code(frame, expression, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = build_design("np.log(x)", frame).recipe
    recipe["terms"][1][0][0] = expression
    with pytest.raises(ValueError, match="context="):
        rebuild_design(recipe, frame)
    assert not list(tmp_path.iterdir())


def test_a_column_name_is_never_code():
    frame = pd.DataFrame({"print(1)": [1.0, 2.0, 4.0]})
    design = build_design("`print(1)` + np.log(`print(1)`)", frame)
    assert_allclose(rebuild_design(design.recipe, frame)[2], [1, 4, np.log(4)])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("skill", [-1, 2]),
        ("I(skill ** 2)", [1, 4]),
        ("np.exp(skill)", np.exp([-1, 2])),
        ("I(1 - 2 * skill)", [3, -3]),
        ("I((skill > 0) & (skill != 3))", [0, 1]),
        ("np.maximum(skill, 0)", [0, 2]),
    ],
)
def test_evaluate_latent(expression, expected):
    import pytensor.tensor as pt

    skill = np.array([-1.0, 2.0])
    assert_allclose(evaluate_latent(expression, {"skill": skill}, np), expected)
    tensor = evaluate_latent(expression, {"skill": pt.as_tensor(skill)}, pt)
    assert_allclose(tensor.eval(mode="FAST_COMPILE"), expected)


def test_awkward_names_inside_calls():
    micro = "\N{MICRO SIGN}g"
    frame = pd.DataFrame({"a b": [2.0], "a b c": [3.0], "class": [4.0], micro: [5.0]})
    right = f"0 + I(`a b c` * `a b`) + sqrt(`class`) + abs({micro}) + `a b`"
    design = build_design(right, frame, check_rank=False)
    assert design.terms == ("I(`a b c` * `a b`)", "sqrt(`class`)", f"abs(`{micro}`)", "a b")
    assert_array_equal(design.matrix, [[6, 2, 5, 2]])


def test_backticks_leave_the_rest_of_a_call_alone():
    frame = pd.DataFrame({"x": [1.0, 2.0], "g": ["big", "small"]})
    design = build_design("0 + exp(`x`) + isin(`g`, ['big']) + `x` + x", frame, check_rank=False)
    assert design.terms == ("exp(`x`)", "isin(`g`, ['big'])", "x")
    assert_allclose(design.matrix, [[np.e, 1, 1], [np.e**2, 0, 2]])


def test_each_column_knows_its_term(frame):
    design = build_design("poly(x, 2) + g + `âge moyen` + skill:C(g)", frame, latents=["skill"])
    expected = ["Intercept", *["poly(x, 2)"] * 2, "g", "g", "`âge moyen`", *["skill:C(g)"] * 3]
    assert design.formula_terms == tuple(expected)


def test_a_recipe_is_strict_json_for_numbers_stored_as_text(frame):
    json.dumps(build_design("x", frame.astype({"x": str})).recipe, allow_nan=False)


def saved_recipe(keys):
    """As format 1 holds it, for a first frame whose x had mean 3, SD 2 and the range 0 to 8."""
    factors = ["scale(x)", "I(x - x.mean())", "bs(x, knots=[], degree=1)"]
    states = [
        [["ddof", 1], ["center", 3.0], ["scale", 2.0]],
        [["value", 3.0]],
        [["lower_bound", 0.0], ["upper_bound", 8.0], ["knots", [0.0, 0.0, 8.0, 8.0]]],
    ]
    pairs = [[key, {"pairs": state}] for key, state in zip(keys, states, strict=False)]
    return {
        "terms": [[[factor, "python"]] for factor in factors],
        "latents": [],
        "labels": [*factors[:2], factors[2] + "[1]"],
        "memory": {"numeric": {}, "states": {"pairs": pairs}, "levels": {}},
    }


@pytest.mark.parametrize(
    ("load", "no_keywords", "empty_list"),
    [
        (", ctx=Load()", ", keywords=[]", "List(elts=[], ctx=Load())"),
        (", ctx=Load()", "", "List(ctx=Load())"),
        ("", "", "List()"),
    ],
    ids=["Python 3.12", "Python 3.13 and 3.14", "Python 3.15"],
)
def test_a_saved_recipe_keeps_its_means_and_knots(load, no_keywords, empty_list):
    options = f"keyword(arg='knots', value={empty_list}), "
    options += "keyword(arg='degree', value=Constant(value=1))"
    keys = [
        f"Call(func=Name(id='{name}'{load}), args=[Name(id='x'{load})]{rest})"
        for name, rest in [
            ("scale", no_keywords),
            ("mean", no_keywords),
            ("bs", f", keywords=[{options}]"),
        ]
    ]
    new = pd.DataFrame({"x": [4.0, 7.0]})
    assert_allclose(rebuild_design(saved_recipe(keys), new), [[0.5, 1, 0.5], [2, 4, 0.875]])
    for kept in range(3):
        with pytest.raises(ValueError, match="does not hold what"):
            rebuild_design(saved_recipe(keys[:kept]), new)


def test_an_outcome_is_not_scaled_afresh_on_new_rows(frame):
    assert_allclose(outcome("log(x)", frame, new_rows=True), np.log(frame.x))
    with pytest.raises(ValueError, match="another scale"):
        outcome("scale(x)", frame, new_rows=True)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["yes", "no", "Refused"] * 20, "'Refused', which looks like a missing value"),
        (["north", "south", "n/a"] * 20, "'n/a', which looks like a missing value"),
        ([f"2020-03-{day + 1:02}" for day in range(20)] * 3, "dates as text"),
        ([f"{day + 1} March 2020" for day in range(20)] * 3, "dates as text"),
        (["fine"] * 30 + [f"remark {i}" for i in range(30)], "free text or an identifier"),
        ([f"id{min(i, 55)}" for i in range(60)], "free text or an identifier"),
    ],
)
def test_text_that_may_not_be_groups(labels, message):
    frame = pd.DataFrame({"a b": labels})
    with pytest.warns(UserWarning, match=rf"{message}.*write C\(`a b`\)") as caught:
        build_design("`a b`", frame)
    assert caught[0].filename == __file__
    assert_array_equal(
        build_design("C(`a b`)", frame).matrix[:, 1:], pd.get_dummies(labels).iloc[:, 1:]
    )


@pytest.mark.parametrize(
    "labels",
    [["none", "some", "other"], ["18-24", "25-34", "65+"], [f"pair {i}" for i in range(40)]],
)
def test_ordinary_groups_pass_in_silence(labels):
    assert len(build_design("g", pd.DataFrame({"g": labels * 2})).terms) == len(labels)


def test_names_without_effect(frame):
    with pytest.warns(UserWarning, match="'g' never has 'bb'"):
        build_design("isin(g, ['a', 'bb'])", frame)
    with pytest.warns(UserWarning, match="'z' is in `context` and the data"):
        build_design("I(x * z)", frame, context={"z": 2})
    with pytest.raises(ValueError, match="cannot take a latent"):
        build_design("exp(skill)", frame, latents=["skill"], context={"exp": np.exp2})
    with pytest.warns(UserWarning, match="does not use 'cap' from"):
        warn_of_unused_context({"cap": abs, "capped": abs, "top": 1}, "y ~ capped(x)", None, "top")


@pytest.mark.parametrize(
    ("right", "advice", "followed", "expected"),
    [
        ("x^2", "I(x**2)", "I(x**2)", lambda f: f.x**2),
        ("`âge moyen`**2", "I(`âge moyen`**2)", "I(`âge moyen`**2)", lambda f: f["âge moyen"] ** 2),
        ("x.clip(2)", 'clip(column), and pass context={"clip"', "clip(x)", lambda f: f.x.clip(2)),
        ("I(skill * x)", "skill:x", "skill:x", lambda f: f.x),
        ("`the size`", "C(`the size`)", "C(`the size`)", lambda f: f["the size"] == "many"),
    ],
)
def test_following_a_remedy_gives_the_column_meant(frame, right, advice, followed, expected):
    frame["the size"] = np.where(frame.focal, "many", "1")
    options = {"latents": ["skill"], "context": {"clip": lambda x: x.clip(2)}}
    with pytest.raises(ValueError, match=re.escape(advice)):
        build_design(right, frame, **options)
    assert_allclose(build_design(followed, frame, **options).matrix[:, 1], expected(frame))
