"""The models that every rule in `test_contract.py` is checked on. A new builder adds its own."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import kelley as kl


@dataclass(frozen=True)
class Case:
    data: Callable[[], pd.DataFrame]
    build: Callable
    """`build(frame, **options)` passes `priors=` and `marginalize=` on to the builder."""
    reported: tuple[str, ...]
    """The variables besides `coef`: all that a fit may show."""
    results: tuple[str, ...]
    """The result functions that apply, besides `compare_estimators` and `log_likelihood`."""
    rescale: Callable[[pd.DataFrame], pd.DataFrame]
    """Changes the units of some columns."""
    factors: dict[str, float] = field(default_factory=dict)
    """What `rescale` multiplies some elements of `coef` by."""
    has_explicit_form: bool = True
    is_slow: bool = False
    """Whether only `pytest -m slow` checks the rules on it. Its saved fit is always opened."""
    tolerance: float | None = 2e-6
    """Between `kl.log_likelihood` and PyMC's. None where ours scores the outcome alone."""


TEXTBOOK = {"spread": "1", "distribution": "normal"}
ITEMS = [f"q{number}" for number in range(6)]
KINDS = dict(zip(ITEMS, ["2pl", "2pl", "3pl", "graded", "gpcm", "2pl"], strict=True))


def people(n=250):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"focal": rng.integers(0, 2, n), "age": rng.normal(30, 5, n)})
    skill = rng.normal(-0.6 * frame["focal"], 1)
    table = pd.DataFrame(
        {"a": 1.6, "b": np.linspace(-1, 1, 6), "c": [0, 0, 0.2, 0, 0, 0], "b1": -0.6, "b2": 0.7},
        index=ITEMS,
    )
    table.loc[["q3", "q4"], "b"] = np.nan
    table.loc[table["b"].notna(), ["b1", "b2"]] = np.nan
    responses = np.asarray(kl.simulate.item_responses(skill, table, KINDS, seed=4), float)
    frame[ITEMS] = np.where(rng.random(responses.shape) < 0.1, np.nan, responses)
    frame["score"] = 100 + 12 * skill + rng.normal(0, 6, n)
    frame["y"] = 0.6 * skill + 0.03 * frame["age"] + rng.normal(0, 0.7, n)
    frame["passed"] = (rng.logistic(skill) > 0).astype(int)
    frame.loc[:4, ["y", "passed"]] = np.nan
    frame.loc[4:6, [*ITEMS, "score"]] = np.nan
    return frame


def pupils():
    """With a ceiling, 25 schools, overdispersed counts, ordered grades and a pretest's cutoff."""
    frame, rng = people().dropna(subset="score").reset_index(drop=True), np.random.default_rng(8)
    frame["school"] = np.arange(len(frame)) % 25
    frame["capped"] = frame["score"].clip(upper=108)
    frame["visits"] = rng.negative_binomial(2, 1 / (1 + np.exp(0.3 * frame["y"].fillna(0))))
    frame["grade"] = pd.cut(frame["y"], [-9, 0, 0.7, 1.5, 9], labels=["D", "C", "B", "A"])
    return frame.assign(tutored=(frame["score"] < 90).astype(int))


def schools():
    """Twenty schools that differ in intake and in effect, two of them with one pupil."""
    frame, rng = people(), np.random.default_rng(9)
    level = np.append([0, 1], rng.integers(2, 20, len(frame) - 2))
    intake, effect = rng.normal(size=(2, 20))[:, level]
    frame["school"] = [f"s{number:02}" for number in level[::-1]]
    frame["score"] += 6 * intake[::-1]
    frame["y"] += (0.3 * intake + 0.4 * effect)[::-1]
    return frame


def sites(n=150):
    rng = np.random.default_rng(5)
    frame = pd.DataFrame({"age": rng.normal(30, 5, n), "hours": rng.uniform(2, 6, n)})
    rate = rng.gamma(3, np.exp(0.04 * frame["age"]) / 3)
    frame["events"] = rng.poisson(rate * frame["hours"]).astype(float)
    frame["trials"] = rng.integers(20, 60, n)
    frame["successes"] = rng.binomial(frame["trials"], rate / (rate + 6)).astype(float)
    frame.loc[:2, ["events", "successes"]] = np.nan
    return frame.assign(county=np.arange(n) % 12)


def machines():
    options = {"baseline": {1: 0.5, 2: 0.5}, "shape": 2, "mean": 12, "drift_shape": 8}
    frame = kl.simulate.fleet(80, share_treated=0.2, rate_ratio=0.7, seed=6, **options)
    return frame.assign(age=20.0 + frame["unit"] % 5, hours=frame["exposure"])


