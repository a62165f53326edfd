"""Blank covariates, people with several rows, and long files."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import kelley as kl
from tests.graphs import Point, fit_at, pointwise


def survey(size=60, seed=1):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.normal(40, 8, size), "region": rng.choice(list("nsw"), size)})
    frame["income"] = np.exp(rng.normal(0.02 * frame["age"], 0.5))
    frame["tenure"] = rng.normal(0.1 * frame["age"] + np.log(frame["income"]), 1)
    skill = rng.normal(0.3 * frame["tenure"], 1)
    frame["score"] = rng.normal(skill, 0.5)
    frame["y"] = rng.normal(0.5 * skill + 0.4 * np.log(frame["income"]) + (frame["region"] == "s"))
    return frame


def blanked(frame, **every):
    return frame.assign(**{x: frame[x].mask(frame.index % step == 1) for x, step in every.items()})


def named(at, variable, dim):
    return dict(zip(at.model.coords[dim], np.ravel(at[variable]), strict=True))


def test_continuous_and_categorical_blanks_are_summed_over():
    frame = blanked(survey(), income=3, region=7)
    latent = {"skill": kl.Score("score", se=0.5)}
    model = kl.mese(
        "y ~ skill + age + np.log(income) + region",
        frame,
        latent=latent,
        impute=True,
        spread="1",
        priors={"impute_sd": 0.5},
    )
    at = Point(model, 0.05)
    coef, given, own = (
        named(at, *x)
        for x in (
            ("coef", "term"),
            ("conditioning_coef", "conditioning_term"),
            ("impute_coef", "impute_term"),
        )
    )
    grid = np.linspace(-6, 8, 1401)

    def joint(row, region, log):
        def line(b):
            return (
                b["Intercept"]
                + b["age"] * row.age
                + b["np.log(income)"] * log
                + b.get(f"region[T.{region}]", 0)
            )

        odds = [0] + [
            own[f"region[{x}] ~ Intercept"] + own[f"region[{x}] ~ age"] * row.age for x in "sw"
        ]
        centre = own["log(income) ~ Intercept"] + own["log(income) ~ age"] * row.age
        centre += own.get(f"log(income) ~ region[{region}]", 0)
        variance = at["latent_sd"][0] ** 2
        weight = variance / (variance + 0.25)
        skill = line(given) + weight * (row.score - line(given))
        sd = np.sqrt(at["residual_sd"] ** 2 + coef["skill"] ** 2 * weight * 0.25)
        logp = special.log_softmax(odds)["nsw".index(region)] + stats.norm.logpdf(
            log, centre, at["impute_sd"][0]
        )
        logp += stats.norm.logpdf(row.score, line(given), np.sqrt(variance + 0.25))
        return logp + stats.norm.logpdf(row.y, line(coef) + coef["skill"] * skill, sd)

    expected = [
        special.logsumexp(
            [
                joint(row, region, grid) + np.log(0.01)
                if np.isnan(row.income)
                else joint(row, region, np.log(row.income))
                for region in ("nsw" if pd.isna(row.region) else row.region)
            ]
        )
        for row in frame.itertuples()
    ]
    at.assert_log_likelihoods(np.array(expected), atol=2e-3)
    idata = fit_at(at, 3000)
    ours = kl.log_likelihood(idata.isel(draw=[0])).log_likelihood["observed"][0, 0]
    np.testing.assert_allclose(ours, pointwise(model, at.point))
    pd.testing.assert_frame_equal(kl.true_values(idata, new_data=frame), kl.true_values(idata))

    new = pd.DataFrame({"skill": [0.0], "age": 40.0, "income": np.nan, "region": "n"})
    draws = kl.predict(idata, new, seed=1, kind="mean")
    assert draws.std() == pytest.approx(abs(coef["np.log(income)"]) * at["impute_sd"][0], rel=0.1)


def test_a_blank_covariate_names_impute_and_impute_is_checked():
    frame, formula = blanked(survey(), income=3, region=7), "y ~ age + income + region"
    with pytest.raises(
        ValueError, match=r"'income' in 20 rows.*Pass `impute=\['income', 'region'\]`"
    ):
        kl.mese(formula, frame)
    with pytest.raises(ValueError, match=r"missing: 'region' in 9 rows"):
        kl.mese(formula, frame, impute=["income"])
    with pytest.raises(ValueError, match="`impute` names 'y'"):
        kl.mese(formula, frame, impute=["y"])
    latent = {"skill": kl.Score("score", se=0.5)}
    with pytest.raises(ValueError, match="needs the latents integrated out"):
        kl.true_score("skill ~ income", frame, latent=latent, impute=True, marginalize=False)
    by_school = frame.assign(school=frame.index % 6, income=(frame.index % 6) + 0 * frame["income"])
    with pytest.raises(ValueError, match="describes the groups of 'school'"):
        kl.mese("y ~ income + (1 | school)", by_school, impute=True)
    before = frame.copy()
    assert len(pointwise(kl.mese(formula, frame, impute=["income", "region"]))) == len(frame)
    pd.testing.assert_frame_equal(frame, before)
    assert "impute_coef" not in kl.mese("y ~ age", frame, impute=["age"]).named_vars


def panel(people=12, seed=2):
    rng = np.random.default_rng(seed)
    person = np.arange(people).repeat(rng.integers(1, 5, people))
    skill, own = rng.normal(size=(2, people))
    frame = pd.DataFrame(
        {"id": [f"p{x:03}" for x in person], "score": rng.normal(skill, 0.6)[person]}
    )
    frame["hours"] = rng.normal(0.8 * skill[person])
    frame["y"] = rng.normal(0.5 * skill[person] + 0.2 * frame["hours"] + 0.4 * own[person], 0.5)
    return frame.sample(frac=1, random_state=1)


def by_unit(frame):
    latent = {"skill": kl.Score("score", se=0.6)}
    return kl.mese("y ~ skill + hours + (1 | id)", frame, latent=latent, unit="id")


def test_a_units_measure_counts_once_wherever_it_stands():
    frame = panel()
    at = Point(by_unit(frame))
    codes, labels = pd.factorize(frame["id"], sort=True)
    assert at.model.coords["conditioning_term"] == ("Intercept", "mean(hours)")
    hours = frame.groupby("id")["hours"].mean()
    np.testing.assert_allclose(
        at["skill"], at["conditioning_coef"][0] @ [hours**0, hours] + at["latent_residual"][0]
    )
    mean = at["coef"] @ [np.ones(len(frame)), at["skill"][codes], frame["hours"]] + at.effects(
        "1|id", frame["id"]
    )
    outcomes = stats.norm.logpdf(frame["y"], mean, at["residual_sd"])
    scores = stats.norm.logpdf(frame["score"], at["skill"][codes], 0.6) * ~frame["id"].duplicated()
    at.assert_log_likelihoods((outcomes + scores).to_numpy())
    last = by_unit(frame.assign(score=frame["score"].mask(frame["id"].duplicated(keep="last"))))
    np.testing.assert_allclose(pointwise(last, at.point), outcomes + scores)

    idata = fit_at(at, 20)
    table = kl.true_values(idata)
    assert table.index.equals(labels.rename("id"))
    np.testing.assert_allclose(
        table[["observed", "mean"]].T, [frame.groupby("id")["score"].first(), at["skill"]]
    )
    assert kl.plausible_values(idata, 2).index.equals(kl.rank(idata).index)
    np.testing.assert_allclose(kl.log_likelihood(idata).log_likelihood["observed"][0, 0], outcomes)
    np.testing.assert_allclose(kl.predict(idata, frame, kind="mean")[0, 0], mean)
    new = kl.predict(
        idata, pd.DataFrame({"id": "new", "hours": [0.0, 1.0], "score": 2.0}), kind="mean"
    )
    np.testing.assert_allclose(new.diff("row"), at["coef"][2])
    assert new.std("draw").min() > 0


def test_measures_that_disagree_within_a_unit_are_refused():
    frame = panel().sort_index()
    row = frame.index[frame["id"].duplicated()][0]
    frame.loc[row, "score"] = 0.25
    with pytest.raises(
        ValueError, match=f"'score' has 0.25 in row {row}: an earlier row of the same 'id'"
    ):
        by_unit(frame)
    with pytest.raises(ValueError, match=r"Without one, write \(1 \| id\)"):
        kl.mese("y ~ hours", frame, unit="id")


def test_a_long_file_gives_the_model_of_the_wide_one():
    wide = kl.simulate.recovery(80, seed=1).rename_axis("id").reset_index()
    names = list(kl.simulate.recovery_items().index)
    long = wide.melt(["id", "y", "focal"], names, "item", "right").sample(frac=0.9, random_state=1)
    long["seconds"] = np.arange(len(long))
    items, people = kl.Items.from_long(
        long, person="id", item="item", response="right", kind="rasch"
    )
    assert set(people) == {"id", "y", "focal", *names}
    expected = wide[names].where(people[names].notna())
    np.testing.assert_array_equal(people[names].astype(float), expected.astype(float))
    assert people[names].count().sum() == len(long)
    assert "difficulty" in kl.mese("y ~ skill + focal", people, latent={"skill": items}).named_vars
    with pytest.raises(ValueError, match="has answered it already"):
        kl.Items.from_long(
            pd.concat([long, long.head(1)]), person="id", item="item", response="right"
        )
