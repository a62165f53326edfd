"""The whole likelihood of `mese`, through the public builder, against independent answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import kelley as kl
from tests import brute_force
from tests.contract_cases import ITEMS, KINDS, TEXTBOOK, people
from tests.graphs import jittered, plain_logp, pointwise, total_and_gradient

SIX = {
    "i1": ("rasch", 1.0, [0.3], 0.0),
    "i2": ("2pl", 1.7, [-0.5], 0.0),
    "i3": ("3pl", 2.1, [0.4], 0.2),
    "i4": ("graded", 1.3, [-1.0, 0.1, 0.9], 0.0),
    "i5": ("pcm", 1.0, [0.8, -0.4], 0.0),
    "i6": ("gpcm", 0.8, [-0.7, 0.9, 0.2], 0.0),
}
SIX_KINDS = {name: item[0] for name, item in SIX.items()}
SIX_TABLE = pd.DataFrame.from_dict(
    {
        name: {"a": a, "c": c}
        | ({"b": steps[0]} if len(steps) == 1 else {f"b{k}": b for k, b in enumerate(steps, 1)})
        for name, (_, a, steps, c) in SIX.items()
    },
    orient="index",
)
OUTCOMES = {"gaussian": "y", "bernoulli": "passed", "poisson": "events", "student": "y"}
OUTCOMES |= {"negbinomial": "events", "ordinal": "grade"}


FIXED = {"gaussian": {"residual_sd": 0.7}, "student": {"residual_sd": 0.7, "nu": 4.0}}
FIXED |= {"poisson": {"dispersion": 0}, "negbinomial": {"dispersion": 0.4}}
# The brute-force cutpoints, less the intercept that the other families have.
FIXED["ordinal"] = {"cutpoint": [-1.1, 0.1, 0.8]}


def sample(n=120):
    rng = np.random.default_rng(5)
    frame = people(n).drop(columns=ITEMS)
    skill = (frame["score"].fillna(100) - 100) / 13
    answers = kl.simulate.item_responses(skill, SIX_TABLE, SIX_KINDS, seed=6)
    frame[list(SIX)] = answers.mask(rng.random(answers.shape) < 0.15)
    frame["events"] = rng.poisson(np.exp(skill)).astype(float)
    frame["second"], frame["se"] = rng.normal(0.5 * skill), rng.uniform(0.2, 0.5, n)
    frame["first"] = rng.normal(skill, 0.6)
    frame["grade"] = np.digitize(rng.logistic(skill), [-1, 0, 1]) + 0 * frame["y"]
    frame.loc[:2, "events"] = frame.loc[2:3, "second"] = np.nan
    return frame


def fixed(family, **values):
    priors = {f"coef[{term.replace('_', ':')}]": value for term, value in values.items()}
    priors |= {"conditioning_coef[Intercept]": 0.2, "conditioning_coef[focal]": -0.6}
    if family == "ordinal":
        del priors["coef[Intercept]"]
    return priors | FIXED.get(family, {})


@pytest.mark.parametrize("family", OUTCOMES)
@pytest.mark.parametrize("known", [6, 3, 0])
def test_six_kinds_with_an_interaction(family, known):
    frame, free = sample(), list(SIX.values())[known:]
    table = {"parameters": SIX_TABLE.iloc[:known], "scaling": 1} if known else {}
    values = {
        "discrimination": [a for kind, a, *_ in free if kind not in ("rasch", "pcm")],
        "guessing": [c for kind, *_, c in free if kind == "3pl"],
        "difficulty": [steps[0] for _, _, steps, _ in free if len(steps) == 1],
        "threshold": [b for _, _, steps, _ in free if len(steps) > 1 for b in steps],
    }
    priors = fixed(family, Intercept=0.1, skill=0.8, focal=-0.3, skill_focal=-0.5)
    priors |= {"latent_sd": 1.2} | {key: value for key, value in values.items() if value}
    latent = {"skill": kl.Items(SIX, SIX_KINDS, **table)}
    model = kl.mese(
        f"{OUTCOMES[family]} ~ skill * focal",
        frame,
        latent=latent,
        family=family,
        priors=priors,
        **TEXTBOOK,
    )

    def exact(row):
        def outcome(theta):
            predictor = 0.1 - 0.3 * row["focal"] + (0.8 - 0.5 * row["focal"]) * theta
            return brute_force.outcome_logp(family, row[OUTCOMES[family]], predictor, 0.7)

        return brute_force.posterior(
            SIX.values(), row[list(SIX)], 0.2 - 0.6 * row["focal"], 1.2, outcome
        )[0]

    np.testing.assert_allclose(
        pointwise(model)[:12], frame.head(12).apply(exact, axis=1), atol=1e-6
    )


@pytest.mark.parametrize("family", OUTCOMES)
@pytest.mark.parametrize("is_fixed", [True, False])
def test_the_kernel_agrees_with_its_plain_twin(family, is_fixed):
    table = {"parameters": SIX_TABLE, "scaling": 1} if is_fixed else {}
    latent = {"skill": kl.Items(SIX, SIX_KINDS, **table)}
    priors = {"dispersion": 0} if family == "poisson" else {}
    model = kl.mese(
        f"{OUTCOMES[family]} ~ skill + focal", sample(), latent=latent, family=family, priors=priors
    )
    point = jittered(model)
    total, gradient = total_and_gradient(model, point)
    twin_total, twin_gradient = total_and_gradient(model, point, plain_logp(model).sum())
    assert total == pytest.approx(twin_total, abs=120e-6)
    np.testing.assert_allclose(gradient, twin_gradient, rtol=1e-5, atol=1e-4)

    weights = np.linspace(-1, 2, 120)
    [ours] = model.logp(model.observed_RVs, sum=False)
    weighted = [total_and_gradient(model, point, weights @ x)[1] for x in (ours, plain_logp(model))]
    np.testing.assert_allclose(*weighted, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "first_measure"),
    [*((family, "score") for family in OUTCOMES), ("gaussian", "items")],
)
def test_two_correlated_latents_against_a_double_integral(family, first_measure):
    frame = sample()
    first = (
        kl.Items(SIX, SIX_KINDS, SIX_TABLE, 1)
        if first_measure == "items"
        else kl.Score("first", se="se")
    )
    priors = fixed(family, Intercept=0.1, a=0.8, b=-0.4, focal=-0.3, b_focal=0.5)
    priors |= {"latent_sd": [1.2, 0.7], "latent_corr": 0.5, "conditioning_coef[b, focal]": 0.3}
    model = kl.mese(
        f"{OUTCOMES[family]} ~ a + b * focal",
        frame,
        latent={"a": first, "b": kl.Score("second", se=0.6)},
        family=family,
        priors=priors,
        **TEXTBOOK,
    )
    assert not model.free_RVs
    grid = np.linspace(-7, 7, 281)
    a, b = grid[:, None], grid[None, :]

    def exact(row):
        focal = row["focal"]
        prior = stats.multivariate_normal(
            [0.2 - 0.6 * focal, 0.2 + 0.3 * focal], [[1.44, 0.42], [0.42, 0.49]]
        )
        total = prior.logpdf(np.stack(np.broadcast_arrays(a, b), axis=-1))
        if first_measure == "score":
            total += stats.norm.logpdf(row["first"], a, row["se"])
        for name, item in SIX.items() if first_measure == "items" else ():
            if not np.isnan(row[name]):
                total += brute_force.item_logp(grid, *item)[:, [int(row[name])]]
        total += brute_force.outcome_logp("gaussian", row["second"], b, 0.6)
        predictor = 0.1 - 0.3 * focal + 0.8 * a + (0.5 * focal - 0.4) * b
        total += brute_force.outcome_logp(family, row[OUTCOMES[family]], predictor, 0.7)
        return special.logsumexp(total) + 2 * np.log(0.05)

    np.testing.assert_allclose(
        pointwise(model)[:10], frame.head(10).apply(exact, axis=1), atol=1e-6
    )


def test_five_3pl_items_have_the_textbook_marginal():
    table = pd.DataFrame(
        {"a": [1, 1.5, 0.8, 1.2, 2], "b": [-1, -0.5, 0, 0.5, 1], "c": 0.2}, list("vwxyz")
    )
    model = kl.true_score(
        "skill ~ 1",
        pd.DataFrame([[1, 1, 0, 1, 0]], columns=table.index),
        latent={"skill": kl.Items(table.index, "3pl", table, scaling=1)},
        priors={"coef[Intercept]": 0, "latent_sd": 1},
        distribution="normal",
    )
    assert pointwise(model) == pytest.approx(-2.872, abs=1e-3)
    row = kl.true_values(kl.fit(model, seed=1, progressbar=False)).iloc[0]
    np.testing.assert_allclose(row[["observed", "mean", "sd"]], [0.307, 0.088, 0.713], atol=1e-3)


def whole_logp(frame, formula="y ~ skill + focal + age", items=ITEMS, **options):
    """The log-posterior's likelihood at the centre of the default priors, moved a little."""
    latent = {"skill": kl.Items(items, {name: KINDS[name] for name in items}, **options)}
    model = kl.mese(
        formula, frame, latent=latent, spread="1", priors={"coef[skill]": 0.5 * frame["y"].std()}
    )
    point = {k: v + 0.2 * ("coef" not in k) for k, v in model.initial_point().items()}
    return pointwise(model, point)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.floats(-8, 8), st.floats(-1e4, 1e4))
