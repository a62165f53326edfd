import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import kelley as kl

VALUES = [f"pv{number}" for number in range(1, 6)]
MATH = {"math": VALUES}


def pool(formula, frame, **options):
    table = kl.pool_plausible_values(formula, frame, **{"latent": MATH} | options)
    return table.set_index(["estimator", "quantity"]).sort_index(level=0, sort_remaining=False)


def pupils(n=400):
    rng = np.random.default_rng(0)
    skill = rng.normal(size=n)
    frame = pd.DataFrame({name: rng.normal(skill, 0.4) for name in VALUES})
    return frame.assign(
        focal=rng.integers(0, 2, n), y=rng.normal(skill), passed=(rng.logistic(skill) > 0) * 1
    )


def test_pisa_matches_mitools_mice_and_survey(reference):
    frame = reference(7).read()
    plain = pool("math ~ male + efficacy", frame)
    expected = [[517.5063, 2.494678], [-8.717293, 3.220092], [57.24559, 1.82551]]
    np.testing.assert_allclose(plain.loc["pooled", ["estimate", "se"]], expected, rtol=1e-6)
    df = [89.20885, 565.985, 47.5744]
    np.testing.assert_allclose(list(plain.attrs["df"].values()), df, rtol=1e-6)
    rows = plain.loc["pooled"]
    np.testing.assert_allclose(
        rows["upper"] - rows["estimate"], stats.t.ppf(0.945, df) * rows["se"]
    )

    survey = kl.Survey(frame, weights="weight", cluster="school", small_sample=False)
    weighted = pool("math ~ male + efficacy", frame, survey=survey)
    expected = [[515.2518, 4.257754], [-7.032942, 4.798217], [56.8431, 2.286018]]
    np.testing.assert_allclose(weighted.loc["pooled", ["estimate", "se"]], expected, rtol=1e-6)

    slopes = pool("efficacy ~ I(math/100) + male", frame).xs("I(math / 100)", level="quantity")
    expected = [[0.5779469, 0.01618377], [0.6131301, 0.01579292]]
    np.testing.assert_allclose(slopes.loc[["pooled", "mean"], ["estimate", "se"]], expected, 1e-6)


