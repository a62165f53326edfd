"""Studies of scores that hold a true value and an error."""

import numpy as np
import pandas as pd

from kelley.classical import arguments as check
from kelley.classical.arguments import Seed


def retest(
    n: int = 1000,
    *,
    mean: float = 100.0,
    sd: float = 15.0,
    reliability: float = 0.8,
    seed: Seed = None,
) -> pd.DataFrame:
    """One ``true_score`` measured twice, as ``test`` and ``retest``, each with SD `sd`.

    >>> list(retest(seed=1))
    ['test', 'retest', 'true_score']
    """
    rng = np.random.default_rng(seed)
    check.positive("sd", sd)
    check.proportion("reliability", reliability)
    true = rng.normal(check.finite("mean", mean), sd * np.sqrt(reliability), check.size("n", n))
    first, second = rng.normal(true, sd * np.sqrt(1 - reliability), (2, len(true)))
    return pd.DataFrame({"test": first, "retest": second, "true_score": true})


def two_groups(
    n: int = 2000,
    *,
    means: tuple[float, float] = (100.0, 85.0),
    sd: float = 15.0,
    reliability: float = 0.8,
    seed: Seed = None,
) -> pd.DataFrame:
    """Kelley's paradox: `retest` in a ``group`` A and a ``group`` B of equal size.

    `sd` and `reliability` hold within each group.
    """
    centres = check.finite("means", means)
    if centres.shape != (2,):
        raise ValueError("`means` must hold two numbers, for groups A and B.")
    scores = retest(n, mean=0, sd=sd, reliability=reliability, seed=seed)
    member = np.arange(len(scores)) % 2
    scores += centres[member, None]
    scores.insert(0, "group", np.array(["A", "B"])[member])
    return scores


def pay_gap(
    n: int = 20_000, *, reliability: float = 0.8, effect: float = -0.0025, seed: Seed = None
) -> pd.DataFrame:
    """A gap of -0.25 in ``log_wage``, nearly all due to four skills that are measured with error.

    Half the people are ``focal``. The skills ``true_skill_1`` to ``true_skill_4`` are independent
    with SD 1 within groups, 0.25 lower in the focal group, and each has coefficient 0.24749.
    ``score_1`` to ``score_4`` measure them; the default within-group `reliability` makes the error
    SD 0.5. `effect` is the focal coefficient given the true skills.
    """
    rng = np.random.default_rng(seed)
    check.positive_proportion("reliability", reliability)
    focal = np.arange(check.size("n", n)) % 2
    skills = rng.normal(-0.25 * focal, 1, (4, len(focal)))
    scores = rng.normal(skills, np.sqrt(1 / reliability - 1))
    expected = 3 + 0.24749 * skills.sum(axis=0) + check.finite("effect", effect) * focal
    return pd.DataFrame(
        {"focal": focal, "log_wage": rng.normal(expected, np.sqrt(0.245))}
        | {f"score_{number}": values for number, values in enumerate(scores, 1)}
        | {f"true_skill_{number}": values for number, values in enumerate(skills, 1)}
    )


def prepost(
    n: int = 145,
    *,
    n_items: int = 10,
    probability: float = 0.375,
    correlation: float = 0.6,
    method: str = "binomial",
    gain: float = 0.0,
    seed: Seed = None,
) -> pd.DataFrame:
    """The quartile study of Furrow (2019): number-correct scores ``pre`` and ``post``.

    With `method` ``"binomial"`` everyone has the same ``true_score`` and answers tend to repeat;
    with ``"beta_binomial"`` true scores differ. `gain`, kept as ``true_gain``, is added to
    every ``post`` without a ceiling.
    """
    check.one_of("method", method, ("binomial", "beta_binomial"))
    check.open_proportion("probability", probability)
    check.finite("gain", gain)
    n, n_items = check.size("n", n), check.size("n_items", n_items)
    rng = np.random.default_rng(seed)
    if method == "binomial":
        check.proportion("correlation", correlation)
        chance = np.full(n, probability)
        pre = rng.binomial(n_items, chance)
        repeated = rng.binomial(pre, 1 - (1 - probability) * (1 - correlation))
        post = repeated + rng.binomial(n_items - pre, probability * (1 - correlation))
    else:
        check.open_proportion("correlation", correlation)
        concentration = n_items * (1 / correlation - 1)
        chance = rng.beta(concentration * probability, concentration * (1 - probability), n)
        pre, post = rng.binomial(n_items, chance, (2, n))
    return pd.DataFrame(
        {"pre": pre, "post": post + gain, "true_score": n_items * chance, "true_gain": gain}
    )
