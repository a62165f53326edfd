"""`predict`, against closed forms. Every parameter is fixed, so nothing is sampled."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import kelley as kl
from tests.contract_cases import TEXTBOOK, people, sites

TABLE = pd.DataFrame({"a": [1.0, 2.0], "b": [0.0, 1.0]}, ["q0", "q1"])
MEASURES = {
    "score": kl.Score("score", se=6),
    "items": kl.Items(TABLE.index, parameters=TABLE, scaling=1),
}
MEANS = {
    "gaussian": np.positive,
    "student": np.positive,
    "bernoulli": special.expit,
    "poisson": np.exp,
}


def fixed(model):
    return kl.fit(model, draws=2000, chains=2, seed=1, progressbar=False)


def regression(family="gaussian", measure="score", frame=None, **options):
    frame = (people() if frame is None else frame).assign(score=lambda x: x["score"] - 100)
    priors = {"coef[Intercept]": 0.1, "coef[skill]": 0.05, "coef[focal]": -0.3, "latent_sd": 12}
    priors |= {"conditioning_coef[Intercept]": 0, "conditioning_coef": -6}
    priors |= {
        "gaussian": {"residual_sd": 0.7},
        "student": {"residual_sd": 0.7, "nu": 5},
        "poisson": {"dispersion": 0.3},
    }.get(family, {})
    latent = {"skill": MEASURES[measure]}
    return fixed(
        kl.mese(
            "passed ~ skill + focal",
            frame,
            latent=latent,
            family=family,
            priors=priors,
            **TEXTBOOK | options,
        )
    )


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("family", MEANS)
def test_a_given_true_value_is_used_whatever_the_measure_says(family, measure):
    new = pd.DataFrame({"skill": [-20, 30], "focal": [0, 1], "score": [25, -25], "q0": 1, "q1": 0})
    idata, expected = regression(family, measure), MEANS[family](np.array([-0.9, 1.3]))
    assert_allclose(kl.predict(idata, new, kind="mean")[0, :3], [expected] * 3)
    draws = kl.predict(idata, new, seed=1)
    errors = draws.std(("chain", "draw")) / 4000**0.5
    assert (abs(draws.mean(("chain", "draw")) - expected) < 4 * errors).all()


def test_a_row_without_a_true_value_has_its_posterior():
    new = pd.DataFrame({"skill": [10, np.nan], "focal": 0, "score": 10})
    means = kl.predict(regression(), new, seed=1, kind="mean")
    assert_allclose(means.mean(("chain", "draw")), [0.6, 0.1 + 0.05 * 8], atol=0.015)
    assert_allclose(means.std(("chain", "draw")), [0, 0.05 * 28.8**0.5], atol=0.01)


def test_one_true_value_informs_the_other_latent():
    latent = {"a": kl.Score("score", se=6), "b": kl.Score("age", se=1)}
    priors = {
        "coef[Intercept]": 0,
        "coef[a]": 0,
        "coef[b]": 1,
        "residual_sd": 1,
        "latent_corr": 0.6,
    }
    priors |= {"latent_sd": [2, 1], "conditioning_coef[Intercept]": 0}
    idata = fixed(kl.mese("y ~ a + b", people(), latent=latent, priors=priors))
    means = kl.predict(idata, pd.DataFrame({"a": [2.0]}), seed=1, kind="mean")
    assert_allclose([means.mean(), means.std()], [0.6, 0.8], atol=0.04)


def test_a_column_that_the_fit_passed_over_is_not_taken_for_true_values():
    idata = regression(frame=people().assign(skill=0))
    new = pd.DataFrame({"skill": [30], "focal": 0, "score": 10})
    with pytest.raises(ValueError, match="Drop it to predict from the measure, or drop the"):
        kl.predict(idata, new)
    for dropped, expected in (("skill", 0.5), ("score", 1.6)):
        means = kl.predict(idata, new.drop(columns=dropped), seed=1, kind="mean")
        assert means.mean() == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize(
    ("measure", "expected"), [("score", 1), ("items", [special.expit(1), 0.5])]
)
def test_the_expected_retest(measure, expected):
    priors = {"coef[Intercept]": 0, "latent_sd": 1}
    model = kl.true_score("skill ~ 1", people(), latent={"skill": MEASURES[measure]}, priors=priors)
    means = kl.predict(fixed(model), pd.DataFrame({"skill": [1.0]}), kind="mean")
    assert_allclose(means[0, 0, 0], expected)


def test_the_expected_posttest():
    priors = {
        "coef[Intercept]": 1,
        "pre_slope": 0.5,
        "residual_sd": 1,
        "pre_sd": 9,
        "pre_coef[Intercept]": 0,
    }
    idata = fixed(kl.prepost("y ~ 1", people(), pre="score", priors=priors))
    assert_allclose(kl.predict(idata, pd.DataFrame({"score": [4.0]}), kind="mean"), 3)


def test_expected_counts_vary_only_with_the_true_rate():
    priors = {"coef[Intercept]": np.log(4), "shape": 4}
    idata = fixed(kl.gamma_poisson("events ~ 1", sites(), exposure="hours", priors=priors))
    means = kl.predict(idata, pd.DataFrame({"hours": [3.0]}), seed=1, kind="mean")
    assert_allclose([means.mean(), means.std()], [12, 6], rtol=0.04)
    priors = {"coef[Intercept]": 0, "concentration": 3}
    idata = fixed(kl.beta_binomial("successes ~ 1", sites(), trials="trials", priors=priors))
    means = kl.predict(idata, pd.DataFrame({"trials": [2]}), seed=1, kind="mean")
    assert_allclose([means.mean(), means.std()], [1, 0.5], rtol=0.04)


def test_suppressed_units_keep_their_rows_in_a_frame_of_counts_alone():
    frame = pd.DataFrame({"events": [10, None, 2], "hours": [1, None, 1]}, list("abc"))
    priors = {"coef[Intercept]": np.log(4), "shape": 4}
    idata = fixed(kl.gamma_poisson("events ~ 1", frame, exposure="hours", priors=priors))
    for new_data in (None, frame):
        assert_allclose(kl.true_values(idata, new_data=new_data)["mean"], [7, 4, 3])
    with pytest.raises(ValueError, match=r"'hours' is blank in row 'b'.*cannot be predicted"):
        kl.predict(idata, frame.assign(state="north"))


@pytest.mark.xdist_group("range_restriction_probit")
def test_the_expected_pass_rate_is_that_of_the_draws():
    frame = kl.simulate.admissions(300, selection_rate=0.4, family="bernoulli", seed=5)
    idata = fixed(kl.range_restriction("passed ~ test + grades", frame, family="bernoulli"))
    coef = idata.posterior["coef"].to_numpy()
    means = kl.predict(idata, pd.DataFrame({"test": [1.0], "grades": [-2.0]}), kind="mean")
    assert_allclose(means[..., 0], special.ndtr(coef @ [1, 1, -2]))


def test_trust_is_kept_with_the_fit_and_can_be_given_for_new_rows():
    odd = people()
    odd.loc[9, "score"] = 9999
    with pytest.raises(ValueError, match=r"trust=\['score'\]"):
        kl.predict(regression(), odd)
    for means in (
        kl.predict(regression(), odd, seed=1, kind="mean", trust=["score"]),
        kl.predict(regression(frame=odd, trust=["score"]), odd, seed=1, kind="mean"),
    ):
        assert means[..., 9].mean() == pytest.approx(0.05 * 0.8 * 9999, abs=0.5)


def test_arguments_that_would_have_no_effect_are_refused():
    idata, new = regression(), people().head()
    for call, message in (
        (lambda: kl.predict(idata, new, kind="median"), "`kind`"),
        (lambda: kl.predict(idata, new, latent={"skil": MEASURES["score"]}), "no latent 'skil'"),
        (lambda: kl.true_values(idata, trust=["score"]), "`trust` describes `new_data`"),
        (lambda: kl.plot.item_fit(new, draws=5), "`draws` has no effect"),
        (lambda: kl.information(MEASURES["items"], name="skill"), "`name`"),
        (lambda: kl.mese("y ~ 1", people(), priors={"coef": 1}), "would have no effect"),
        (lambda: kl.mese("y ~ 1", people(), marginalize=False), "`marginalize`"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
