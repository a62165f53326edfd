"""Inputs that break similar packages, through `mese` and `true_score`."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest

import kelley as kl
from tests.contract_cases import ITEMS, KINDS, TEXTBOOK, people
from tests.graphs import pointwise

FORMULA = "y ~ skill + focal + age"


def build(frame, formula=FORMULA, items=ITEMS, **options):
    latent = {"skill": kl.Items(items, dict(zip(items, KINDS.values(), strict=True)))}
    return kl.mese(formula, frame, latent=latent, **options)


def fit(model):
    return kl.fit(model, seed=1, progressbar=False)


def scored(frame, formula="y ~ skill + focal", **score):
    return kl.mese(formula, frame, latent={"skill": kl.Score("score", **score)})


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"focal": bool, "q0": "category", "q3": "float32"}),
        lambda frame: frame.astype({"age": str, "q1": object}),
        pl.from_pandas,
        lambda frame: frame.set_index(frame.index % 7),
        lambda frame: frame.set_index([frame.index.astype(str), frame["focal"].rename("arm")]),
        lambda frame: frame.reindex([-1, *frame.index, 999]),
    ],
    ids=["nullable", "arrow", "dtypes", "text", "polars", "duplicated", "levels", "empty rows"],
)
def test_any_kind_of_frame_gives_the_plain_answer(convert):
    np.testing.assert_allclose(pointwise(build(convert(people()))), pointwise(build(people())))


def test_awkward_names_and_index_come_back_in_the_results():
    names = ["q 0", "qué", "q[2]", "q/3", "$q_4$", "import os"]
    frame = people().rename(
        columns=dict(zip(ITEMS, names, strict=True)) | {"y": "pay €", "age": "âge (y)"}
    )
    frame = frame.set_axis(pd.Index([f"p{at % 200}" for at in range(250)], name="id")).iloc[::-1]
    idata = fit(build(frame, "`pay €` ~ skill + focal + `âge (y)`", names))
    assert list(kl.item_fit(idata, draws=5).index) == names
    table = kl.true_values(idata)
    pd.testing.assert_index_equal(table.index, frame.index)
    assert np.corrcoef(table["mean"], frame[names].mean(axis=1).fillna(0.6))[0, 1] > 0.8


@pytest.mark.parametrize(
    ("change", "formula", "message"),
    [
        (
            {"age": lambda x: x["age"].astype(object).mask(x.index == 9, "1,5")},
            FORMULA,
            r"'age'.*'1,5'.*row 9",
        ),
        (
            {"y": lambda x: x["y"].astype(object).mask(x.index == 9, "n/a")},
            FORMULA,
            r"'y'.*'n/a'.*row 9",
        ),
        ({"y": lambda x: x["y"].mask(x.index == 9, np.inf)}, FORMULA, r"'y'.*inf.*row 9"),
        ({"focal": lambda x: np.resize(["a", "b", "B "], 250)}, FORMULA, r"'b'.*'B '|'B '.*'b'"),
        ({"age": lambda x: x["age"].mask(x.index > 246)}, FORMULA, r"'age' in 3 rows"),
        ({"twice": lambda x: 2 * x["age"]}, FORMULA + " + twice", r"'twice', 'age'.*collinear"),
        ({"age": 1.0}, FORMULA, r"'age' is constant"),
        ({}, "y ~ skill + focol", r"'focol'.*'focal'"),
        ({"q1": lambda x: x["q1"].mask(x.index == 9, 8)}, FORMULA, r"'q1'.*8"),
        ({"q3": lambda x: 2 - x["q3"]}, FORMULA, r"'q3'.*revers"),
        ({"q3": lambda x: x["q3"].replace(1, 2)}, FORMULA, r"'q3'"),
        ({"y": 2.0}, FORMULA, r"'y' is constant"),
        ({"y": np.nan}, FORMULA, r"'y' is blank"),
        ({}, "y ~ focal", r"does not use the latent 'skill'"),
        ({}, "q0 ~ skill", r"'q0' is used twice"),
        ({}, "skill ~ skill + focal", r"both sides"),
        ({"y": lambda x: x["y"].fillna(0)}, "y ~ skill + y", r"'y' is on both sides"),
    ],
)
def test_bad_input_is_named(change, formula, message):
    with pytest.raises(ValueError, match=message):
        build(people().assign(**change), formula)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "logit"}, r"`family`.*bernoulli"),
        ({"family": "bernoulli"}, r"'y'.*row 5"),
        ({"family": "poisson"}, r"'y'.*row 5"),
        ({"reference": "age"}, r"'age'.*row 0"),
        ({"conditioning": "skill"}, r"`conditioning`"),
        ({"priors": {"residual_sd": -1}}, r"residual_sd.*between 0"),
        ({"priors": {"discrimination": [1, 2]}}, r"discrimination.*shape"),
        ({"priors": {"coef[nobody]": 1}}, r"unknown key.*coef\[focal\]"),
        ({"priors": {"coef": "normal"}}, r"'coef'.*neither a number nor a prior"),
        ({"priors": {"coef": pm.Normal.dist(0, 1)}}, r"'coef'.*partial"),
        ({"priors": {"coef": lambda name: 0}}, r"'coef'.*dims="),
        ({"priors": {"coef": lambda name, dims: pm.Normal(name)}}, r"'coef'.*Pass `dims`"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build(people(), **options)


def test_an_item_that_everyone_passes_is_named_and_the_scale_keeps_its_direction():
    with pytest.warns(UserWarning, match="'q0'"):
        model = build(people().assign(q0=1))
    posterior = fit(model).posterior
    assert (posterior["coef"].sel(term="skill").mean("draw") > 0.3).all()


def test_a_row_without_an_outcome_informs_the_items_and_a_blank_row_gets_the_prior():
    frame = people()
    idata = fit(build(frame, **TEXTBOOK))
    assert idata.observed_data["observed"].shape == (249, 7)
    table, posterior = kl.true_values(idata), idata.posterior
    prior = posterior["conditioning_coef"].to_numpy() @ [1, *frame.loc[4, ["focal", "age"]]]
    assert table.loc[4, "mean"] == pytest.approx(prior.mean(), abs=0.01)
    assert table.loc[4, "sd"] == pytest.approx(np.hypot(1, prior.std()), abs=0.01)
    assert table.loc[4, "weight"] == pytest.approx(0, abs=1e-6)
    assert (table.loc[:3, "weight"] > 0.3).all()


def test_a_raw_quartic_in_the_year_is_the_orthogonal_one():
    frame = people().assign(year=lambda x: 1970 + x["age"])
    raw = "year + I(year**2) + I(year**3) + I(year**4)"
    fits = [
        fit(scored(frame, f"y ~ skill + focal + {x}", reliability=0.8))
        for x in (raw, "poly(year, 4)")
    ]
    first, second = (x.posterior["coef"].sel(term=["skill", "focal"]) for x in fits)
    sd = second.std(("chain", "draw"))
    assert (abs((first - second).mean(("chain", "draw"))) < 0.15 * sd).all()
    np.testing.assert_allclose(first.std(("chain", "draw")), sd, rtol=0.1)


def test_separation_gives_a_finite_answer_and_names_the_term():
    frame = people().assign(club=lambda x: (x["passed"] == 1) & (x.index % 4 == 0))
    latent = {"skill": kl.Score("score", reliability=0.8)}
    with pytest.warns(UserWarning, match=r"separation: 'club' predicts"):
        model = kl.mese("passed ~ skill + focal + club", frame, latent=latent, family="bernoulli")
    assert 2 < fit(model).posterior["coef"].sel(term="club").mean() < 30


def test_a_reliability_below_the_explained_share_is_refused_with_the_limit():
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(np.column_stack([np.ones(400), rng.normal(size=(400, 2))]))[0][:, 1:]
    frame = pd.DataFrame({"score": basis[:, 0], "y": basis @ [0.7, np.sqrt(0.51)]})
    with pytest.raises(ValueError, match=r"conflict.*smallest feasible reliability is 0\.49"):
        scored(frame, "y ~ skill", reliability=0.4)
    with pytest.raises(ValueError, match=r"conflict.*largest feasible SE"):
        scored(frame, "y ~ skill", se=0.8 * frame["score"].std())
    assert np.isfinite(pointwise(scored(frame, "y ~ skill", reliability=0.5))).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reliability": 80}, "`reliability`"),
        ({"reliability": 0}, "`reliability`"),
        ({"reliability": np.nan}, "`reliability`"),
        ({"se": -1}, "`se`"),
        ({"se": "y"}, r"'y'.*row 0.*`se`"),
        ({}, "either `reliability=` or `se=`"),
        ({"se": 1, "reliability": 0.8}, "not both"),
        ({"se": 1, "within": "focal"}, "`within`"),
        ({"kind": "parallel"}, "two or more"),
    ],
)
def test_impossible_scores_name_the_argument(options, message):
    with pytest.raises(ValueError, match=message):
        scored(people(), **options)


def test_exact_values_stay_exact_and_an_infinite_se_gives_the_prior():
    frame = pd.DataFrame({"score": [1.0, 2.5, -0.4, 9.0], "se": [0.3, 0, 0.2, np.inf]})
    latent = {"skill": kl.Score("score", se="se")}
    priors = {"coef[Intercept]": partial(pm.Normal, mu=1, sigma=1e-6), "latent_sd": 2}
    table = kl.true_values(fit(kl.true_score("skill ~ 1", frame, latent=latent, priors=priors)))
    np.testing.assert_allclose(table.loc[1], [2.5, 2.5, 0, 2.5, 2.5, 1], atol=1e-7)
    np.testing.assert_allclose(table.loc[3, ["mean", "sd", "weight"]], [1, 2, 0], atol=1e-4)
    assert table.loc[2, "mean"] == pytest.approx(1 - 1.4 * 4 / 4.04, abs=1e-4)
    with pytest.raises(ValueError, match=r"exact values.*marginalize=True"):
        kl.true_score("skill ~ 1", frame, latent=latent, marginalize=False)


def test_reliability_one_is_ordinary_regression():
    frame = people().dropna(subset=["y", "score"])
    latent = {"skill": kl.Score("score", reliability=1)}
    idata = fit(kl.mese("y ~ skill + focal", frame, latent=latent, spread="1"))
    table = kl.compare_estimators(idata).set_index(["estimator", "quantity"])
    ols, model = table.loc["raw score"], table.loc["model"]
    assert (abs(model["estimate"] - ols["estimate"]) < 0.1 * ols["se"]).all()
    np.testing.assert_allclose(kl.true_values(idata)["mean"], frame["score"])


def test_oversize_input_is_refused_before_it_is_read():
    frame = pd.DataFrame({"y": np.arange(2_000_000.0)})
    with pytest.raises(ValueError, match="over the limit of 200,000,000 cells"):
        kl.mese("y ~ skill", frame, latent={"skill": kl.Items([f"q{at}" for at in range(101)])})


def test_an_empty_row_is_a_person_only_where_the_frame_holds_nothing_but_the_measure():
    frame = pd.DataFrame({"score": [1.0, np.nan, 4.0, 2.0], "name": ["a", None, "c", "d"]})
    latent, priors = {"skill": kl.Score("score", se=1)}, {"coef[Intercept]": 0, "latent_sd": 1}
    for columns, means in ((["score"], [0.5, 0, 2, 1]), (["score", "name"], [0.5, 2, 1])):
        model = kl.true_score("skill ~ 1", frame[columns], latent=latent, priors=priors)
        np.testing.assert_allclose(kl.true_values(fit(model))["mean"], means)


def test_items_on_a_reporting_scale_give_the_same_answer_rescaled():
    people, table = kl.simulate.recovery(300, seed=1), kl.simulate.recovery_items()
    reported = table.assign(a=0.01, b=500 + 100 * table["b"])
    logps = [
        pointwise(
            kl.true_score(
                "skill ~ focal",
                people,
                latent={"skill": kl.Items(table.index, "2pl", x.head(10), 1)},
            )
        )
        for x in (table, reported)
    ]
    np.testing.assert_allclose(*logps, atol=1e-6)