def replicated(scheme):
    """Pupils in 75 zones of two schools, and the arguments of their survey."""
    frame, rng = pupils(1500), np.random.default_rng(1)
    school = np.sort(rng.integers(0, 150, 1500))
    frame[VALUES] += rng.normal(0, 0.5, 150)[school, None]
    frame["w"], frame["count"] = (
        rng.lognormal(3, 0.6, 150)[school],
        rng.poisson(np.exp(frame["pv1"])),
    )
    if scheme == "timss":
        signs = (school[:, None] // 2 == np.arange(75)) * (school[:, None] % 2 * 2 - 1)
        factors, multiplier = 1 + np.hstack([signs, -signs]), 0.5
    else:  # Successive differences, with the noise of a calibration that takes some below zero.
        signs = np.diff(rng.choice([-1, 1], (1501, 80)), axis=0)
        factors, multiplier = 1 + signs / 8**0.5 + rng.normal(0, 0.15, signs.shape), 4 / 80
    replicates = pd.DataFrame(frame[["w"]].to_numpy() * factors).add_prefix("rep")
    options = {"weights": "w", "replicates": replicates.columns, "multiplier": multiplier}
    return frame.join(replicates), options


@pytest.mark.parametrize(
    ("scheme", "formula", "family", "expected"),
    [
        (
            "timss",
            "math ~ focal + y",
            "gaussian",
            [[-0.041910921, 0.044139338, 0.488827], [0.060705845, 0.0559527, 0.02007168]],
        ),
        (
            "timss",
            "passed ~ math + focal",
            "bernoulli",
            [[0.12795121, 0.71645394, -0.25101852], [0.11172922, 0.078260875, 0.17156344]],
        ),
        (
            "timss",
            "count ~ math + focal",
            "poisson",
            [[0.11398457, 0.85313784, 0.00089516726], [0.075383937, 0.090400815, 0.067618477]],
        ),
        (
            "acs",
            "math ~ focal + y",
            "gaussian",
            [[-0.041910921, 0.044139338, 0.488827], [0.043150433, 0.065136874, 0.022101422]],
        ),
        (
            "acs",
            "passed ~ math + focal",
            "bernoulli",
            [[0.12795121, 0.71645394, -0.25101852], [0.093825999, 0.072625212, 0.15187961]],
        ),
    ],
)
def test_replicates_are_refitted_as_in_r(scheme, formula, family, expected):
    """The estimates and errors are from tests/peer_scripts/replicates.R."""
    frame, options = replicated(scheme)
    survey = kl.Survey(frame, **options)
    assert survey.df == {"timss": 75, "acs": 79}[scheme]
    assert (frame[options["replicates"]] < 0).any(axis=None) == (scheme == "acs")
    table = pool(formula, frame, family=family, survey=survey)
    np.testing.assert_allclose(table.loc["pooled", ["estimate", "se"]][:3].T, expected, rtol=1e-6)


@pytest.mark.parametrize("design", ["clusters", "replicates"])
@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_a_term_that_one_cluster_determines_is_named(design, outcome, family):
    frame, options = replicated("timss")
    frame["rare"] = frame["w"] == frame["w"][0]
    survey = kl.Survey(frame, **options if design == "replicates" else {"cluster": "w"})
    with pytest.warns(UserWarning, match="single cluster determines 'rare[^,]*', so"):
        pool(f"{outcome} ~ math + rare", frame, family=family, survey=survey)


def test_a_logistic_interaction_matches_statsmodels():
    frame = pupils()
    before = frame.copy()
    table = pool("passed ~ math * focal", frame, family="bernoulli", reference="focal")
    pd.testing.assert_frame_equal(frame, before)

    def peer(score):
        fit = smf.logit("passed ~ math * focal", frame.assign(math=score)).fit(disp=0)
        contrast = np.array([0, 1, 0, 1]) * score[frame["focal"] == 1].std()
        error = np.sqrt(contrast @ fit.cov_params() @ contrast)
        return [*fit.params, contrast @ fit.params], [*fit.bse, error]

    estimates, errors = np.swapaxes([peer(frame[name]) for name in VALUES], 0, 1)
    total = np.sqrt((errors**2).mean(axis=0) + 1.2 * estimates.var(axis=0, ddof=1))
    expected = {
        "pooled": [estimates.mean(axis=0), total],
        "median": peer(frame[VALUES].median(axis=1)),
    }
    for estimator, values in expected.items():
        np.testing.assert_allclose(table.loc[estimator, ["estimate", "se"]].T, values, rtol=1e-4)


def test_identical_values_give_the_single_fit():
    frame = pupils()
    frame[VALUES] = frame[["pv1"] * 5].to_numpy()
    table = pool("passed ~ math", frame, family="bernoulli")
    np.testing.assert_allclose(table.loc["pooled"], table.loc["mean"])


def test_weights_count_as_repeated_rows_on_any_scale():
    frame = pupils().assign(w=np.arange(400) % 3)
    repeated = pool("y ~ math", frame.loc[frame.index.repeat(frame["w"])])
    one, other = (
        pool("y ~ math", frame, survey=kl.Survey(frame.assign(w=w), weights="w"))
        for w in (frame["w"], frame["w"] * 1000)
    )
    pd.testing.assert_frame_equal(one, other)
    np.testing.assert_allclose(one["estimate"], repeated["estimate"], rtol=2e-3)


def test_the_result_says_what_is_assumed():
    assert "given the outcome" in pool("y ~ math", pupils()).attrs["assumes"]
    assert "given the outcome" not in pool("math ~ y", pupils()).attrs["assumes"]


def test_blank_outcomes_and_separation_are_reported():
    frame = pupils()
    with pytest.warns(UserWarning, match="blank in 3 of the rows"):
        table = pool("y ~ math", frame.assign(y=frame["y"].mask(frame.index < 3)))
    rest = pool("y ~ math", frame[3:])
    np.testing.assert_allclose(table.xs("math", level=1), rest.xs("math", level=1))
    with pytest.warns(UserWarning, match="Perfect separation"):
        pool("focal ~ math + copy", frame.assign(copy=frame["focal"]), family="bernoulli")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ focal", {}, "does not use the latent 'math'"),
        ("y ~ math", {"latent": {"math": "pv1"}}, "two or more"),
        ("y ~ math", {"latent": {"math": ["pv1", "pv1"]}}, "'pv1' twice"),
        ("y ~ math", {"latent": {"math": ["pv1", "gappy"]}}, "'gappy' is blank in row 0"),
        ("a ~ b", {"latent": {"a": VALUES[:2], "b": VALUES[2:]}}, "as many"),
        ("y ~ math", {"family": "bernoulli"}, "expected 0 or 1"),
        ("y ~ math", {"survey": kl.Survey(pupils(9), cluster="focal")}, "does not match"),
        ("y ~ math", {"survey": kl.Survey(pupils()[::-1].reset_index(), cluster="focal")}, "order"),
        ("math ~ y", {"reference": "focal"}, "`reference` only sets"),
    ],
)
def test_bad_input_is_refused(formula, options, message):
    frame = pupils()
    with pytest.raises(ValueError, match=message):
        pool(formula, frame.assign(gappy=frame["pv2"].shift()), **options)
