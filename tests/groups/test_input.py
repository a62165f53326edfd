"""Formulas with group terms, and what is refused before sampling."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import kelley as kl
from tests.graphs import jittered, pointwise
from tests.groups import studies


def pupils():
    frame = studies.schools(np.random.default_rng(2), 8, 12)
    at = np.arange(len(frame))
    return frame.assign(id=at, room=at % 2, count=at % 5, private=frame["school"] % 2, one=1)


def noisy(right, frame=None, **options):
    frame = pupils() if frame is None else frame
    return kl.mese(f"maths ~ {right}", frame, latent=studies.measure(), **options)


@pytest.mark.parametrize(
    ("right", "terms", "effects", "pairs"),
    [
        ("(1|school)", "Intercept", "1|school", 0),
        ("(1 | school) + girl - 1", "girl", "1|school", 0),
        ("0 + girl + (0 + score | school)", "girl", "score|school", 0),
        ("(score | school) + girl", "Intercept girl", "1|school score|school", 1),
        ("(score || school)", "Intercept", "1|school score|school", 0),
        (
            "(1 | school) + (0 + score + girl | school)",
            "Intercept",
            "1|school score|school girl|school",
            1,
        ),
        ("(1 | school/room)", "Intercept", "1|school 1|school:room", 0),
        ("I((girl > 0) | (room > 0)) + (1 | `school`)", None, "1|school", 0),
    ],
)
def test_lme4s_notation(right, terms, effects, pairs):
    coords = kl.mese(f"maths ~ {right}", pupils()).coords
    assert terms is None or coords["term"] == tuple(terms.split())
    assert coords["group_term"] == tuple(effects.split())
    assert len(coords.get("group_pair", ())) == pairs


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("prior + (1 | one)", "'one' forms only one group"),
        ("prior + (1 | id)", "Every group of 'id' has only one row"),
        ("prior + (1 | shcool)", "no column 'shcool'. Did you mean 'school'"),
        ("prior + (1 | C(school))", "plain column names"),
        ("prior + ( | school)", "effects before the bar"),
        ("prior + girl:(1 | school)", "each added as a term of its own"),
        ("prior + (1 | prior)", "The latent 'prior' cannot form groups"),
        ("prior + C(school) + (1 | school)", "already give each of the 8 groups"),
        ("prior + (private | school)", "'private' is constant within every group of 'school'"),
        ("prior + (1 | school) + (girl | school)", "repeat each other"),
        ("prior + (1 | school) + (1 | school:private)", "form the same groups"),
        ("prior + (maths | school)", "on both sides"),
        ("prior + (score | school)", "both measures 'prior' and is a covariate"),
        ("prior + between(prior)", "needs groups"),
        ("prior + between(girl) + (1 | school)", "must name one of the latents"),
        ("prior + between(prior) + (1 | school/room)", "Write between\\(prior, grouping\\)"),
        ("prior + between(prior, room) + (1 | school)", "the groupings are 'school'"),
        ("prior + (between(prior) | school)", "takes no group effect"),
    ],
)
def test_what_cannot_be_estimated_is_refused(right, message):
    with pytest.raises(ValueError, match=message):
        noisy(right)


BUILDERS = {
    "mese": lambda right, frame: noisy(f"prior + {right}", frame),
    "true_score": lambda right, frame: kl.true_score(
        f"prior ~ {right}", frame, latent=studies.measure()
    ),
    "prepost": lambda right, frame: kl.prepost(f"maths ~ {right}", frame, pre="score"),
    "gamma_poisson": lambda right, frame: kl.gamma_poisson(f"count ~ {right}", frame),
    "beta_binomial": lambda right, frame: kl.beta_binomial(
        f"count ~ {right}", frame.assign(n=9), trials="n"
    ),
    "range_restriction": lambda right, frame: kl.range_restriction(
        f"maths ~ score + {right}", frame.assign(maths=frame["maths"].where(frame["id"] % 4 < 3))
    ),
}


@pytest.mark.parametrize("builder", BUILDERS)
def test_every_builder_checks_its_groups_and_reads_any_labels(builder):
    build, frame = BUILDERS[builder], pupils()
    with pytest.raises(ValueError, match="'school' is blank in row 5"):
        build("(1 | school)", frame.assign(school=frame["school"].mask(frame["id"] == 5)))
    with pytest.raises(ValueError, match="only one group"):
        build("(1 | one)", frame)
    with pytest.raises(ValueError, match=r"Every group of 'id' has only one (row|unit)"):
        build("(1 | id)", frame)
    with pytest.raises(ValueError, match="differ only in case"):
        build("(1 | school)", frame.assign(school=np.where(frame["private"], "north", "North")))
    model = build("(1 | school)", frame)
    with pytest.raises(ValueError, match=r"cannot weight a model with group.*cluster='school'"):
        kl.fit(model, survey=kl.Survey(frame, weights="one"))
    labels = pd.Categorical(frame["school"].map("<b>{}/$".format))
    other = build("(1 | `the school`)", frame.assign(**{"the school": labels}))
    np.testing.assert_allclose(pointwise(other, jittered(other)), pointwise(model, jittered(model)))


def test_an_effect_for_each_row_is_identified_only_for_plain_poisson_counts():
    build = partial(kl.mese, "count ~ girl + (1 | id)", pupils(), family="poisson")
    with pytest.raises(ValueError, match="overdispersion"):
        build()
    assert len(build(priors={"dispersion": 0}).coords["group_level"]) == len(pupils())


def test_the_latent_has_its_own_groups_unless_conditioning_says_otherwise():
    assert noisy("prior + (prior | school)").coords["latent_group_term"] == ("1|school",)
    assert "latent_group_sd" not in noisy("prior + (1 | school)", conditioning="girl").named_vars
    assert "group_sd" not in noisy("prior", conditioning="(1 | school)").named_vars
    with pytest.raises(ValueError, match="`spread` takes no group effects"):
        noisy("prior", spread="(1 | school)")


def test_an_error_larger_than_the_spread_within_schools_is_refused():
    frame = pupils().assign(
        score=lambda x: x["score"] + 3 * x["school"], maths=lambda x: np.sin(x["id"])
    )
    latent = {"prior": kl.Score("score", reliability=0.8)}
    with pytest.raises(ValueError, match=r"explained.*the groups.*`within=`"):
        kl.mese("maths ~ prior + (1 | school)", frame, latent=latent)
    latent = {"prior": kl.Score("score", reliability=0.8, within="school")}
    model = kl.mese("maths ~ prior + (1 | school)", frame, latent=latent)
    error, sd = pm.draw([model["error_sd"], model["latent_sd"]], random_seed=1, mode="FAST_COMPILE")
    assert sd**2 / (sd**2 + error**2) == pytest.approx(0.8)


def test_priors_by_name():
    right = "prior + (girl | school)"
    keys = {"group_sd[1|school]", "group_sd[girl|school]", "group_corr[1|school, girl|school]"}
    assert keys | {"latent_group_sd[prior, 1|school]"} < set(
        kl.describe_priors(noisy(right), 20).index
    )
    priors = {
        "group_sd[girl|school]": 0.3,
        "group_corr": -0.5,
        "latent_group_sd[prior, 1|school]": partial(pm.Uniform, lower=2, upper=2.001),
    }
    table = kl.describe_priors(noisy(right, priors=priors), 50)["median"]
    found = table[
        [
            "group_sd[girl|school]",
            "group_corr[1|school, girl|school]",
            "latent_group_sd[prior, 1|school]",
        ]
    ]
    np.testing.assert_allclose(found, [0.3, -0.5, 2], atol=2e-3)
    with pytest.raises(ValueError, match=r"Did you mean 'group_sd\[1\|school\]'"):
        noisy(right, priors={"group_sd[school]": 1.0})


def test_an_ordinal_outcome_needs_no_terms_but_its_groups():
    model = kl.mese("count ~ 1 + (1 | school)", pupils(), family="ordinal")
    assert model.coords["term"] == ()
    assert np.isfinite(pointwise(model)).all()
