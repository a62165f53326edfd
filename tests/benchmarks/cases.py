"""Every builder, family, item kind and form, on data that the code was not tuned to.

A case is `make(rows, seed)`, which gives a builder and its frame, and the results that apply.
"""

from functools import partial

import numpy as np
import pandas as pd

import kelley as kl


def items(kind, family, rows, seed, is_fixed=False, length=None, **options):
    rng = np.random.default_rng(seed)
    table = kl.simulate.enrolment_items(length or (24 if kind in ("rasch", "2pl", "3pl") else 10))
    table["c"] *= kind == "3pl"
    if kind in ("rasch", "pcm"):
        table["a"] = 1.0
    if kind in ("graded", "pcm", "gpcm"):
        middle = table.pop("b") / 2
        table = table.assign(b1=middle - 1, b2=middle, b3=middle + 1)
    frame = pd.DataFrame({"focal": rng.integers(0, 2, rows), "age": rng.normal(40, 9, rows)})
    skill = rng.normal(0.4 - 0.8 * frame["focal"])
    answers = kl.simulate.item_responses(skill, table, kind, rng)
    frame[table.index] = answers.mask(rng.random(answers.shape) < 0.05)
    frame["y"] = {
        "gaussian": rng.normal(skill),
        "bernoulli": rng.logistic(skill) > 0,
        "poisson": rng.poisson(np.exp(0.5 * skill)),
    }[family]
    measure = kl.Items(table.index, kind, *((table, 1) if is_fixed else ()))
    formula = "y ~ skill + focal + age"
    return partial(kl.mese, formula, latent={"skill": measure}, family=family, **options), frame


def score(rows, seed, **options):
    latent = {"skill": kl.Score("test", reliability=0.8, within="group")}
    return partial(
        kl.true_score, "skill ~ group", latent=latent, **options
    ), kl.simulate.two_groups(rows, seed=seed)


def scores(family, rows, seed):
    frame = kl.simulate.pay_gap(rows, seed=seed)
    frame["y"] = frame["log_wage"] if family == "gaussian" else frame["log_wage"] > 3
    latent = {f"t{k}": kl.Score(f"score_{k}", se=0.5) for k in (1, 2)}
    return partial(kl.mese, "y ~ t1 + t2 + focal", latent=latent, family=family), frame


def replicates(kind, rows, seed):
    rng = np.random.default_rng(seed)
    skill = rng.normal(50, 10, rows)
    frame = pd.DataFrame(rng.normal(skill[:, None], 6, (rows, 3)), columns=["w1", "w2", "w3"])
    latent = {"skill": kl.Score(list(frame), kind=kind)}
    return partial(kl.mese, "y ~ skill", latent=latent), frame.assign(y=rng.normal(skill, 12))


def change(assignment, rows, seed):
    frame = kl.simulate.two_groups(rows, seed=seed).assign(treated=lambda x: x["group"] == "B")
    options = {"pre": "test", "treatment": "treated", "assignment": assignment}
    options |= {"reliability": 0.8} if assignment == "groups" else {}
    return partial(kl.prepost, "retest ~ treated", **options), frame


def fleet(is_treated, rows, seed, **options):
    frame = kl.simulate.fleet(rows // 2, exposure_spread=0.5, drift_shape=10, seed=seed)
    options |= {"unit": "unit", "period": "period", "treatment": "treated"} if is_treated else {}
    return partial(kl.gamma_poisson, "failures ~ 1", exposure="exposure", **options), frame


def arms(rows, seed, **options):
    rng = np.random.default_rng(seed)
    trials = rng.integers(20, 2000, rows)
    frame = pd.DataFrame({"trials": trials, "wins": rng.binomial(trials, rng.beta(5, 45, rows))})
    return partial(kl.beta_binomial, "wins ~ 1", trials="trials", **options), frame


def admissions(family, rows, seed, **options):
    formula = f"{'gpa' if family == 'gaussian' else 'passed'} ~ test + grades"
    frame = kl.simulate.admissions(rows, selection_rate=0.3, family=family, seed=seed)
    return partial(kl.range_restriction, formula, family=family, **options), frame


VALUES = ["true_values", "plausible_values", "rank", "plot.true_values", "plot.plausible_values"]
VALUES += ["plot.rank", "plot.shrinkage"]
SCORES = [*VALUES, "classification", "plot.classification"]
ITEMS = [*SCORES, "item_fit", "information", "plot.item_fit", "plot.information"]
RATES = [*VALUES, "plot.funnel"]
SELECTION = ["plausible_values", "plot.range_restriction", "plot.selection_residuals"]

CASES = {
    "fixed_3pl": (partial(items, "3pl", "gaussian", is_fixed=True), ITEMS),
    "rasch_poisson": (partial(items, "rasch", "poisson"), ITEMS),
    "2pl_bernoulli": (partial(items, "2pl", "bernoulli"), ITEMS),
    **{x: (partial(items, x, "gaussian"), ITEMS) for x in ("3pl", "graded", "pcm", "gpcm")},
    "score": (score, SCORES),
    **{x: (partial(replicates, x), SCORES) for x in ("parallel", "congeneric")},
    **{f"scores_{x}": (partial(scores, x), VALUES[:1]) for x in ("gaussian", "bernoulli")},
    **{f"prepost_{x}": (partial(change, x), ["plot.prepost"]) for x in ("random", "groups")},
    "fleet": (partial(fleet, False), RATES),
    "fleet_treated": (partial(fleet, True), [*RATES, "plot.before_after"]),
    "arms": (arms, RATES),
    **{f"admissions_{x}": (partial(admissions, x), SELECTION) for x in ("gaussian", "bernoulli")},
    "2pl_explicit": (partial(items, "2pl", "gaussian", length=6, marginalize=False), ITEMS),
    "score_explicit": (partial(score, marginalize=False), SCORES),
    "fleet_explicit": (partial(fleet, False, marginalize=False), RATES),
    "arms_explicit": (partial(arms, marginalize=False), RATES),
    "admissions_explicit": (partial(admissions, "gaussian", marginalize=False), SELECTION),
}
