"""Inputs that break similar packages, through each builder that they can reach."""

from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

import kelley as kl
from tests.contract_cases import ITEMS, KINDS
from tests.graphs import pointwise
from tests.robustness.endings import density_and_gradient
from tests.robustness.stand_ins import as_fit, at_a_point
from tests.robustness.studies import applicants, clinics, pupils

SCORE = {"skill": kl.Score("score", reliability=0.8)}
# The frame, the column that is modelled, the formula's start and the builder.
BUILDERS = {
    "mese": (pupils(), "y", "y ~ skill +", partial(kl.mese, latent=SCORE)),
    "true_score": (pupils(), "score", "skill ~", partial(kl.true_score, latent=SCORE)),
    "prepost": (
        pupils(),
        "y",
        "y ~ focal +",
        partial(kl.prepost, pre="score", treatment="focal", assignment="random"),
    ),
    "gamma_poisson": (clinics(), "events", "events ~", partial(kl.gamma_poisson, exposure="hours")),
    "beta_binomial": (
        clinics(),
        "successes",
        "successes ~",
        partial(kl.beta_binomial, trials="trials"),
    ),
    "range_restriction": (applicants(), "gpa", "gpa ~ test +", kl.range_restriction),
}
every_builder = pytest.mark.parametrize("name", BUILDERS)


def build(name, change=lambda frame: frame, right="age + region", **options):
    frame, _, start, builder = BUILDERS[name]
    return builder(f"{start} {right}", change(frame), **options)


def in_row_9(column, value):
    return lambda frame: frame.assign(
        **{column: frame[column].astype(object).mask(frame.index == 9, value)}
    )


@every_builder
def test_any_kind_of_frame_gives_the_plain_answer(name):
    plain = np.hstack(density_and_gradient(build(name)))
    for change in (
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow").set_axis(frame.index % 7),
        lambda frame: frame.convert_dtypes().astype({"region": "category", "age": str}),
        lambda frame: frame.reindex([-1, *frame.index, 999]).set_index(
            "region", drop=False, append=True
        ),
        pl.from_pandas,
    ):
        np.testing.assert_allclose(np.hstack(density_and_gradient(build(name, change))), plain)
    renamed = build(
        name, lambda frame: frame.rename(columns={"age": "âge (y)"}), "`âge (y)` + region"
    )
    np.testing.assert_allclose(np.hstack(density_and_gradient(renamed)), plain)


@every_builder
def test_bad_cells_and_terms_are_named(name):
    modelled = BUILDERS[name][1]
    for change, right, message in [
        (in_row_9("age", "1,5"), "age", r"'age' has '1,5' in row 9"),
        (in_row_9("age", 1j), "age", r"'age' has 1j in row 9:"),
        (in_row_9(modelled, "n/a"), "age", rf"'{modelled}' has 'n/a' in row 9"),
        (in_row_9(modelled, np.inf), "age", rf"'{modelled}' has inf in row 9"),
        (in_row_9(modelled, 10**400), "age", rf"'{modelled}' has inf in row 9"),
        (in_row_9("age", 1e200), "age", r"'age' has 1e\+200 in row 9.*rescale"),
        (lambda frame: frame.assign(age=frame["age"] * 1e-200), "age", r"'age'.*too small"),
        (lambda frame: frame, "exp(age * 10)", r"'exp\(age \* 10\)' reaches.*Rescale"),
        (in_row_9("region", "West "), "region", r"'West ' and 'west'"),
        (in_row_9("age", None), "age", r"'age' in 1 row"),
        (lambda frame: frame.assign(age=3), "age", r"'age' is constant"),
        (lambda frame: frame, "regoin", r"'regoin'. Did you mean 'region'"),
    ]:
        with pytest.raises(ValueError, match=message):
            build(name, change, right)


@pytest.mark.parametrize("name", [name for name in BUILDERS if name != "range_restriction"])
def test_collinear_terms_are_named(name):
    with pytest.raises(ValueError, match=r"'I\(2 \* age\)', 'age' are collinear"):
        build(name, right="age + I(2 * age)")


def test_a_composite_beside_its_parts_has_a_validity_for_each():
    model = build("range_restriction", right="grades + composite")
    validity = at_a_point(model)["validity"]
    assert len(validity) == 3
    assert (np.abs(validity) < 1).all()


@every_builder
def test_a_raw_quartic_in_the_year_is_the_orthogonal_one(name):
    """The same density and slope in the sampler's own coordinates, up to their rotation."""
    raw = "year + I(year**2) + I(year**3) + I(year**4)"
    (first, slope), (second, other) = (
        density_and_gradient(build(name, lambda x: x.assign(year=1970 + x["age"].round()), right))
        for right in (raw, "poly(year, 4)")
    )
    assert first == pytest.approx(second, rel=1e-4)
    assert np.linalg.norm(slope) == pytest.approx(np.linalg.norm(other), rel=1e-3)


@cache
def stand_in_fit(name):
    return as_fit(build(name))