def colleges(size=400, seed=5):
    """They grade differently, and the rejected have none."""
    frame = kl.simulate.admissions(size, selection_rate=0.4, seed=seed)
    college = pd.Series(np.arange(size) % 10).where(frame["gpa"].notna())
    return frame.assign(college=college, gpa=frame["gpa"] + frame["gpa"].std() * np.sin(college))


def _new_exposure(frame):
    return frame.assign(hours=frame["hours"] * 3600, age=frame["age"] * 12 + 2000)


def _new_units(frame):
    return frame.assign(y=frame["y"] * 100, age=frame["age"] * 12 + 2000)


def _items():
    return {"skill": kl.Items(ITEMS, kind=KINDS)}


def _score():
    return {"skill": kl.Score("score", reliability=0.8)}


_LATENT = ("latent_sd", "latent_spread", "reliability")
_SHAPE = ("latent_skew", "latent_asymmetry", "latent_tails")
_SPREAD = ("latent_spread", "residual_spread")
_MESE = (*_LATENT, "effect_per_sd", "conditioning_coef")
_ITEM = ("discrimination", "difficulty", "guessing", "threshold")
_RATE = ("shape", "dispersion", "reliability")
_VALIDITY = ("validity", "semipartial", "multiple_r", "applicant_moments")
_CHANGE = ("mean_change", "change_slope", "rtm_slope", "variance_ratio")
_VALUES = ("true_values", "plausible_values")

_LEVELS = tuple(
    f"{key}_C_school{end}"
    for key in ("coef", "skill_conditioning_coef")
    for end in ("", "_level_sd")
)

_GROUPS = ("group_sd", "group_effect", "icc")
_LATENT_GROUPS = ("latent_group_sd", "latent_group_effect")

