"""The models to calibrate. Between them they hold every builder, family and item kind."""

from functools import partial

import pymc as pm

import kelley as kl
from tests import contract_cases
from tests.graphs import evaluate
from tests.latent.test_likelihood import OUTCOMES, SIX, SIX_KINDS, SIX_TABLE, sample

UNIT_NORMAL = partial(pm.Normal, mu=0, sigma=0.7)
# The default priors are wide enough to draw tests that everyone fails. These keep the data useful.
MODERATE = {
    "coef": UNIT_NORMAL,
    "coef[Intercept]": UNIT_NORMAL,
    "conditioning_coef": UNIT_NORMAL,
    "latent_sd": partial(pm.LogNormal, mu=0, sigma=0.3),
}


def mese_items(family):
    latent = {"skill": kl.Items(SIX, SIX_KINDS)}
    formula = f"{OUTCOMES[family]} ~ skill + focal"
    priors = dict(MODERATE)
    if family == "ordinal":
        del priors["coef[Intercept]"]
    return kl.mese(formula, sample(), latent=latent, family=family, priors=priors)


def mese_two_scores():
    latent = {"a": kl.Score("first", reliability=0.8), "b": kl.Score("second", se="se")}
    return kl.mese("y ~ a * focal + b", sample(), latent=latent)


def mese_score(se=0.6):
    return kl.mese(
        "y ~ skill + focal", sample(), latent={"skill": kl.Score("first", se=se)}, priors=MODERATE
    )


def mese_ceiling():
    frame = sample().assign(first=lambda x: x["first"].clip(upper=0.6))
    latent = {"skill": kl.Score("first", se=0.6, bounds=(None, 0.6))}
    priors = MODERATE | {"conditioning_coef[Intercept]": UNIT_NORMAL}
    return kl.mese("y ~ skill + focal", frame, latent=latent, priors=priors)


def mese_many_levels():
    frame = sample().assign(school=lambda x: x.index % 24)
    latent = {"skill": kl.Score("first", se=0.6)}
    priors = dict.fromkeys(["latent_sd", "residual_sd"], MODERATE["latent_sd"])
    priors["coef[skill]"] = UNIT_NORMAL
    return kl.mese("y ~ skill + C(school)", frame, latent=latent, priors=priors)


def mese_groups(right, family="gaussian"):
    frame = sample().assign(school=lambda x: x.index % 12, area=lambda x: x.index % 5)
    priors = MODERATE | {"conditioning_coef[Intercept]": UNIT_NORMAL}
    latent = {"skill": kl.Score("first", se=0.6, bounds=None)}
    formula = f"{OUTCOMES[family]} ~ skill + {right}"
    return kl.mese(formula, frame, latent=latent, family=family, priors=priors, spread="1")


def mese_two_scales(formula, family="gaussian"):
    halves = {"skill": list(SIX)[:3], "other": list(SIX)[3:]}
    latent = {
        x: kl.Items(y, {k: SIX_KINDS[k] for k in y}, SIX_TABLE.loc[y], 1) for x, y in halves.items()
    }
    priors = MODERATE | {"conditioning_coef[Intercept]": UNIT_NORMAL}
    return kl.mese(formula, sample(), latent=latent, family=family, priors=priors, spread="1")


def mese_square():
    latent = {"skill": kl.Score("first", se=0.6, bounds=None)}
    priors = MODERATE | {
        "conditioning_coef[Intercept]": UNIT_NORMAL,
        "residual_sd": MODERATE["latent_sd"],
    }
    priors["coef[I(skill ** 2)]"] = partial(pm.Normal, mu=0, sigma=0.2)
    return kl.mese(
        "y ~ skill + I(skill**2) + focal", sample(), latent=latent, priors=priors, spread="1"
    )


def true_score_items():
    return kl.true_score(
        "skill ~ focal", sample(), latent={"skill": kl.Items(SIX, SIX_KINDS, SIX_TABLE, 1)}
    )


def true_score_replicates():
    return kl.true_score("skill ~ focal", sample(), latent={"skill": kl.Score(["first", "second"])})


def contract_model(name, **priors):
    case = contract_cases.ALL_CASES[name]
    return case.build(case.data(), priors=priors)


def selection(name):
    """The applicants' moments come from a bootstrap, which has no prior to calibrate against."""
    model = contract_model(name)
    [sample_moments] = evaluate(model, model.replace_rvs_by_values([model["applicant_moments"]]))
    return pm.do(model, {"applicant_moments": sample_moments})


def prepost(assignment):
    frame = sample().dropna(subset=["score", "y"])
    return kl.prepost("y ~ focal", frame, pre="score", treatment="focal", assignment=assignment)


COUNTS = {
    "coef[age]": partial(pm.Normal, mu=0, sigma=0.01),
    "coef[Intercept]": partial(pm.Normal, mu=1, sigma=0.5),
}

CASES = {
    **{
        f"mese_items_{family}": partial(mese_items, family)
        for family in OUTCOMES
        if family != "negbinomial"
    },
    "mese_two_scores": mese_two_scores,
    "mese_ceiling": mese_ceiling,
    "mese_many_levels": mese_many_levels,
    "mese_latent_outcome": partial(mese_two_scales, "other ~ skill + focal"),
    "mese_two_scales": partial(
        mese_two_scales, f"{OUTCOMES['bernoulli']} ~ skill + other + focal", "bernoulli"
    ),
    "mese_square": mese_square,
    "mese_contextual": partial(mese_groups, "between(skill) + focal + (1 | school)"),
    "mese_group_slopes": partial(mese_groups, "focal + (skill | school)"),
    "mese_crossed_binary": partial(mese_groups, "focal + (1 | school) + (1 | area)", "bernoulli"),
    "gamma_poisson_groups": partial(contract_model, "gamma_poisson_groups", **COUNTS),
    "true_score_fixed_items": true_score_items,
    "true_score_replicates": true_score_replicates,
    "prepost_random": partial(prepost, "random"),
    "prepost_curve": partial(contract_model, "prepost_curve"),
    "prepost_groups": partial(contract_model, "prepost"),
    "gamma_poisson": partial(contract_model, "gamma_poisson", **COUNTS),
    "gamma_poisson_drift": partial(contract_model, "gamma_poisson_treated", **COUNTS),
    "beta_binomial": partial(contract_model, "beta_binomial", **COUNTS),
    "range_restriction": partial(selection, "range_restriction"),
    "range_restriction_probit": partial(selection, "range_restriction_probit"),
}
BROKEN = {"broken_ignores_error": lambda: (mese_score(), mese_score(se=0.0))}
"""The model that makes the data, and a wrong one that is fitted to them."""