@every_builder
def test_an_unseen_level_in_new_rows_is_named(name):
    with pytest.raises(ValueError, match=r"'region' has 'east' in row 9.*no such level"):
        kl.predict(stand_in_fit(name), in_row_9("region", "east")(BUILDERS[name][0][8:12]))


@every_builder
def test_the_same_seed_twice_gives_the_same_draws(name):
    idata = stand_in_fit(name)
    draws = [partial(kl.predict, idata, BUILDERS[name][0][8:40])]
    if name != "prepost":
        draws.append(partial(kl.plausible_values, idata))
    for draw in draws:
        assert draw(seed=1).equals(draw(seed=1))
        assert not draw(seed=1).equals(draw(seed=2))
    if name in ("gamma_poisson", "beta_binomial"):
        assert kl.rank(idata, seed=1).equals(kl.rank(idata, seed=1))


def test_imputed_validities_are_seeded():
    frame = applicants()
    first, second = (
        kl.classical.impute_validity(frame[["test"]], frame["gpa"], seed=1) for _ in "ab"
    )
    np.testing.assert_array_equal(first, second)


def test_separation_is_named_for_proportions_and_selected_samples():
    with pytest.warns(UserWarning, match=r"separation: 'region\[T.west\]'"):
        build(
            "beta_binomial", lambda x: x.assign(successes=x["successes"] * (x["region"] != "west"))
        )
    frame = applicants().assign(club=lambda x: (x["passed"] != 0) & (x.index % 3 == 0))
    with pytest.warns(UserWarning, match=r"separation: 'club'"):
        model = kl.range_restriction("passed ~ test + club", frame, family="bernoulli")
    assert np.isfinite(pointwise(model)).all()


@pytest.mark.parametrize(
    ("builder", "column"),
    [
        (partial(kl.gamma_poisson, "events ~ 1"), "events"),
        (partial(kl.mese, "events ~ 1", family="poisson"), "events"),
        (partial(kl.beta_binomial, "successes ~ 1", trials="trials"), "successes"),
        (partial(kl.beta_binomial, "successes ~ 1", trials="trials"), "trials"),
    ],
)
@pytest.mark.parametrize("value", [-1, 1.5, 1e25])
def test_impossible_counts_name_the_row(builder, column, value):
    # In so few rows, nothing is taken for a typing slip first.
    with pytest.raises(ValueError, match=rf"'{column}' has \S+ in row 9: .*a count"):
        builder(in_row_9(column, value)(clinics()[:10]))


def test_impossible_reliabilities_in_true_score_and_prepost():
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(np.column_stack([np.ones(400), rng.normal(size=(400, 2))]))[0][:, 1:]
    frame = pd.DataFrame({"score": basis[:, 0], "y": basis @ [0.7, np.sqrt(0.51)]})
    limit = r"conflict.*smallest feasible reliability is 0\.49"
    with pytest.raises(ValueError, match=limit):
        kl.true_score("skill ~ y", frame, latent={"skill": kl.Score("score", 0.4)})
    with pytest.raises(ValueError, match=limit):
        kl.prepost("y ~ 1", frame, pre="score", reliability=0.4)
    with pytest.raises(ValueError, match=r"`reliability`.*not 80"):
        kl.prepost("y ~ 1", frame, pre="score", reliability=80)
    exact = density_and_gradient(kl.prepost("y ~ 1", frame, pre="score", reliability=1))
    plain = density_and_gradient(kl.prepost("y ~ 1", frame, pre="score"))
    np.testing.assert_allclose(np.hstack(exact), np.hstack(plain), atol=1e-8)


def test_item_codes_in_true_score():
    def scored(frame, **coding):
        return kl.true_score(
            "skill ~ age", frame, latent={"skill": kl.Items(ITEMS, KINDS, **coding)}
        )

    frame = pupils()
    coded = frame.assign(q3=frame["q3"] + 1, q4=frame["q4"] + 1).fillna({"q0": 8})
    with pytest.raises(ValueError, match=r"'q0' has 8.*missing="):
        scored(coded)
    np.testing.assert_allclose(
        pointwise(scored(coded, missing={8: "blank"})), pointwise(scored(frame))
    )
    with pytest.warns(UserWarning, match="same answer to 'q0'"):
        scored(frame.assign(q0=1))
    with pytest.raises(ValueError, match=r"'q3'.*nobody chose 1"):
        scored(frame.assign(q3=frame["q3"].replace(1, 2)))


def test_a_frame_of_only_the_selected_is_refused():
    with pytest.raises(ValueError, match=r"no rejected applicants.*`applicants="):
        build("range_restriction", lambda frame: frame.dropna(subset="gpa"))


def test_a_group_stored_partly_as_text_is_one_group():
    mixed = build("true_score", in_row_9("focal", str(pupils().loc[9, "focal"])), "focal")
    np.testing.assert_array_equal(mixed["groups"].get_value()[:, 0], pupils()["focal"])


def test_a_tuple_among_text_labels_is_named():
    frame = clinics().assign(site=lambda x: [(1,), *x["region"][1:]])
    with pytest.raises(TypeError, match=r"'site'.*cannot be sorted.*\(1\)"):
        kl.gamma_poisson("events ~ 1", frame, unit="site")
