import itertools
import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import kelley as kl
from kelley.classical.null import _two_sided_p
from kelley.classical.null_changes import Swaps, beta_binomial_changes, bin_means, binomial_changes

COLUMNS = {"pre": "pre", "post": "post"}
EDGES = np.array([0, 37, 73, 109, 145])
STUDY = {"n_items": 10, "probability": 0.375, "correlation": 0.6}
METHODS = [{}, {"method": "binomial", "n_items": 10}, {"method": "beta_binomial", "n_items": 10}]


def replications(count, **options):
    """Pretests and changes in pretest order, from simulating every student."""
    data = kl.simulate.prepost(145 * count, **options, seed=1)
    pre, post = (data[name].to_numpy().reshape(count, 145) for name in COLUMNS)
    order = np.argsort(pre, kind="stable")
    return np.take_along_axis(pre, order), np.take_along_axis(post - pre, order)


def test_all_swaps_of_eight_people():
    pre, post = np.arange(1.0, 9), np.array([3.0, 5, 2, 6, 4, 8, 5, 7])
    swaps = np.array(list(itertools.product([False, True], repeat=8)))
    lowest = Swaps(pre, post, np.arange(0, 9, 2)).changes(swaps)[:, 0]
    assert (lowest[0], lowest.mean(), np.mean(lowest >= 2.5)) == (2.5, 0.9375, 0.25)


def test_p_value_counts_ties_and_the_observation():
    null = np.tile(np.arange(9.0)[:, None], 4)
    assert_allclose(_two_sided_p(np.array([9, 8 + 1e-14, 4, 1]), null, 1e-12), [0.2, 0.4, 1, 0.6])


def test_binomial_null():
    null = binomial_changes(EDGES, 10_000, np.random.default_rng(1), **STUDY)
    assert_allclose(null.mean(axis=0), [0.740, 0.208, -0.192, -0.779], atol=0.015)
    assert_allclose(np.quantile(null, 0.025, axis=0), [0.33, -0.22, -0.61, -1.22], atol=0.04)
    assert_allclose(np.quantile(null, 0.975, axis=0), [1.14, 0.61, 0.22, -0.33], atol=0.04)


def test_beta_binomial_null():
    null = beta_binomial_changes(EDGES, 10_000, np.random.default_rng(1), **STUDY)
    assert_allclose(null.mean(axis=0), [1.07, 0.38, -0.27, -1.21], atol=0.02)


@pytest.mark.parametrize("n_items", [10, 40])
def test_beta_binomial_null_matches_simulating_students(n_items):
    study = STUDY | {"n_items": n_items}
    null = beta_binomial_changes(EDGES, 5000, np.random.default_rng(2), **study)
    direct = bin_means(replications(5000, method="beta_binomial", **study)[1], EDGES)
    assert (abs(null.mean(axis=0) - direct.mean(axis=0)) < 0.08 * direct.std(axis=0)).all()
    assert_allclose(null.std(axis=0), direct.std(axis=0), rtol=0.06)


def test_naive_analyses_of_the_quartile_study():
    pre, change = replications(10_000)
    bins = np.split(change, EDGES[1:-1], axis=1)
    rejected = [np.mean(stats.ttest_1samp(part, 0, axis=1).pvalue < 0.05) for part in bins]
    assert_allclose(rejected, [0.95, 0.17, 0.15, 0.93], atol=0.02)

    by_value = (pre > np.quantile(pre, [0.25, 0.5, 0.75], axis=1)[..., None]).sum(axis=0)
    means = [np.ma.array(change, mask=by_value != k).mean(axis=1) for k in range(4)]
    assert_allclose([mean.mean() for mean in means], [0.58, -0.07, -0.47, -1.02], atol=0.02)
    has_empty_bin = np.any([np.ma.getmaskarray(mean) for mean in means], axis=0)
    assert has_empty_bin.mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gain", "center", "low", "high"),
    [(0, False, 0.02, 0.06), (1, False, 0.95, 1), (1, True, 0.01, 0.03)],
)
def test_rejection_rates(gain, center, low, high):
    rng = np.random.default_rng(1)
    p_values = [
        kl.rtm_null(
            kl.simulate.prepost(gain=gain, seed=rng), **COLUMNS, center=center, draws=199, seed=rng
        )["p_value"]
        for _ in range(2000)
    ]
    rate = np.mean(np.array(p_values) <= 0.05, axis=0)
    assert ((low <= rate) & (rate <= high)).all(), rate


