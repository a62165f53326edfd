"""Studies with a known truth that depart from the textbook models, in ways that we do not fit.

Each takes a generator, from which it draws its size and shapes as well as its data.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import kelley as kl


class Study(NamedTuple):
    build: Callable
    """Takes whether to build the textbook model."""
    truths: dict

    def estimates(self, idata):
        coef = idata.posterior["coef"]
        return {term: (coef.sel(term=term).values.ravel(), x) for term, x in self.truths.items()}


def skewed(rng, size, skewness):
    """A standardised gamma."""
    shape = 4 / skewness**2
    return (rng.gamma(shape, size=size) - shape) / np.sqrt(shape)


def regression(rng, *departures, measure="score", family="gaussian", rows=None):
    """`y ~ t + g`, where the group `g` is lower on the latent `t` and has no gap of its own."""
    has, priors = set(departures).__contains__, {}
    rows = rows or int(rng.integers(300, 900))
    g = (np.arange(rows) < rows * (0.15 if has("noisy") else rng.uniform(0.3, 0.5))).astype(int)
    t = rng.normal(size=rows)
    if has("skew"):
        t = skewed(rng, rows, rng.uniform(0.9, 1.6))
    if has("tails"):
        t = rng.standard_t(5, rows) * np.sqrt(3 / 5)
    if has("narrow"):
        t *= np.where(g, rng.uniform(0.55, 0.75), 1)
    level, school = 0.0, np.arange(rows) % (rows // 4)
    if has("dummies"):
        g = rng.permutation(g)
        means, own = rng.normal(size=(2, school.max() + 1))
        t, level = 0.85 * t + 0.5 * means[school], (0.3 * means + 0.4 * own)[school]
    t -= rng.uniform(0.5, 0.9) * g
    if measure == "items":
        t -= t.mean()

    slope = {"gaussian": 0.5, "poisson": 0.3}.get(family, 1.0)
    predictor = slope * t + level
    if family == "gaussian":
        y = predictor + rng.normal(0, 0.6, rows) * (1 + g * has("noisy"))
    elif family == "poisson":
        priors["dispersion"], shape = 0, rng.uniform(0.7, 2)
        rates = np.exp(1 + predictor)
        y = rng.poisson(rates * rng.gamma(shape, 1 / shape, rows) ** has("dispersed"))
    else:
        y = np.digitize(rng.logistic(predictor), [0] if family == "bernoulli" else [-1.5, 0, 0.8])
    frame, se = pd.DataFrame({"y": y, "g": g, "school": school}), rng.uniform(0.4, 0.6)

    frame["first"], frame["second"] = rng.normal(t, se, (2, rows))
    frame["second"] += 0.5 * has("practice")
    if has("ceiling"):
        ceiling = frame["first"].quantile(rng.uniform(0.75, 0.88))
        frame[["first", "second"]] = frame[["first", "second"]].clip(upper=ceiling)
    count = int(rng.integers(12, 25))
    table = pd.DataFrame(
        {"a": rng.uniform(0.8, 2, count), "b": rng.normal(-1.0 if has("skew") else 0, 0.7, count)},
        index=[f"q{at}" for at in range(count)],
    )
    frame = frame.join(kl.simulate.item_responses(t, table, seed=rng))
    formula = "y ~ t" + (" * g" if has("narrow") else " + g") + " + C(school)" * has("dummies")
    priors |= {"score_intercept": 0} if measure == "forms" else {}
    priors |= {"level_sd": np.inf} if has("dummies") else {}

    def build(is_textbook):
        bounds = None if is_textbook else "auto"
        latent = {
            "score": lambda: kl.Score("first", se=se, bounds=bounds),
            "reliability": lambda: kl.Score("first", t.var() / (t.var() + se**2), bounds=bounds),
            "forms": lambda: kl.Score(["first", "second"], bounds=bounds),
            "items": lambda: kl.Items(table.index, parameters=table, scaling=1),
        }[measure]()
        textbook = {"spread": "1", "distribution": "normal", "priors": priors}
        options = textbook if is_textbook else {}
        return kl.mese(formula, frame, latent={"t": latent}, family=family, **options)

    return Study(build, {"t": slope, "g": 0.0} | ({"t:g": 0.0} if has("narrow") else {}))


def retest(rng, *departures, assignment, rows=None):
    """An untreated retest, so that the effect is 0."""
    has, rows = set(departures).__contains__, rows or int(rng.integers(300, 1200))
    true = skewed(rng, rows, rng.uniform(1, 1.6)) if has("skew") else rng.normal(size=rows)
    treated = np.arange(rows) < 0.15 * rows
    true -= 0.7 * treated * (assignment == "groups")
    error = rng.uniform(0.5, 0.7)
    pre = rng.normal(true, error)
    if assignment == "pretest":
        treated = pre < np.quantile(pre, rng.uniform(0.2, 0.35))
    post = rng.normal(true, error * (1 + treated * has("noisy")))
    frame = pd.DataFrame({"pre": pre, "post": post})
    if has("ceiling"):
        frame = frame.clip(upper=np.quantile(pre, rng.uniform(0.75, 0.88)))
    frame["treated"] = treated.astype(int)
    reliability = true.var() / (true.var() + error**2) if assignment == "groups" else None

    def build(is_textbook):
        options = {"spread": "1", "curve": False, "bounds": None} if is_textbook else {}
        design = {"pre": "pre", "assignment": assignment, "reliability": reliability}
        return kl.prepost("post ~ treated", frame, **design, **options)

    return Study(build, {"treated": 0.0})


def case(study, *departures, **options):
    return lambda rng, **more: study(rng, *departures, **options, **more)


CASES = {
    "overdispersion": case(regression, "dispersed", family="poisson"),
    "narrow_group": case(regression, "narrow"),
    "noisy_minority": case(regression, "noisy"),
    "noisy_treated": case(retest, "noisy", assignment="random"),
    "skewed_baseline": case(retest, "skew", assignment="pretest"),
    "ceiling": case(regression, "ceiling"),
    "skewed_latent": case(regression, "skew", measure="items"),
    "practice": case(regression, "practice", measure="forms"),
    "dummies": case(regression, "dummies", measure="reliability", rows=400),
    "dummies_binary": case(
        regression, "dummies", measure="reliability", family="bernoulli", rows=400
    ),
    "heavy_tails": case(regression, "tails", measure="items"),
    "ordinal": case(regression, family="ordinal"),
    "narrow_and_noisy": case(regression, "narrow", "noisy"),
    "narrow_and_ceiling": case(regression, "narrow", "ceiling"),
    "narrow_and_skewed": case(regression, "narrow", "skew", measure="items"),
    "practice_and_ceiling": case(regression, "practice", "ceiling", measure="forms"),
    "overdispersed_and_narrow": case(regression, "dispersed", "narrow", family="poisson"),
    "skewed_and_noisy_baseline": case(retest, "skew", "noisy", assignment="pretest"),
    "groups_at_ceiling": case(retest, "ceiling", assignment="groups"),
    "textbook_score": case(regression),
    "textbook_items": case(regression, measure="items"),
    "textbook_forms": case(regression, measure="forms"),
    "textbook_counts": case(regression, family="poisson"),
    "textbook_pretest": case(retest, assignment="pretest"),
}
