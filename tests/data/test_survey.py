import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard

import kelley as kl
from kelley.data.row_order import digests
from kelley.data.survey_variance import stored_design


def small():
    return pd.DataFrame(
        {
            "h": [1, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3],
            "c": [1, 1, 2, 2, 3, 4, 4, 5, 5, 6, 7, 7],
            "w": [1.0, 2, 3, 1, 2, 2, 4, 1, 3, 2, 1, 2],
            "y": [3.0, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8],
        }
    )


def paired(strata, seed=0):
    """Two clusters of three rows in each stratum, labelled 0 and 1 in all of them."""
    rng, rows = np.random.default_rng(seed), np.arange(6 * strata)
    frame = pd.DataFrame({"h": rows // 6, "c": rows // 3 % 2, "w": rng.uniform(1, 9, len(rows))})
    return frame, rng.normal(size=(len(rows), 3))


def with_replicates(frame, factors):
    replicates = pd.DataFrame(frame[["w"]].to_numpy() * factors).add_prefix("r")
    return frame.join(replicates), {"weights": "w", "replicates": replicates.columns}


def half_samples(frame, fay):
    # Paley's construction gives the order 20, and doubling it twice gives PISA's 80.
    squares = {x * x % 19 for x in range(1, 19)}
    core = [[1 if (i - j) % 19 in squares else -1 for j in range(19)] for i in range(19)]
    signs = np.kron(hadamard(4), np.pad(core, ((1, 0), (1, 0)), constant_values=1))
    return 1 + (1 - fay) * signs[frame["h"]] * (2 * frame[["c"]].to_numpy() - 1)


def test_the_variance_of_a_total_matches_svy():
    frame = small()
    survey = kl.Survey(frame, weights="w", cluster="c", strata="h")
    # svy 0.35: Sample(frame, Design(stratum="h", psu="c", wgt="w")).estimation.total("y")
    assert survey.variance(frame["y"]).item() * frame["w"].mean() ** 2 == pytest.approx(490)
    assert survey.df == 4


def test_a_lone_cluster_is_centred_on_the_mean_of_all():
    frame = pd.DataFrame({"h": ["a", "a", "b"], "y": [1.0, 5.0, 9.0]})
    survey = kl.Survey(frame, strata="h")
    assert survey.variance(frame["y"]).item() == pytest.approx(2 * (4 + 4) + (9 - 5) ** 2)
    assert "1 with one cluster" in repr(survey)


@pytest.mark.parametrize(("method", "fay"), [("brr", None), ("fay", 0.5), ("BRR", 0.3)])
def test_balanced_replicates_equal_linearisation(method, fay):
    frame, values = paired(80)
    wide, columns = with_replicates(frame, half_samples(frame, fay or 0))
    survey = kl.Survey(wide, **columns, method=method, fay=fay)
    taylor = kl.Survey(frame, weights="w", cluster="c", strata="h")
    np.testing.assert_allclose(survey.variance(values), taylor.variance(values))
    assert (survey.df, taylor.df) == (79, 80)


def test_80_fay_replicates_have_the_multiplier_one_twentieth():
    frame, values = paired(80)
    wide, columns = with_replicates(frame, half_samples(frame, 0.5))
    totals = wide[["w", *columns["replicates"]]].T.to_numpy() @ values[:, 0] / frame["w"].mean()
    expected = np.sum((totals[1:] - totals[0]) ** 2) / 20
    for options in ({"method": "fay", "fay": 0.5}, {"multiplier": 0.05}):
        variance = kl.Survey(wide, **columns, **options).variance(values[:, 0])
        assert variance.item() == pytest.approx(expected)


def test_jackknives_equal_linearisation_and_unused_replicates_add_no_df():
    frame, values = paired(6)
    factors = np.where(frame[["h"]].to_numpy() == np.arange(9), 2 * frame[["c"]], 1)
    wide, columns = with_replicates(frame, factors)
    survey = kl.Survey(wide, **columns, method="jk2")
    taylor = kl.Survey(frame, weights="w", cluster="c", strata="h")
    np.testing.assert_allclose(survey.variance(values), taylor.variance(values))
    assert survey.df == 6

    wide, columns = with_replicates(frame, (frame[["h"]].to_numpy() != np.arange(6)) * 6 / 5)
    survey = kl.Survey(wide, **columns, method="jk1")
    taylor = kl.Survey(frame, weights="w", cluster="h")
    np.testing.assert_allclose(survey.variance(values), taylor.variance(values))
    assert survey.df == taylor.df == 5


@given(st.integers(0, 10**6), st.booleans())
def test_scale_and_storage_change_nothing_and_weight_changes_move_totals(seed, replicated):
    rng, (frame, values) = np.random.default_rng(seed), paired(5, seed)
    options = {"weights": "w", "cluster": "c", "strata": "h"}
    frame.loc[rng.integers(30, size=3), "w"] = 0
    frame.loc[:2, "h"] = 9
    if replicated:
        frame, options = with_replicates(frame, rng.exponential(size=(30, 7)))
        options["multiplier"] = 1 / 7
    design = kl.Survey(frame, **options).matched(frame.index)
    for other in (kl.Survey(frame * 1000, **options), stored_design(arrays(design))):
        np.testing.assert_allclose(other.weights, design.weights)
        np.testing.assert_allclose(other.variance(values), design.variance(values))
        assert other.df == design.df
    deviations = design.deviations(values)
    amounts = rng.normal(size=len(deviations))
    np.testing.assert_allclose(design.weight_change(amounts) @ values, amounts @ deviations)


def arrays(design):
    return {name: values for name, (_, values) in design.stored().items()}


def test_zero_weights_stay_in_the_design_but_add_no_df():
    frame = pd.DataFrame({"w": [4.0, 4, 0, 0]})
    survey = kl.Survey(frame, weights="w")
    assert survey.weights.tolist() == [1, 1, 0, 0]
    assert survey.variance([1, 3, 50, 60]).item() == pytest.approx(4 * np.var([1, 3, 0, 0], ddof=1))
    assert survey.df == 1


def test_polars_gives_the_same_design():
    frame, options = small(), {"weights": "w", "cluster": "c"}
    other = kl.Survey(pl.DataFrame(frame.to_dict("list")), **options).matched(frame.index)
    assert other.variance(frame["y"]) == kl.Survey(frame, **options).variance(frame["y"])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"w": [1] * 11 + [-2]}, {"weights": "w"}, "'w' has -2 in row 11.*negative"),
        ({"w": [1] * 11 + [None]}, {"weights": "w"}, "'w' is blank in row 11"),
        ({"w": [1] * 11 + [np.inf]}, {"weights": "w"}, "'w' has inf in row 11"),
        ({"w": 0}, {"weights": "w"}, "Every weight"),
        ({"c": [1] * 11 + [None]}, {"cluster": "c"}, "'c' is blank in row 11"),
        ({}, {"weights": "W "}, "Did you mean 'w'"),
        ({}, {}, "at least one of"),
        ({}, {"cluster": "c", "strata": "c"}, "no degrees of freedom"),
        ({}, {"weights": "w", "method": "jk1"}, "need `replicates`"),
        ({}, {"replicates": ["c", "y"]}, "full sample's `weights`"),
        ({}, {"replicates": ["c", "y"], "strata": "h"}, "not both"),
        ({}, {"weights": "w", "replicates": "y"}, "two or more"),
        ({}, {"weights": "w", "replicates": ["w", "y"]}, "'w' is used twice"),
        ({}, {"weights": "w", "replicates": ["c", "y"]}, "`method` must be one of"),
        ({}, {"weights": "w", "replicates": ["c", "y"], "method": "fay"}, "`fay` must be"),
        ({}, {"weights": "w", "replicates": ["c", "y"], "method": "jk1", "fay": 0.5}, "not apply"),
        ({}, {"weights": "w", "replicates": ["c", "y"], "multiplier": -1}, "positive"),
        ({"w": range(12)}, {"weights": "w", "replicates": ["c", "y"], "multiplier": 1}, "0 there"),
        ({}, {"weights": "w", "replicates": ["c", "y"], "small_sample": False}, "not apply"),
    ],
)
def test_bad_designs_are_refused(change, options, message):
    with pytest.raises(ValueError, match=message):
        kl.Survey(small().assign(**change), **options)