ALL_CASES = {
    "gamma_poisson": Case(
        sites,
        lambda frame, **more: kl.gamma_poisson("events ~ age", frame, exposure="hours", **more),
        _RATE,
        (*_VALUES, "rank"),
        _new_exposure,
        {"age": 1 / 12},
    ),
    "gamma_poisson_treated": Case(
        machines,
        lambda frame, **more: kl.gamma_poisson(
            "failures ~ age",
            frame,
            exposure="hours",
            unit="unit",
            period="period",
            treatment="treated",
            **more,
        ),
        (
            *_RATE,
            "period_effect",
            "drift_shape",
            "rate_ratio",
            "effect",
            "rebound",
        ),
        (*_VALUES, "rank"),
        _new_exposure,
        {"age": 1 / 12},
    ),
    "beta_binomial": Case(
        sites,
        lambda frame, **more: kl.beta_binomial("successes ~ age", frame, trials="trials", **more),
        ("concentration",),
        (*_VALUES, "rank"),
        _new_exposure,
        {"age": 1 / 12},
    ),
    "mese": Case(
        people,
        lambda frame, **more: kl.mese("y ~ skill + focal + age", frame, latent=_items(), **more),
        (*_MESE, *_ITEM, *_SHAPE, "residual_sd", "residual_spread"),
        (*_VALUES, "item_fit", "information"),
        _new_units,
        {"skill": 100, "focal": 100, "age": 100 / 12},
    ),
    "mese_score_bernoulli": Case(
        people,
        lambda frame, **more: kl.mese(
            "passed ~ skill + focal + age", frame, latent=_score(), family="bernoulli", **more
        ),
        (*_MESE, "error_sd"),
        _VALUES,
        lambda frame: _new_units(frame).assign(score=frame["score"] / 50),
        {"skill": 50, "focal": 1, "age": 1 / 12},
    ),
    "mese_ceiling_counts": Case(
        pupils,
        lambda frame, **more: kl.mese(
            "visits ~ skill + focal + age",
            frame,
            latent={"skill": kl.Score("capped", se=frame["score"].std() / 2.3)},
            family="poisson",
            **more,
        ),
        (*_MESE, "error_sd", "dispersion"),
        _VALUES,
        lambda frame: _new_units(frame).assign(
            score=frame["score"] / 50, capped=frame["capped"] / 50
        ),
        {"skill": 50, "focal": 1, "age": 1 / 12},
        is_slow=True,
    ),
    "mese_ordinal_schools": Case(
        pupils,
        lambda frame, **more: kl.mese(
            "grade ~ skill + focal + age + C(school)",
            frame,
            latent=_score(),
            family="ordinal",
            **more,
        ),
        (*_MESE, "error_sd", "cutpoint", *_LEVELS),
        _VALUES,
        lambda frame: _new_units(frame).assign(score=frame["score"] / 50),
        {"skill": 50, "focal": 1, "age": 1 / 12},
        is_slow=True,
    ),
    "mese_groups": Case(
        schools,
        lambda frame, **more: kl.mese(
            "y ~ skill + between(skill) + focal + age + (1 | school)",
            frame,
            latent=_score(),
            **more,
        ),
        (
            *_MESE,
            *_GROUPS,
            *_LATENT_GROUPS,
            "latent_group_mean",
            "error_sd",
            "residual_sd",
            "residual_spread",
        ),
        _VALUES,
        _new_units,
        {"skill": 100, "between(skill)": 100, "focal": 100, "age": 100 / 12},
        is_slow=True,
    ),
    "mese_group_slopes": Case(
        schools,
        lambda frame, **more: kl.mese(
            "passed ~ skill + age + (skill + age | school)",
            frame,
            latent=_items(),
            family="bernoulli",
            **more,
        ),
        (
            *(
                x
                for x in (*_MESE, *_ITEM, *_SHAPE, *_GROUPS, *_LATENT_GROUPS)
                if x != "latent_spread"
            ),
            *("group_corr", "centred_group_sd", "centred_group_corr"),
        ),
        _VALUES,
        _new_units,
        {"skill": 1, "age": 1 / 12},
        is_slow=True,
    ),
    "true_score_groups": Case(
        schools,
        lambda frame, **more: kl.true_score(
            "skill ~ focal + age + (1 | school)", frame, latent=_score(), **more
        ),
        (*_LATENT, *_GROUPS, "error_sd", "paradox_gap"),
        _VALUES,
        lambda frame: _new_units(frame).assign(score=frame["score"] / 50),
        {"focal": 1 / 50, "age": 1 / 600},
        is_slow=True,
    ),
    "prepost_groups": Case(
        schools,
        lambda frame, **more: kl.prepost(
            "y ~ focal + age + (1 | school)",
            frame,
            pre="score",
            treatment="focal",
            assignment="groups",
            reliability=0.8,
            **more,
        ),
        (
            "pre_slope",
            "residual_sd",
            "pre_coef",
            "pre_sd",
            "error_sd",
            *_SPREAD,
            *_CHANGE,
            *_GROUPS,
            *_LATENT_GROUPS,
        ),
        (),
        lambda frame: _new_units(frame).assign(score=frame["score"] / 50 + 2000),
        {"focal": 100, "age": 100 / 12},
        has_explicit_form=False,
        is_slow=True,
    ),
    "gamma_poisson_groups": Case(
        sites,
        lambda frame, **more: kl.gamma_poisson(
            "events ~ age + (1 | county)", frame, exposure="hours", **more
        ),
        (*_RATE, *_GROUPS),
        (*_VALUES, "rank"),
        _new_exposure,
        {"age": 1 / 12},
        is_slow=True,
    ),
    "beta_binomial_groups": Case(
        sites,
        lambda frame, **more: kl.beta_binomial(
            "successes ~ age + (1 | county)", frame, trials="trials", **more
        ),
        ("concentration", *_GROUPS),
        (*_VALUES, "rank"),
        _new_exposure,
        {"age": 1 / 12},
        is_slow=True,
    ),
    "range_restriction_groups": Case(
        colleges,
        lambda frame, **more: kl.range_restriction(
            "gpa ~ test + grades + (1 | college)", frame, **more
        ),
        (*_VALIDITY, *_GROUPS, "residual_sd", "outcome_mean", "outcome_sd"),
        ("plausible_values",),
        lambda frame: frame.assign(gpa=frame["gpa"] * 100, test=frame["test"] * 12 + 2000),
        {"test": 100 / 12, "grades": 100},
        is_slow=True,
    ),
    "mese_two_scales": Case(
        people,
        lambda frame, **more: kl.mese(
            "later ~ skill + focal + age",
            frame,
            latent={"skill": kl.Items(ITEMS[:3]), "later": kl.Items(ITEMS[3:], kind="graded")},
            **more,
        ),
        (
            *(*_MESE, "residual_sd", "residual_spread", "outcome_sd", "outcome_reliability"),
            *("discrimination", "skill_discrimination", "later_discrimination"),
            *("difficulty", "skill_difficulty", "threshold", "later_threshold"),
        ),
        ("true_values", "item_fit"),
        _new_units,
        {"skill": 1, "focal": 1, "age": 1 / 12},
        # The number of sweeps depends on the people who are integrated together.
        tolerance=1e-4,
        has_explicit_form=False,
        is_slow=True,
    ),
    "mese_square": Case(
        people,
        lambda frame, **more: kl.mese(
            "y ~ skill + I(skill**2) + age", frame, latent=_score(), **more
        ),
        (*(x for x in _MESE if x != "latent_spread"), "error_sd", "residual_sd"),
        _VALUES,
        _new_units,
        {"skill": 100, "age": 100 / 12},
        is_slow=True,
    ),
    "mese_imputed": Case(
        lambda: people().assign(
            age=lambda x: x["age"].mask(x.index % 4 == 0),
            focal=lambda x: x["focal"].mask(x.index % 7 == 0),
        ),
        lambda frame, **more: kl.mese(
            "y ~ skill + focal + age", frame, latent=_score(), impute=True, **more
        ),
        (*_MESE, "error_sd", "residual_sd", "residual_spread", "impute_coef", "impute_sd"),
        _VALUES,
        _new_units,
        {"skill": 100, "focal": 100, "age": 100 / 12},
        has_explicit_form=False,
        is_slow=True,
    ),
    "mese_repeated": Case(
        lambda: schools().assign(score=lambda x: x.groupby("school")["score"].transform("mean")),
        lambda frame, **more: kl.mese(
            "y ~ ability + age + (1 | school)",
            frame,
            latent={"ability": kl.Score("score", se=2.0)},
            unit="school",
            **more,
        ),
        (
            *(x for x in (*_MESE, *_GROUPS) if x != "latent_spread"),
            *("error_sd", "residual_sd", "ability", "latent_residual"),
        ),
        _VALUES,
        _new_units,
        {"ability": 100, "age": 100 / 12},
        tolerance=None,
        has_explicit_form=False,
        is_slow=True,
    ),
    "prepost_curve": Case(
        pupils,
        lambda frame, **more: kl.prepost(
            "y ~ tutored + age",
            frame,
            pre="score",
            treatment="tutored",
            assignment="pretest",
            **more,
        ),
        (
            "pre_slope",
            "residual_sd",
            "residual_spread",
            "pre_coef",
            "pre_sd",
            "curve",
            "curve_sd",
            *_CHANGE,
        ),
        (),
        lambda frame: _new_units(frame).assign(score=frame["score"] / 50 + 2000),
        {"tutored": 100, "age": 100 / 12},
        has_explicit_form=False,
        is_slow=True,
    ),
    "prepost": Case(
        people,
        lambda frame, **more: kl.prepost(
            "y ~ focal + age",
            frame,
            pre="score",
            treatment="focal",
            assignment="groups",
            reliability=0.8,
            **more,
        ),
        ("pre_slope", "residual_sd", "pre_coef", "pre_sd", "error_sd", *_SPREAD, *_CHANGE),
        (),
        lambda frame: _new_units(frame).assign(score=frame["score"] / 50 + 2000),
        {"focal": 100, "age": 100 / 12},
        has_explicit_form=False,
    ),
    "range_restriction": Case(
        lambda: kl.simulate.admissions(300, selection_rate=0.4, seed=5),
        lambda frame, **more: kl.range_restriction(
            "gpa ~ test + grades", frame, selected_on="composite", **more
        ),
        (*_VALIDITY, "residual_sd", "outcome_mean", "outcome_sd"),
        ("plausible_values",),
        lambda frame: frame.assign(gpa=frame["gpa"] * 100, test=frame["test"] * 12 + 2000),
        {"test": 100 / 12, "grades": 100},
    ),
    "range_restriction_probit": Case(
        lambda: kl.simulate.admissions(300, selection_rate=0.4, family="bernoulli", seed=5),
        lambda frame, **more: kl.range_restriction(
            "passed ~ test + grades", frame, family="bernoulli", **more
        ),
        (*_VALIDITY, "point_biserial", "pass_rate"),
        ("plausible_values",),
        lambda frame: frame.assign(test=frame["test"] * 12 + 2000),
        {"test": 1 / 12, "grades": 1},
        has_explicit_form=False,
    ),
    "true_score": Case(
        people,
        lambda frame, **more: kl.true_score("skill ~ focal + age", frame, latent=_score(), **more),
        (*_LATENT, "error_sd", "paradox_gap"),
        _VALUES,
        lambda frame: _new_units(frame).assign(score=frame["score"] / 50),
        {"focal": 1 / 50, "age": 1 / 600},
    ),
}


CASES = {name: case for name, case in ALL_CASES.items() if not case.is_slow}
