"""What a fit with schools gives, against closed forms and a simulated truth."""

from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats

import kelley as kl
from kelley.fitting import c_function
from kelley.fitting.fingerprint import fingerprint
from kelley.fitting.laplace import whiten_with_effects
from kelley.fitting.target import Target
from kelley.graph.precomputed import with_data_as_inputs
from tests.groups import studies
from tests.groups.test_peers import MODELS

pytestmark = pytest.mark.xdist_group("groups")
FORMULA = "maths ~ prior + between(prior) + (1 | school)"
LATENT = {"prior": kl.Score("score", se=studies.ERROR_SD, bounds=None)}


@cache
def fitted():
    pupils = studies.schools(np.random.default_rng(3), 150, 20)
    frame = pupils.assign(school=pupils["school"].map("s{:03}".format))
    model = kl.mese(FORMULA, frame, latent=LATENT)
    return frame, kl.fit(model, seed=1, chains=2, progressbar=False)


def few(idata):
    return idata.isel(draw=slice(None, None, 4))


def means(idata):
    return {
        name: x.mean(("chain", "draw")).to_numpy() for name, x in idata.posterior.data_vars.items()
    }


def test_the_phantom_effect_is_the_mixed_models_and_not_ours():
    table = kl.compare_estimators(fitted()[1]).set_index(["estimator", "quantity"])
    context, slope = (table.xs(term, level=1) for term in ("between(prior)", "prior"))
    within = 0.85**2 / (0.85**2 + studies.ERROR_SD**2)
    # The reliability of a mean of 20 scores, where the intakes' variance is 0.27.
    between = 1 - studies.ERROR_SD**2 / (20 * 0.27 + 0.85**2 + studies.ERROR_SD**2)
    for name, truth in {"model": 0.0, "mixed model": 0.7 * (between - within)}.items():
        assert abs(context["estimate"][name] - truth) < 3 * context["se"][name]
    assert context["lower"]["model"] < 0 < context["lower"]["mixed model"]
    for name, truth in {"model": 0.7, "mixed model": 0.7 * within}.items():
        assert abs(slope["estimate"][name] - truth) < 3 * slope["se"][name]
    assert table["estimate"]["model", "group_sd[1|school]"] == pytest.approx(0.25, abs=0.06)
    # Ignoring the schools would give the raw score's contextual effect less than half this SE.
    errors = table["se"].xs("between(prior)", level=1)
    assert errors["raw score"] == pytest.approx(errors["mixed model"], rel=0.25)


def test_schools_values_cover_the_truth_and_shrink_as_the_closed_form_says():
    frame, idata = fitted()
    table, mean = kl.true_values(idata, of="school"), means(idata)
    assert table.index.equals(pd.Index(sorted(set(frame["school"])), name="school"))
    assert (
        0.8
        < (
            (table["lower"] < frame.attrs["effects"]) & (frame.attrs["effects"] < table["upper"])
        ).mean()
        < 0.96
    )
    error = 1 / (mean["latent_sd"][0] ** -2 + studies.ERROR_SD**-2)
    noise = (mean["residual_sd"] ** 2 + mean["coef"][1] ** 2 * error) / frame.groupby(
        "school"
    ).size()
    np.testing.assert_allclose(table["weight"], 1 / (1 + noise / mean["group_sd"] ** 2), atol=0.005)
    np.testing.assert_allclose(table["mean"], table["weight"] * table["observed"], atol=0.025)
    intake = kl.true_values(idata, of="school", name="prior")
    assert np.corrcoef(intake["mean"], frame.attrs["intakes"])[0, 1] > 0.85


def test_ranks_and_plausible_values_come_from_the_effects_draws(tmp_path):
    _, idata = fitted()
    kl.save(idata, tmp_path / "fit.nc")
    draws = np.concatenate(idata.posterior["group_effect"].to_numpy())
    ranks = stats.rankdata(-draws, axis=1)
    table = kl.rank(kl.load(tmp_path / "fit.nc"), of="school", top=10)
    np.testing.assert_allclose(table["probability"], (ranks <= 10).mean(axis=0))
    np.testing.assert_allclose(table["expected_rank"], ranks.mean(axis=0))
    values = kl.plausible_values(idata, 3, seed=1, of="1|school")
    assert all((draws == values[column].to_numpy()).all(axis=1).any() for column in values)


def test_of_is_checked():
    _, idata = fitted()
    with pytest.raises(ValueError, match="the groupings are 'school'"):
        kl.rank(idata, of="room")
    with pytest.raises(ValueError, match=r"Set `of` to one of '1\|school'"):
        kl.true_values(idata, of="prior|school")
    with pytest.raises(ValueError, match="Drop `new_data`"):
        kl.true_values(idata, of="school", new_data=fitted()[0])