@pytest.mark.parametrize(("method", "ratio"), [("brr", "0.25"), ("jk2", "20")])
def test_the_wrong_method_for_the_replicates_is_refused(method, ratio):
    frame, _ = paired(10)
    wide, columns = with_replicates(frame, half_samples(frame, 0.5))
    with pytest.raises(ValueError, match=f"about {ratio} times"):
        kl.Survey(wide, **columns, method=method)


def test_rows_are_matched_by_length_and_index():
    frame = small()
    survey = kl.Survey(frame, weights="w")
    with pytest.raises(ValueError, match="it has 12 and the model 11"):
        survey.matched(frame.index[1:])
    with pytest.raises(ValueError, match="label 0 where the model has 11"):
        survey.matched(frame.index[::-1])


def people():
    rows = np.arange(60)
    columns = {"row": rows, "school": rows // 6, "w": 1.0 + rows % 7, "girl": rows % 2}
    return pd.DataFrame(columns).assign(
        y=np.sin(rows), name=[f"p{x}" for x in rows], notes=[[]] * 60
    )


@pytest.mark.parametrize("order", [["y"], ["school", "y"], ["girl"]])
@pytest.mark.parametrize("shared", [["y", "school", "row"], ["name"], ["w", "notes"]])
def test_a_sorted_and_renumbered_copy_is_refused(order, shared):
    frame = people()
    renumbered = frame.sort_values(order, ignore_index=True).assign(row=range(60))
    polars = pl.DataFrame(frame.drop(columns="notes").to_dict("list")).sort(order)
    for other in (renumbered, polars):
        with pytest.raises(ValueError, match="in another order"):
            kl.Survey(other, weights="w").matched(frame.index, digests=digests(frame[shared]))


@pytest.mark.parametrize(
    ("change", "shared"),
    [
        (
            lambda x: x.assign(extra=1, y=x["y"] * 2, name=x["name"].str.upper()),
            ["y", "name", "girl"],
        ),
        (lambda x: x.astype({"girl": "Float32"}), ["girl"]),
        (lambda x: x.astype({"name": "category"}), ["name"]),
        # This recoding has the same values in another order, so other columns must vouch for it.
        (lambda x: x.assign(girl=1 - x["girl"]), ["girl", "y"]),
        (lambda x: x.assign(girl=1 - x["girl"]), ["girl", "w"]),
    ],
)
def test_recoded_columns_still_match(change, shared):
    frame = people()
    design = kl.Survey(change(frame), weights="w").matched(
        frame.index, None, digests(frame[shared])
    )
    np.testing.assert_allclose(design.weights * frame["w"].mean(), frame["w"])


def test_odd_columns_have_digests_or_are_passed_over():
    odd = {"infinite": [np.inf, np.inf, 1], "mixed": [1, "x", None], "bytes": [b"\xff", b"a", None]}
    assert len(digests(pd.DataFrame(odd))) == 2


def test_frames_with_nothing_in_common_are_paired_with_a_warning():
    frame = people()
    with pytest.warns(UserWarning, match="paired by position"):
        kl.Survey(frame[["w"]], weights="w").matched(frame.index, None, digests(frame[["y"]]))


@pytest.mark.parametrize(
    ("scale", "mistake", "message", "remedy"),
    [
        (None, {"method": "jk2"}, "0.5 for two replicates from each zone", None),
        (None, {"method": "sdr"}, "pass `multiplier=`", None),
        (None, {"method": "jk2", "multiplier": 0.5}, "Pass only one", None),
        (None, {"multiplier": 0.5, "cluster": "c"}, "not both", None),
        ("w", {"method": "brr"}, "Multiply each by 'w'", lambda x, w: x.mul(w, axis=0)),
        ("w", {"multiplier": 0.5}, "Multiply each by 'w'", lambda x, w: x.mul(w, axis=0)),
        (100, {"multiplier": 0.5}, "0.01 times 'w'.*same scale", lambda x, w: x * 100),
    ],
)
def test_following_an_error_gives_the_right_variance(scale, mistake, message, remedy):
    frame, values = paired(75)
    signs = (frame[["h"]].to_numpy() == np.arange(75)) * (2 * frame[["c"]].to_numpy() - 1)
    wide, columns = with_replicates(frame, 1 + np.hstack([signs, -signs]))
    names = columns["replicates"]
    wide[names] = wide[names].div(frame["w"] if scale == "w" else scale or 1, axis=0)
    with pytest.raises(ValueError, match=message):
        kl.Survey(wide, **columns, **mistake)
    if remedy:
        wide[names] = remedy(wide[names], frame["w"])
    survey = kl.Survey(wide.round(4), **columns, multiplier=0.5)
    taylor = kl.Survey(frame, weights="w", cluster="c", strata="h")
    np.testing.assert_allclose(survey.variance(values), taylor.variance(values), rtol=1e-3)
    assert survey.df == taylor.df == 75


def test_empty_rows_match_a_model_that_ignored_or_kept_them():
    frame = small()
    padded = frame.reindex([-1, *frame.index])
    survey = kl.Survey(padded, weights="w", cluster="c")
    expected = kl.Survey(frame, weights="w", cluster="c").variance(frame["y"])
    assert survey.matched(frame.index, None, digests(frame)).variance(frame["y"]) == expected
    kept = survey.matched(padded.index, np.arange(-1, 12), digests(padded))
    assert kept.variance(padded["y"].fillna(99)) == pytest.approx(expected)
    with pytest.raises(ValueError, match="blank in row -1, where the model has data"):
        survey.matched(padded.index)


def test_a_units_rows_are_sampled_together():
    frame, units = small(), small()["c"].to_numpy() - 1
    assert kl.Survey(frame, weights="h").matched(frame.index, units).df == 6
    for argument in ("weights", "cluster", "strata"):
        with pytest.raises(ValueError, match=f"`{argument}` differs between rows 0, 1"):
            kl.Survey(frame, **{argument: "w"}).matched(frame.index, units)


def test_surveys_and_pooling_load_no_pymc():
    script = (
        "import sys, pandas as pd, kelley as kl\n"
        "frame = pd.DataFrame({'a': [1, 2, 4], 'b': [2, 2, 5]})\n"
        "survey = kl.Survey(frame, weights='a')\n"
        "kl.pool_plausible_values('x ~ 1', frame, latent={'x': ['a', 'b']}, survey=survey)\n"
        "assert not {'pymc', 'pytensor'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_strata_merged_as_advised_keep_their_clusters():
    frame = small().assign(h=small()["c"], c=1)
    with pytest.raises(ValueError, match="merge similar strata, after giving every cluster"):
        kl.Survey(frame, cluster="c", strata="h")
    survey = kl.Survey(frame.assign(c=frame["h"], h=0), cluster="c", strata="h")
    totals = frame.groupby("h")["y"].sum()
    assert survey.variance(frame["y"]).item() == pytest.approx(len(totals) * totals.var())


def test_a_subgroup_given_zero_weights_as_advised_has_its_domains_variance():
    frame, values = paired(80)
    wide, columns = with_replicates(frame, half_samples(frame, 0.5))
    inside, names = values[:, 0] > 0, columns["replicates"]
    wide["w"] *= inside
    with pytest.raises(ValueError, match="Set its replicates to 0 too"):
        kl.Survey(wide, **columns, method="fay", fay=0.5)
    wide.loc[~inside, names] = 0
    ours = kl.Survey(wide, **columns, method="fay", fay=0.5).variance(values[:, 1])
    whole = kl.Survey(frame, weights="w", cluster="c", strata="h").variance(values[:, 1] * inside)
    assert ours * frame["w"][inside].mean() ** 2 == pytest.approx(whole * frame["w"].mean() ** 2)
