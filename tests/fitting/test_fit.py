"""`fit` on models whose posterior is known, and the cache behind its quick start."""

import _thread
import threading
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import kelley as kl
from kelley.fitting.attempts import went_well
from kelley.fitting.target import Target
from kelley.fitting.whitening import Whitening, is_nearly_normal, whiten
from tests.contract_cases import CASES
from tests.graphs import jittered, total_and_gradient


def fit(model, **options):
    return kl.fit(model, **{"seed": 1, "progressbar": False} | options)


def ridge():
    """A normal whose scales differ by a factor of a million, with a correlation of 0.999."""
    with pm.Model() as model:
        first = pm.Normal("first", 2e4, 1e3)
        pm.Normal("second", first * 1e-6, 1e-3 * np.sqrt(1 / 0.999**2 - 1))
    return model


def funnel(errors):
    with pm.Model() as model:
        spread = pm.HalfNormal("spread", 1)
        effects = pm.Normal("effects", 0, spread, shape=8)
        pm.Normal("y", effects, pm.Data("errors", errors), observed=np.linspace(-1, 1, 8))
    return model


def test_whitening_finds_the_mode_and_covariance_in_any_units():
    target = Target(ridge())
    mode, root = whiten(target, np.zeros(2))
    np.testing.assert_allclose(mode, [2e4, 0.02], rtol=1e-3)
    np.testing.assert_allclose(root @ root.T, [[1e6, 1], [1, 1e-6 / 0.999**2]], rtol=1e-4)


def test_a_narrow_ridge_is_sampled_in_a_few_steps():
    idata = fit(ridge())
    assert idata.sample_stats["n_steps"].mean() < 5
    assert idata.posterior["first"].mean() == pytest.approx(2e4, abs=80)
    assert idata.posterior["first"].std() == pytest.approx(1e3, rel=0.06)


def gamma(shape):
    with pm.Model() as model:
        pm.Gamma("rate", pm.Data("shape", np.full(3, shape)), 1.0)
    return model


@pytest.mark.parametrize(("shape", "takes_single_steps"), [(200.0, True), (3.0, False)])
def test_single_steps_serve_a_nearly_normal_posterior_and_keep_its_tails(shape, takes_single_steps):
    idata = fit(gamma(shape), draws=10_000)
    assert (idata.sample_stats["n_steps"] == 1).all() == takes_single_steps
    assert not idata.sample_stats["maxdepth_reached"].any()
    levels = np.array([0.002, 0.025, 0.5, 0.975, 0.998])
    below = idata.posterior["rate"].to_numpy().reshape(-1, 1) < stats.gamma.ppf(levels, shape)
    errors = np.sqrt(levels * (1 - levels) / (len(below) / 3))
    assert (np.abs(below.mean(axis=0) - levels) < 4 * errors).all()


def test_a_heavy_tail_behind_a_normal_bulk_is_not_taken_for_normal():
    def density(point):
        heights = np.log([0.99, 0.01 / 5]) - 0.5 * (point[0] / np.array([1, 5])) ** 2
        return np.logaddexp(*heights) - 0.5 * point[1] ** 2, None

    standard = Whitening(np.zeros(2), np.eye(2))
    assert is_nearly_normal(lambda point: (-0.5 * point @ point, None), standard)
    assert not is_nearly_normal(density, standard)


@pytest.mark.parametrize(
    ("stay", "step", "is_good"), [(15, 1.8, True), (16, 1.8, False), (1, 1.2, False)]
)
def test_single_steps_that_stick_or_shrink_are_not_kept(stay, step, is_good):
    logp = np.arange(200.0).reshape(2, 100)
    logp[1, -stay:] = 0
    arrays = {"logp": logp, "step_size": np.full((2, 100), step), "diverging": logp < 0}
    statistics = xr.Dataset({name: (("chain", "draw"), x) for name, x in arrays.items()})
    assert went_well({"single_steps": True}, statistics, []) == is_good


def test_a_long_tail_is_sampled_well_under_the_defaults():
    # The data cannot rule out no drift, and the first attempt reaches an ESS of about 200 for it.
    frame = kl.simulate.fleet(1500, seed=3)
    model = kl.gamma_poisson(
        "failures ~ 1", frame, unit="unit", period="period", treatment="treated"
    )
    assert az.ess(fit(model).posterior["drift_shape"]) > 400


@pytest.mark.parametrize(
    ("settings", "draws", "is_kept"),
    [
        ({"exact_normal_trajectory": True}, 1000, False),
        ({"exact_normal_trajectory": True}, 100, True),
        ({}, 1000, True),
    ],
)
def test_poor_mixing_repeats_only_a_long_exact_normal_run(settings, draws, is_kept):
    statistics = xr.Dataset({"diverging": (("chain", "draw"), np.zeros((4, draws), bool))})
    assert went_well(settings, statistics, ["The chains disagree."]) == is_kept
    assert went_well(settings, statistics, [])