def test_a_known_school_keeps_its_effect_and_a_new_one_draws_one():
    _, idata = fitted()
    new = pd.DataFrame({"school": ["s007", "north", "north", "south"], "prior": 0.5})
    draws = np.concatenate(kl.predict(idata, new, seed=1, kind="mean").to_numpy())
    posterior = az.extract(idata)
    coef = posterior["coef"].to_numpy()
    own = (
        coef[0]
        + coef[1] * 0.5
        + coef[2] * posterior["latent_group_mean"][7]
        + posterior["group_effect"][7]
    )
    np.testing.assert_allclose(draws[:, 0], own)
    np.testing.assert_allclose(draws[:, 1], draws[:, 2])
    assert np.std(draws[:, 1] - draws[:, 3]) == pytest.approx(
        2**0.5 * means(idata)["group_sd"][0], rel=0.08
    )
    with pytest.raises(ValueError, match="has 'S007', but the fit has 's007'"):
        kl.predict(idata, new.replace("s007", "S007"))
    with pytest.raises(ValueError, match=r"no column 'school'\. Add it"):
        kl.predict(idata, new[["prior"]])


@pytest.mark.parametrize("has_outcome", [False, True])
def test_a_new_schools_pupils_inform_each_other_as_a_joint_normal_says(has_outcome):
    _, idata = fitted()
    new = pd.DataFrame({"school": "new", "score": [2.0, 1.5, 1.0, 2.5, 1.2, 0.4]})
    new["maths"] = [2.0, 1.0, 1.4, 2.2, 0.6, 1.1]
    mean, eye, ones = means(idata), np.eye(6), np.ones((6, 6))
    (base, slope, context), centre = mean["coef"], mean["conditioning_coef"].item()
    between, within = (
        mean["latent_group_sd"].item() ** 2 * ones,
        mean["latent_sd"].item() ** 2 * eye,
    )
    true, cross = between + within, (slope + context) * between + slope * within
    outcome = (slope + context) ** 2 * between + slope**2 * within
    outcome += mean["group_sd"].item() ** 2 * ones + mean["residual_sd"] ** 2 * eye
    joint = np.block([[true + studies.ERROR_SD**2 * eye, cross], [cross, outcome]])
    residuals = np.append(new["score"] - centre, new["maths"] - base - (slope + context) * centre)
    used = slice(12 if has_outcome else 6)
    covariance = np.hstack([true, cross])[:, used]
    gain = covariance @ np.linalg.inv(joint[used, used])
    table = kl.true_values(idata, new_data=new if has_outcome else new.drop(columns="maths"))
    np.testing.assert_allclose(table["mean"], centre + gain @ residuals[used], atol=0.015)
    np.testing.assert_allclose(table["sd"] ** 2, np.diag(true - gain @ covariance.T), rtol=0.03)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_loo_is_by_pupil():
    frame, idata = fitted()
    loo = az.loo(kl.log_likelihood(few(idata), of="outcome"))
    assert loo.n_data_points == len(frame)
    assert 60 < loo.p < 150


def test_the_caterpillar_plot_shows_every_school_in_order():
    _, idata = fitted()
    [panel] = kl.plot.true_values(idata, of="school").get_viz("figure").axes
    points = np.vstack([line.get_xydata() for line in panel.lines[:-1]])
    expected = np.sort(kl.true_values(idata, of="school")["mean"])
    np.testing.assert_allclose(points[np.argsort(points[:, 0]), 1], expected)
    for plot in (kl.plot.rank, kl.plot.shrinkage):
        assert plot(idata, of="school").get_viz("figure").axes[0].get_ylabel() == "school"
    assert kl.plot.plausible_values(idata, of="school").get_viz("figure").axes[0].lines
    pyplot.close("all")


@pytest.mark.parametrize("name", ["sleep", "pastes", "exam_context"])
def test_the_effects_are_standard_normal_in_the_samplers_coordinates(name):
    target = Target(MODELS[name]())
    mode, root = whiten_with_effects(target)
    point = mode.copy()
    point[len(root) :] = np.random.default_rng(0).normal(size=target.size - len(root))
    slope = target(point)[1][len(root) :]
    assert np.sqrt(np.mean((slope + point[len(root) :]) ** 2)) < 0.15


@pytest.mark.parametrize(("count", "size", "sd"), [(3, 40, 0.25), (40, 10, 0.0), (150, 2, 0.25)])
def test_few_groups_tiny_ones_and_no_differences_do_not_diverge(count, size, sd):
    pupils = studies.schools(np.random.default_rng(4), count, size, effect_sd=sd)
    idata = kl.fit(kl.mese("maths ~ score + (1 | school)", pupils), seed=1, progressbar=False)
    assert not idata.sample_stats["diverging"].any()
    low, high = idata.posterior["group_sd"].quantile([0.005, 0.995])
    assert low < max(sd, 0.01) < high + 0.1


def test_compiling_leaves_the_graphs_that_place_the_effects_as_they_were(monkeypatch):
    def key():
        _, inputs, outputs = with_data_as_inputs([target.blocks[0].z])
        return fingerprint([*target.parameters, *inputs], outputs)

    target = Target(MODELS["sleep"]())
    warm, load = key(), c_function.logp_function
    monkeypatch.setattr(c_function, "logp_function", lambda *given: given[-1]() and load(*given))
    target = Target(MODELS["sleep"]())
    assert key() == warm is not None
