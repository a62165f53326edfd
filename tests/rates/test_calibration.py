"""Long runs behind the figures in docs/rates.md. `pytest -m slow -s` prints them."""

import numpy as np
import pandas as pd
import pytest

import kelley as kl
from tests.memory import figures_and_peak

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::kelley.ConvergenceWarning")]
PANEL = {"unit": "unit", "period": "period"}


def quick_fit(model, seed):
    return kl.fit(model, draws=300, chains=2, cores=1, seed=seed, progressbar=False)


def estimates(fleets, **scenario):
    """Each estimator's mean `effect`, and how often its interval holds the true one."""
    tables = []
    for seed in range(fleets):
        fleet = kl.simulate.fleet(seed=seed, **scenario)
        model = kl.gamma_poisson("failures ~ 1", fleet, treatment="treated", **PANEL)
        table = kl.compare_estimators(quick_fit(model, seed)).query("quantity == 'effect'")
        truth = fleet.loc[fleet["treated"] == 1, "true_effect"].mean()
        tables.append(table.assign(covers=(table["lower"] <= truth) & (truth <= table["upper"])))
    summary = pd.concat(tables).groupby("estimator", sort=False)
    summary = summary.agg(
        mean=("estimate", "mean"), error=("estimate", "sem"), coverage=("covers", "mean")
    )
    print(f"\n{scenario}\n{summary.round(3)}")
    return summary


def test_a_real_effect_is_recovered():
    means = estimates(300, effect=-1.5)["mean"]
    assert means["model"] == pytest.approx(-1.5, abs=0.1)
    assert means["naive change"] == pytest.approx(-4.45, abs=0.1)


@pytest.mark.parametrize("drift_shape", [None, 10], ids=["stable", "wandering"])
def test_the_placebo_is_covered(drift_shape):
    summary = estimates(300, drift_shape=drift_shape)
    assert 0.85 <= summary.loc["model", "coverage"] <= 0.93
    if drift_shape:
        assert summary.loc["empirical Bayes", "coverage"] < 0.5


def test_a_million_units_fit_and_rank_in_under_4_gb():
    script = (
        "import kelley as kl\n"
        "fleet = kl.simulate.fleet(10**6, followup=0, exposure_spread=0.5, seed=1)\n"
        "model = kl.gamma_poisson('failures ~ 1', fleet, exposure='exposure', unit='unit')\n"
        "table = kl.rank(kl.fit(model, seed=1, progressbar=False))\n"
        "truly_top = fleet['true_rate'] > fleet['true_rate'].quantile(0.9)\n"
        "likely = table['probability'] > 0.5\n"
        "print(table['probability'][likely].mean(), truly_top[likely].mean())"
    )
    promised, delivered, gigabytes = figures_and_peak(script)
    print(f"\npromised {promised:.3f}, delivered {delivered:.3f}, peak {gigabytes:.2f} GB")
    assert promised == pytest.approx(delivered, abs=0.01)
    assert gigabytes < 4


def test_the_shrunk_ranking_delivers_what_it_promises():
    rows = []
    for seed in range(100):
        fleet = kl.simulate.fleet(baseline={1: 0.4, 3: 0.4, 12: 0.2}, followup=0, seed=seed)
        units = fleet.groupby("unit").agg(
            {"failures": "sum", "exposure": "sum", "true_rate": "max"}
        )
        idata = quick_fit(kl.gamma_poisson("failures ~ 1", units, exposure="exposure"), seed)
        table = kl.rank(idata, top=50).assign(
            delivered=units["true_rate"], truly_top=units["true_rate"].rank(ascending=False) <= 50
        )
        table = table.sample(frac=1, random_state=seed)
        for column in ("observed", "mean"):
            top = table.nlargest(50, column).assign(promised=table[column])
            rows.append(top[["promised", "delivered", "probability", "truly_top"]].mean())
    raw, shrunk = np.mean(rows[::2], axis=0), np.mean(rows[1::2], axis=0)
    print(f"\npromised, delivered, probability, truly top\nraw {raw}\nshrunk {shrunk}")
    np.testing.assert_allclose(raw[:2], [9.19, 7.36], atol=0.1)
    np.testing.assert_allclose(shrunk[:2], 7.45, atol=0.1)
    assert shrunk[2] == pytest.approx(shrunk[3], abs=0.02)