def test_reparametrised_items_keep_the_density_and_volumes():
    model = CASES["mese"].build(CASES["mese"].data())
    target = Target(model)
    point = target.start + np.random.default_rng(0).normal(0, 0.4, target.size)
    points = point + 1e-6 * np.vstack([np.zeros(target.size), np.eye(target.size)])
    values = target.evaluate(target.of_parameters(model.value_vars), points)
    flat = np.hstack([value.reshape(len(points), -1) for value in values])
    assert np.abs(flat[0] - point).max() > 0.1
    assert np.linalg.det((flat[1:] - flat[0]) / 1e-6) == pytest.approx(1, abs=1e-5)
    own = {variable.name: x[0] for variable, x in zip(model.value_vars, values, strict=True)}
    assert target(point)[0] == pytest.approx(total_and_gradient(model, own, model.logp())[0])


def test_the_seed_alone_decides_the_draws():
    first, again, other = (
        fit(ridge(), seed=seed, cores=cores).posterior["first"]
        for seed, cores in ((1, 1), (1, 2), (2, 2))
    )
    assert first.equals(again)
    assert not first.equals(other)


def test_a_hierarchical_prior_has_no_mode_and_is_sampled_all_the_same():
    model = funnel(0.15)
    target = Target(funnel(3.0))
    assert whiten(target, target.start) is None
    grid = np.linspace(0.01, 4, 2000)
    variance = grid**2 + 0.15**2
    density = (
        np.exp(-(grid**2) / 2 - (np.linspace(-1, 1, 8) ** 2).sum() / (2 * variance)) / variance**4
    )
    assert fit(model).posterior["spread"].mean() == pytest.approx(
        np.average(grid, weights=density), abs=0.02
    )


def test_warnings_name_the_problem_and_the_remedy():
    with pytest.warns(kl.ConvergenceWarning) as caught:
        fit(funnel(3.0), draws=100, target_accept=0.3)
    messages = " ".join(str(warning.message) for warning in caught)
    for expected in (
        "diverged",
        "target_accept",
        "R-hat is above 1.01",
        "bulk ESS",
        "spread",
        "`draws`",
    ):
        assert expected in messages


def test_trajectories_cut_short_are_reported_and_the_remedy_works():
    def depth_warnings(**options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit(funnel(0.15), target_accept=0.9, **options)
        return [x for x in caught if "Raise `max_treedepth`" in str(x.message)]

    assert depth_warnings(max_treedepth=1)
    assert not depth_warnings(max_treedepth=10)


def test_progress_is_shown(capsys):
    fit(ridge(), progressbar=True)
    assert "Progress" in capsys.readouterr().out


def test_an_interrupt_stops_the_fit_and_the_next_one_works():
    model = ridge()
    fit(model)
    threading.Timer(1.0, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        fit(model, tune=10**7, chains=1)
    assert fit(model).posterior.sizes["draw"] == 1000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "`draws`"),
        ({"draws": 10**8}, "over the limit"),
        ({"chains": 1.5}, "`chains`"),
        ({"max_treedepth": 0}, "`max_treedepth`"),
        ({"target_accept": 90}, "`target_accept`"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(ridge(), **options)


def test_a_model_with_every_parameter_fixed_still_scores():
    latent = {"skill": kl.Score("test", reliability=0.8)}
    priors = {"coef[Intercept]": 100, "latent_sd": 180**0.5}
    model = kl.true_score(
        "skill ~ 1", pd.DataFrame({"test": [60, 130]}), latent=latent, priors=priors
    )
    np.testing.assert_allclose(kl.true_values(fit(model))[["mean", "sd"]], [[68, 6], [124, 6]])


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "mese" else pytest.mark.slow) for name in CASES]
)
def test_jax_gives_the_same_log_density_and_gradient(name):
    jax = pytest.importorskip("jax")
    from pymc.sampling.jax import get_jaxified_logp

    model = CASES[name].build(CASES[name].data())
    point = jittered(model, size=0.1)
    logp, gradients = jax.value_and_grad(get_jaxified_logp(model))(
        [point[v.name] for v in model.value_vars]
    )
    expected = total_and_gradient(model, point, model.logp())
    assert logp == pytest.approx(expected[0])
    np.testing.assert_allclose(
        np.concatenate([np.ravel(g) for g in gradients]), expected[1], rtol=1e-6, atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mese", "true_score"])
def test_pm_sample_runs_on_jax(name):
    pytest.importorskip("jax")
    model = CASES[name].build(CASES[name].data())
    theirs = pm.sample(
        model=model, backend="jax", draws=400, tune=300, chains=1, random_seed=1, quiet=True
    )
    ours = fit(model).posterior["coef"]
    gap = (
        theirs.posterior["coef"].mean(("chain", "draw")) - ours.mean(("chain", "draw"))
    ) / ours.std(("chain", "draw"))
    assert (abs(gap) < 0.3).all()
