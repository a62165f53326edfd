"""The rules that every builder keeps, integrated out and with its latents sampled."""

import subprocess
import sys
from functools import cache, partial

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pytensor.compile.mode import get_mode

import kelley as kl
from tests.contract_cases import ALL_CASES as CASES

pytestmark = [
    pytest.mark.filterwarnings("ignore::kelley.ConvergenceWarning"),
    # ArviZ divides by the zero variance of a fixed parameter.
    pytest.mark.filterwarnings("ignore:invalid value encountered:RuntimeWarning:arviz_stats"),
    pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated"),
]


def grouped(name, *more):
    """Tests of one case go to one worker, which then compiles and fits it once."""
    label = "-".join([name, *("integrated" if form else "explicit" for form in more)])
    marks = [pytest.mark.xdist_group(name), *[pytest.mark.slow] * CASES[name].is_slow]
    return pytest.param(name, *more, id=label, marks=marks)


every_case = pytest.mark.parametrize("name", [grouped(name) for name in CASES])
every_form = pytest.mark.parametrize(
    ("name", "marginalize"),
    [
        grouped(name, marginalize)
        for name, case in CASES.items()
        for marginalize in (True, False)[: 1 + case.has_explicit_form]
    ],
)


def build(name, marginalize=True, frame=None, **options):
    case = CASES[name]
    options |= {} if marginalize else {"marginalize": False}
    return case.build(case.data() if frame is None else frame, **options)


@cache
def fitted(name, marginalize=True):
    model = build(name, marginalize)
    return model, kl.fit(model, seed=1, chains=2, progressbar=False)


def few(idata):
    return idata.isel(draw=slice(None, None, 10)).copy()


def logp(model, point):
    return model.compile_logp(mode="FAST_COMPILE")(point)


def assert_same_posterior(first, second, factors=1):
    """Means within five Monte Carlo errors, and SDs within five of theirs."""
    for statistic, method in (("mean", "mean"), ("std", "sd")):
        values = [getattr(x, statistic)(("chain", "draw")) for x in (first * factors, second)]
        errors = [az.mcse(x, method=method) for x in (first * factors, second)]
        allowed = 5 * np.nan_to_num(np.hypot(*errors)) + 1e-12
        np.testing.assert_array_less(abs(values[0] - values[1]), allowed)


@every_form
def test_the_model_is_plain_and_the_frame_unchanged(name, marginalize):
    frame = CASES[name].data()
    before = frame.copy()
    model = build(name, marginalize, frame)
    assert type(model) is pm.Model
    assert vars(model).keys() - model.named_vars.keys() <= vars(pm.Model()).keys()
    assert not model.potentials
    assert all(len(dims) == model[x].ndim for x, dims in model.named_vars_to_dims.items())
    assert all(len(dim) > 1 for dim in model.coords)
    assert [variable.name for variable in model.observed_RVs] == ["observed"]
    assert not any(set(variable) & set("[/") for variable in model.named_vars)
    pd.testing.assert_frame_equal(frame, before)


@every_form
def test_reported_quantities_are_variables(name, marginalize):
    _, idata = fitted(name, marginalize)
    assert idata.posterior["coef"].dims == ("chain", "draw", "term")
    table = az.summary(idata, var_names=["coef", *CASES[name].reported], round_to="none")
    assert np.isfinite(table["mean"]).all()
    shown = list(idata.posterior.data_vars)
    assert shown[0] == "coef"
    per_person = {"skill", "relative_rate", "probability", "imputed"} if not marginalize else set()
    assert set(shown) - per_person - {"untreated_rate_error"} == {"coef", *CASES[name].reported}