def test_units_order_and_labels_change_the_density_only_as_they_should(seed, log_scale, shift):
    frame, rng = people().drop(index=4), np.random.default_rng(seed)
    base, scale = whole_logp(frame), np.exp(log_scale)
    order = rng.permutation(len(frame))
    other = frame.assign(
        y=(frame["y"] + shift) * scale,
        age=frame["age"] * scale + shift,
        focal=frame["focal"].map({0: "z", 1: "a"}),
    ).iloc[order, rng.permutation(frame.shape[1])]
    changed = whole_logp(other, "y ~ age + focal + skill", list(rng.permutation(ITEMS)))
    jacobian = log_scale * frame["y"].notna().to_numpy()
    np.testing.assert_allclose(changed, (base - jacobian)[order], atol=2e-6)


def test_codes_from_one_and_declared_missing_codes_change_nothing():
    frame = people()
    recoded = frame.assign(q3=frame["q3"] + 1, q4=frame["q4"] + 1).fillna(dict.fromkeys(ITEMS, 99))
    with pytest.raises(ValueError, match=r"'q0'.*99"):
        whole_logp(recoded)
    np.testing.assert_array_equal(whole_logp(recoded, missing={99: "blank"}), whole_logp(frame))


def test_scaling_and_the_tables_order_change_nothing():
    frame, columns = sample(), ["i2", "i3", "i4", "i6"]
    kinds = {name: SIX_KINDS[name] for name in columns}

    def logp(table, scaling):
        latent = {"skill": kl.Items(columns, kinds, table, scaling)}
        return pointwise(kl.true_score("skill ~ focal", frame, latent=latent))

    normal_metric = SIX_TABLE.assign(a=SIX_TABLE["a"] / 1.7).iloc[::-1]
    np.testing.assert_allclose(logp(normal_metric, 1.7), logp(SIX_TABLE, 1), atol=1e-9)