def test_normal_scores_regress_as_the_formula_says_in_bounded_memory():
    data = kl.simulate.retest(30_000, mean=0, sd=1, reliability=0.6, seed=1)
    tracemalloc.start()
    table = kl.rtm_null(data, pre="test", post="retest", draws=500, seed=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert_allclose(table["null_mean"], [0.5084, 0.1299, -0.1299, -0.5084], atol=0.03)
    grouped = (data["retest"] - data["test"]).groupby(pd.qcut(data["test"], 4)).mean()
    assert_allclose(table["change"], grouped)


def test_a_common_gain_is_not_a_difference_between_bins_but_compression_is():
    data = kl.simulate.retest(1000, seed=1).rename(columns={"test": "pre", "retest": "post"})
    plain = kl.rtm_null(data, **COLUMNS, draws=999, seed=1)
    gained = data.assign(post=data["post"] + 10)
    tested = ["excess", "p_value"]
    assert_allclose(kl.rtm_null(gained, **COLUMNS, draws=999, seed=1)[tested], plain[tested])
    assert (kl.rtm_null(gained, **COLUMNS, center=False, draws=999, seed=1).p_value == 0.002).all()
    compressed = kl.rtm_null(data.assign(post=0.7 * data["post"]), **COLUMNS, draws=999, seed=1)
    assert compressed["excess"][1] > 0 > compressed["excess"][4]
    assert compressed["p_value"][[1, 4]].max() == 0.002


def test_ties_are_not_broken_by_the_order_of_a_sorted_file():
    data = kl.simulate.prepost(20_000, seed=1).sort_values("post")
    change = kl.rtm_null(data, **COLUMNS, draws=1, seed=1)["change"]
    assert_allclose(change, [0.76, 0.2, -0.2, -0.78], atol=0.08)


@pytest.mark.parametrize("options", METHODS)
def test_seeded_and_the_same_for_polars(options):
    data = kl.simulate.prepost(seed=1)
    first, second = (
        kl.rtm_null(frame, **COLUMNS, **options, draws=200, seed=1)
        for frame in (data, pl.DataFrame(data.to_dict("list")))
    )
    pd.testing.assert_frame_equal(first, second)
    assert first["n"].tolist() == [37, 36, 36, 36]
    assert first["null_mean"].is_monotonic_decreasing


def test_the_result_is_an_ordinary_frame_that_keeps_its_draws():
    table = kl.rtm_null(kl.simulate.prepost(seed=1), **COLUMNS, seed=1)
    assert len(pd.concat([table, table.round(2)])) == 8
    assert len(repr(table)) < 1000
    json.dumps(table.attrs)
    rows = pickle.loads(pickle.dumps(table)).loc[[4, 1]]
    assert_allclose(kl.classical.null_draws(rows).mean(), rows["null_mean"])
    with pytest.raises(ValueError, match="table from `rtm_null`"):
        kl.classical.null_draws(table.reset_index())


@pytest.mark.parametrize("options", METHODS[1:])
def test_extreme_correlations(options):
    data = kl.simulate.prepost(seed=1)
    same = kl.rtm_null(data.assign(post=data["pre"]), **COLUMNS, **options, draws=99, seed=1)
    assert np.isfinite(same.to_numpy()).all()
    with pytest.warns(UserWarning, match="not positively correlated"):
        kl.rtm_null(data.assign(post=10 - data["pre"]), **COLUMNS, **options, draws=99, seed=1)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"method": "shuffle"}, "`method`"),
        ({}, {"method": "binomial"}, "`n_items`"),
        ({}, {"n_items": 10}, "`n_items`"),
        ({}, {"method": "binomial", "n_items": 5}, "'pre'.*row.*0 to 5"),
        ({}, {"bins": 100}, "too few"),
        ({}, {"draws": 0}, "`draws`"),
        ({"pre": 3}, {}, "constant"),
        ({"post": np.nan}, {}, "'post'.*missing"),
    ],
)
def test_bad_input(changes, options, message):
    with pytest.raises(ValueError, match=message):
        kl.rtm_null(kl.simulate.prepost(seed=1).assign(**changes), **COLUMNS, **options)


def test_a_code_for_a_missing_score_is_refused_unless_trusted():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["pre", "post"])
    data.loc[5, "post"] = 99
    options = {"pre": "pre", "post": "post", "draws": 50, "seed": 1}
    with pytest.raises(ValueError, match=r"'post' has 99 in row 5.*trust=\['post'\]"):
        kl.rtm_null(data, **options)
    change = kl.rtm_null(data, trust=["post"], **options)["change"].mean()
    assert change == pytest.approx((data["post"] - data["pre"]).mean())
