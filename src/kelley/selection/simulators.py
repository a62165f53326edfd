"""A study in which the outcome is seen only for those selected."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from kelley.classical import arguments as check
from kelley.classical.arguments import Seed


def admissions(
    n: int = 1000,
    *,
    selection_rate: float = 0.2,
    validities: tuple[float, float] = (0.6, 0.2),
    family: str = "gaussian",
    pass_rate: float = 0.5,
    seed: Seed = None,
) -> pd.DataFrame:
    """Compensatory selection, as in Zimmermann, Klusmann and Hampe (2017).

    ``test`` and ``grades`` are independent standard normals that correlate with ``true_gpa`` as
    `validities` says. Those highest on their sum, ``composite``, are ``selected``, and ``gpa`` is
    missing for the rest. With `family` ``"bernoulli"``, ``passed`` takes the place of ``gpa``:
    ``true_passed`` marks a ``true_gpa`` in the top `pass_rate` of the applicant population.

    >>> int(admissions(seed=1)["gpa"].count())
    200
    """
    check.one_of("family", family, ("gaussian", "bernoulli"))
    check.positive_proportion("selection_rate", selection_rate)
    check.open_proportion("pass_rate", pass_rate)
    slopes = check.correlation("validities", validities)
    if slopes.shape != (2,) or slopes @ slopes > 1:
        raise ValueError("`validities` must be two correlations whose squares sum to at most 1.")
    if family == "gaussian" and pass_rate != 0.5:
        raise ValueError('`pass_rate` needs `family="bernoulli"`. Pass that too, or drop it.')
    rng = np.random.default_rng(seed)
    predictors = rng.normal(size=(2, check.size("n", n)))
    gpa = rng.normal(slopes @ predictors, np.sqrt(1 - slopes @ slopes))
    composite = predictors.sum(axis=0)
    selected = np.argsort(np.argsort(-composite)) < round(selection_rate * n)

    frame = pd.DataFrame({"test": predictors[0], "grades": predictors[1], "composite": composite})
    frame["selected"] = selected.astype(int)
    if family == "gaussian":
        return frame.assign(gpa=np.where(selected, gpa, np.nan), true_gpa=gpa)
    passed = (gpa > -ndtri(pass_rate)).astype(int)
    return frame.assign(passed=np.where(selected, passed, np.nan), true_passed=passed, true_gpa=gpa)
