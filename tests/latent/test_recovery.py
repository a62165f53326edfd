"""Simulated truths: what the model recovers, and what each shortcut gets wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_expit, softmax

import kelley as kl
from tests.contract_cases import TEXTBOOK

TABLE = kl.simulate.recovery_items()
LIMITS = {
    "model": (0.200, -0.100),
    "ML score": (0.144, -0.151),
    "EAP": (0.190, -0.148),
    "EAP given covariates": (0.200, -0.100),
    "plausible values": (0.200, -0.100),
    "median of plausible values": (0.240, -0.062),
}


def study(people, formula="y ~ skill + focal", **options):
    latent = {"skill": kl.Items(TABLE.index, "rasch", TABLE, scaling=1)}
    builder = kl.true_score if formula.startswith("skill") else kl.mese
    return builder(formula, people, latent=latent, **TEXTBOOK | options)


def ols(people, skill):
    design = np.column_stack([np.ones(len(people)), skill, people["focal"]])
    return np.linalg.lstsq(design, people["y"])[0][1:]


@pytest.mark.parametrize("n", [40_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore::kelley.ConvergenceWarning")
def test_large_sample_limits_of_each_estimator(n):
    # 0.005 at a million people, which is about four standard errors of the focal coefficient.
    tolerance = 0.005 * np.sqrt(1e6 / n)
    people = kl.simulate.recovery(n, seed=1)
    options = {"draws": 100, "chains": 2, "tune": 60, "seed": 1, "progressbar": False}
    idata = kl.fit(study(people), **options)
    table = kl.compare_estimators(idata).set_index(["estimator", "quantity"])["estimate"]
    for estimator, limits in LIMITS.items():
        np.testing.assert_allclose(table[estimator][["skill", "focal"]], limits, atol=tolerance)
    averaged = kl.plausible_values(idata, 5, seed=2).mean(axis=1)
    np.testing.assert_allclose(ols(people, averaged), (0.245, -0.056), atol=tolerance)
    blind = kl.plausible_values(kl.fit(study(people, "skill ~ focal"), **options), 5, seed=3)
    pooled = np.mean([ols(people, blind[column]) for column in blind], axis=0)
    np.testing.assert_allclose(pooled, (0.152, -0.149), atol=tolerance)


@pytest.mark.parametrize(
    ("family", "truth", "errors"),
    [("gaussian", (0.2, -0.1), (0.013, 0.026)), ("bernoulli", (1.0, 0.0), (0.075, 0.118))],
)
def test_standard_errors_at_2000_people(family, truth, errors):
    people = kl.simulate.recovery(family=family, seed=1)
    idata = kl.fit(study(people, family=family), seed=1, progressbar=False)
    coef = idata.posterior["coef"].sel(term=["skill", "focal"])
    np.testing.assert_allclose(coef.std(("chain", "draw")), errors, rtol=0.1)
    np.testing.assert_array_less(abs(coef.mean(("chain", "draw")) - truth), 3 * np.array(errors))
    table = kl.true_values(idata)
    covered = people["true_skill"].between(table["lower"], table["upper"])
    assert covered.mean() == pytest.approx(0.89, abs=0.025)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::kelley.ConvergenceWarning")
def test_ml_scores_in_the_logistic_variant():
    people = kl.simulate.recovery(1_000_000, family="bernoulli", seed=1)
    idata = kl.fit(
        study(people, family="bernoulli"), draws=50, chains=2, tune=60, seed=1, progressbar=False
    )
    table = kl.compare_estimators(idata).set_index(["estimator", "quantity"])["estimate"]
    np.testing.assert_allclose(table["ML score"][["skill", "focal"]], (0.715, -0.22), atol=0.02)
    np.testing.assert_allclose(table["model"][["skill", "focal"]], (1, 0), atol=0.02)


def test_effect_per_sd_uses_the_reference_groups_marginal_sd():
    people = kl.simulate.recovery(seed=2).assign(others=lambda x: x["focal"] == 0)
    everyone, others = (
        kl.fit(
            study(people, reference=reference), seed=1, progressbar=False
        ).posterior.dataset.squeeze()
        for reference in (None, "others")
    )
    gap = everyone["conditioning_coef"].sel(conditioning_term="focal")
    sd = np.sqrt(everyone["latent_sd"] ** 2 + gap**2 * people["focal"].var(ddof=0))
    np.testing.assert_allclose(everyone["effect_per_sd"], everyone["coef"].sel(term="skill") * sd)
    np.testing.assert_allclose(
        others["effect_per_sd"], others["coef"].sel(term="skill") * others["latent_sd"]
    )


def test_outfit_finds_an_item_of_coin_flips():
    rng = np.random.default_rng(3)
    people = kl.simulate.item_responses(rng.normal(size=1000), TABLE, "rasch", rng)
    people["item_10"] = rng.integers(0, 2, 1000)
    idata = kl.fit(study(people, "skill ~ 1"), seed=1, progressbar=False)
    table = kl.item_fit(idata)

    # For a Rasch item, the squared standardised residual is the odds against the response.
    grid = np.linspace(-7, 7, 281)
    logits = (2 * people.to_numpy()[..., None] - 1) * (grid - TABLE["b"].to_numpy()[:, None])
    mean, sd = (float(idata.posterior[name].mean()) for name in ("coef", "latent_sd"))
    weights = softmax(log_expit(logits).sum(axis=1) - (grid - mean) ** 2 / (2 * sd**2), axis=1)
    exact = np.einsum("pn,pin->i", weights, np.exp(-logits)) / 1000
    np.testing.assert_allclose(table["outfit"], exact, atol=0.03)
    assert table.loc["item_10", "outfit"] == pytest.approx(1.4, abs=0.15)
    assert table.loc["item_10", "p_value"] < 0.01
    assert table["outfit"].drop("item_10").mean() == pytest.approx(1, abs=0.05)
    assert (table["lower"] < 1).all()
    assert (table["upper"] > 1).all()


def test_information_has_the_textbook_values():
    one = pd.DataFrame({"a": 1.5, "b": 0.5, "c": 0.2}, ["q"])
    assert kl.information(kl.Items(["q"], "3pl", one, 1), 1)["information"][0] == pytest.approx(
        0.35836, abs=1e-5
    )
    flat = TABLE.assign(b=0.0)
    items = kl.Items(flat.index, "rasch", flat, 1)
    np.testing.assert_allclose(
        kl.information(items, [0, 2, 4])["se"], [0.4472, 0.6901, 1.6825], atol=1e-4
    )
    np.testing.assert_allclose(kl.information(items, [0], by_item=True), 0.25)


def test_new_rows_score_the_same_together_or_alone():
    people = kl.simulate.recovery(300, seed=5)
    idata = kl.fit(study(people), seed=1, progressbar=False)
    new = people.head(3)
    together = kl.true_values(idata, new_data=new)
    alone = pd.concat([kl.true_values(idata, new_data=new.iloc[[at]]) for at in range(3)])
    pd.testing.assert_frame_equal(alone, together, atol=1e-5)
    pd.testing.assert_frame_equal(kl.true_values(idata).head(3), together, atol=1e-5)


@pytest.mark.filterwarnings("ignore::kelley.ConvergenceWarning")
def test_two_item_latents_are_integrated_out_and_recovered():
    rng = np.random.default_rng(6)
    focal = rng.integers(0, 2, 600)
    first, second = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 600).T - focal
    frame = pd.DataFrame({"focal": focal, "y": rng.normal(first, 0.5)})
    latent = {}
    for name, values in (("a", first), ("b", second)):
        table = TABLE.iloc[::2].add_prefix(name, axis=0).assign(a=2.0)
        frame[table.index] = kl.simulate.item_responses(values, table, "2pl", rng)
        latent[name] = kl.Items(table.index, "2pl", table, 1)
    model = kl.mese("y ~ a + b + focal", frame, latent=latent)
    assert not {"a", "b"} & model.named_vars.keys()
    idata = kl.fit(model, draws=300, tune=300, chains=2, seed=1, progressbar=False)
    for name, truth in (("coef", [0, 1, 0, 0]), ("latent_corr", [0.5]), ("latent_sd", [1, 1])):
        draws = idata.posterior[name].stack(sample=("chain", "draw"))
        np.testing.assert_array_less(abs(draws.mean("sample") - truth), 3 * draws.std("sample"))
        assert (draws.std("sample") < 0.1).all()
    assert np.corrcoef(kl.true_values(idata)["a", "mean"], first)[0, 1] > 0.9