@every_form
def test_predictive_draws_keep_the_blanks_and_resemble_the_data(name, marginalize):
    model, idata = fitted(name, marginalize)
    observed = idata.observed_data["observed"].to_numpy()
    options = {"model": model, "random_seed": 1, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    prior = pm.sample_prior_predictive(5, **options).prior_predictive["observed"].to_numpy()
    assert (np.isnan(prior) == np.isnan(observed)).all()
    draws = pm.sample_posterior_predictive(few(idata), progressbar=False, **options)
    means = np.nanmean(draws.posterior_predictive["observed"].to_numpy(), axis=2)
    gaps = np.abs(means.mean(axis=(0, 1)) - np.nanmean(observed, axis=0))
    np.testing.assert_array_less(gaps, 2 * means.std(axis=(0, 1)))


@every_form
@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_pointwise_log_likelihoods_serve_loo_and_psense(name, marginalize):
    model, idata = fitted(name, marginalize)
    options = {"model": model, "progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    idata = pm.compute_log_likelihood(few(idata), **options)
    pointwise = idata.log_likelihood["observed"]
    assert pointwise.shape[2:] == idata.observed_data["observed"].shape[:1]
    assert np.isfinite(az.loo(idata).elpd)
    pm.stats.compute_log_prior(idata, **options)
    assert np.isfinite(az.psense_summary(idata, var_names=["coef"])["likelihood"]).all()
    if marginalize and CASES[name].tolerance:
        ours = kl.log_likelihood(few(fitted(name)[1])).log_likelihood["observed"]
        np.testing.assert_allclose(ours, pointwise, atol=CASES[name].tolerance)


@every_form
def test_the_total_that_samplers_use_is_the_sum_of_the_pointwise_values(name, marginalize):
    model = build(name, marginalize)
    point = model.initial_point()
    parts = model.compile_logp(sum=False, mode="FAST_COMPILE")(point)
    total = model.compile_logp(mode=get_mode("FAST_COMPILE").including("canonicalize"))(point)
    assert total == pytest.approx(sum(part.sum() for part in parts), rel=1e-9)


@every_form
def test_observe_replaces_the_data_and_do_a_parameter(name, marginalize):
    model, idata = fitted(name, marginalize)
    point = model.initial_point()
    observed = idata.observed_data["observed"].to_numpy()
    options = {"model": model, "random_seed": 1, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    draws = pm.sample_posterior_predictive(
        idata.isel(chain=[0], draw=[0]), progressbar=False, **options
    )
    other = draws.posterior_predictive["observed"].to_numpy()[0, 0]
    before = logp(model, point)
    assert logp(pm.observe(model, {"observed": observed}), point) == pytest.approx(before)
    assert abs(logp(pm.observe(model, {"observed": other}), point) - before) > 1e-3

    coef = idata.posterior["coef"].mean(("chain", "draw")).to_numpy()
    del point["coef_z__"]
    logps = [logp(pm.do(model, {"coef": coef * factor}), point) for factor in (1.0, 1.5)]
    assert np.isfinite(logps).all()
    assert abs(logps[0] - logps[1]) > 1e-3


@pytest.mark.parametrize("is_slow", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_models_survive_pickling_into_a_fresh_process(is_slow, tmp_path):
    forms = [parameters.values for parameters in every_form.args[1]]
    models = [build(*form) for form in forms if CASES[form[0]].is_slow == is_slow]
    (tmp_path / "models").write_bytes(cloudpickle.dumps(models))
    script = (
        "import pickle, sys\n"
        "for model in pickle.load(open(sys.argv[1], 'rb')):\n"
        "    print(model.compile_logp(mode='FAST_COMPILE')(model.initial_point()))"
    )
    command = [sys.executable, "-c", script, tmp_path / "models"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    expected = [logp(model, model.initial_point()) for model in models]
    np.testing.assert_allclose(np.array(printed.split(), float), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "name", [grouped(n) for n, case in CASES.items() if case.has_explicit_form]
)
def test_both_forms_give_the_same_posterior(name):
    integrated, explicit = (fitted(name, form)[1].posterior for form in (True, False))
    for variable in ("coef", *CASES[name].reported):
        assert_same_posterior(integrated[variable], explicit[variable])


@every_form
def test_results_stand_alone_after_saving(name, marginalize, tmp_path):
    idata = few(fitted(name, marginalize)[1])
    idata.to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as reopened:
        for result in ("compare_estimators", *CASES[name].results):
            function = getattr(kl, result)
            function = partial(function, seed=1) if result == "plausible_values" else function
            pd.testing.assert_frame_equal(function(reopened), function(idata))
        table = kl.compare_estimators(reopened)
    assert list(table.columns) == ["estimator", "quantity", "estimate", "se", "lower", "upper"]
    assert table["estimator"].iloc[-1] == "model"


@every_case
def test_other_units_give_the_same_answer_rescaled(name):
    case = CASES[name]
    other = kl.fit(
        build(name, frame=case.rescale(case.data())), seed=2, chains=2, progressbar=False
    )
    assert not other.sample_stats["diverging"].any()
    first, second = (
        x.posterior["coef"].sel(term=list(case.factors)) for x in (fitted(name)[1], other)
    )
    assert_same_posterior(first, second, np.array(list(case.factors.values())))


@every_case
def test_priors_are_described_replaced_fixed_and_checked(name):
    default = kl.describe_priors(build(name), draws=200)
    term = list(CASES[name].factors)[-1]
    key = f"coef[{term}]"
    assert (default["lower"] <= default["upper"]).all()
    assert default.loc[key, "lower"] < default.loc[key, "upper"]
    narrow = kl.describe_priors(
        build(name, priors={key: partial(pm.Normal, mu=0.3, sigma=1e-3)}), 200
    )
    np.testing.assert_allclose(narrow.loc[key], [0.2984, 0.3, 0.3016], atol=5e-4)
    fixed = kl.describe_priors(build(name, priors={"coef": 0.25}), draws=20)
    np.testing.assert_allclose(fixed.loc[key], 0.25)
    with pytest.raises(ValueError, match=r"unknown key 'cofe'.*valid keys.*'coef'"):
        build(name, priors={"cofe": 1.0})


# Start-up makes this slow, so the default run has two cases.
@pytest.mark.parametrize(
    "name",
    [
        grouped(name)
        if name in ("true_score", "gamma_poisson")
        else pytest.param(name, marks=pytest.mark.slow)
        for name in CASES
    ],
)
def test_pm_sample_gives_what_fit_does(name):
    model, ours = fitted(name)
    theirs = pm.sample(model=model, chains=2, random_seed=1, quiet=True)
    assert ours.children.keys() == theirs.children.keys()
    for group in ours.children:
        layouts = [
            {k: (v.dims, v.shape) for k, v in x[group].data_vars.items()} for x in (ours, theirs)
        ]
        assert layouts[0] == layouts[1]
    assert_same_posterior(ours.posterior["coef"], theirs.posterior["coef"])
    assert np.isfinite(kl.compare_estimators(theirs)["estimate"].iloc[-1])
