"""Studies in which a skill, measured by test items, predicts an outcome.

`wages` and `enrolment` have the sizes of the two studies in Junker, Schofield and Taylor (2012).
Their item parameters and coefficients are invented.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from kelley.classical import arguments as check
from kelley.classical.arguments import Seed
from kelley.latent.simulators.responses import item_responses

_REGIONS = np.array(["east", "north", "south", "west"])
_BOOKLETS = 15


def wage_items(n_items: int = 165) -> pd.DataFrame:
    """The 3PL items behind `wages`: ``a``, ``b`` and ``c`` in the logistic metric."""
    return _item_bank(n_items, slopes=(0.5, 1.5), difficulties=(-3.0, 2.0))


def enrolment_items(n_items: int = 100) -> pd.DataFrame:
    """The 3PL items behind `enrolment`: ``a``, ``b`` and ``c`` in the logistic metric."""
    return _item_bank(n_items, slopes=(0.8, 2.0), difficulties=(-2.0, 2.0))


def recovery_items(n_items: int = 20) -> pd.DataFrame:
    """The Rasch items behind `recovery`, evenly spaced from -2 to 2, with ``a`` 1 and ``c`` 0."""
    labels = _labels(n_items)
    return pd.DataFrame({"a": 1.0, "b": np.linspace(-2, 2, len(labels)), "c": 0.0}, index=labels)


def wages(
    n: int = 3267, *, n_items: int = 165, n_answered: int = 55, seed: Seed = None
) -> pd.DataFrame:
    """Log wages, and a skill test given in 15 overlapping booklets.

    With residual SDs 1 and 0.45::

        true_skill = 0.2 - 1.3 focal + 0.1 urban - 0.2 south - 0.01 (experience - 20)
        log_wage = 2 + 0.2 true_skill - 0.1 focal + 0.15 urban - 0.1 south
                   + 0.04 experience - 0.0007 experience^2

    ``focal + poly(experience, 4) + urban + C(region)`` gives the study's nine covariates. The other
    columns are ``booklet`` and the items of `wage_items`, blank where not administered.
    """
    rng = np.random.default_rng(seed)
    items = wage_items(n_items)
    if check.size("n_answered", n_answered) > n_items:
        raise ValueError(f"`n_answered` is {n_answered}, but there are only {n_items} items.")
    people = _people(n, rng, focal_share=0.2)
    n = len(people)
    focal, urban, south = people["focal"], people["urban"], people["region"] == "south"
    experience = people["experience"] = rng.integers(0, 41, n)
    skill = rng.normal(0.2 - 1.3 * focal + 0.1 * urban - 0.2 * south - 0.01 * (experience - 20))
    career = 0.04 * experience - 0.0007 * experience**2
    people["log_wage"] = rng.normal(
        2 + 0.2 * skill - 0.1 * focal + 0.15 * urban - 0.1 * south + career, 0.45
    )
    people["true_skill"] = skill
    booklet = people["booklet"] = rng.integers(_BOOKLETS, size=n)
    first_item = np.arange(_BOOKLETS) * n_items // _BOOKLETS
    contents = (np.arange(n_items) - first_item[:, None]) % n_items < n_answered
    responses = item_responses(skill, items, "3pl", rng).astype(float)
    return people.join(responses.where(contents[booklet]))


def enrolment(n: int = 2035, *, n_items: int = 100, seed: Seed = None) -> pd.DataFrame:
    """College enrolment, whose gap between groups is wholly due to a skill.

    With residual SD 1::

        true_skill = 0.25 - focal + 0.1 urban - 0.2 south + 0.1 (age - 16)
        logit P(enrolled) = -0.2 + true_skill + 0.3 urban - 0.1 (age - 16)

    ``focal + age + urban + C(region)`` gives six covariates. Everyone answers all the items of
    `enrolment_items`.
    """
    rng = np.random.default_rng(seed)
    people = _people(n, rng, focal_share=0.27)
    focal, urban, south = people["focal"], people["urban"], people["region"] == "south"
    age = people["age"] = rng.integers(14, 19, len(people))
    skill = rng.normal(0.25 - focal + 0.1 * urban - 0.2 * south + 0.1 * (age - 16))
    people["enrolled"] = rng.binomial(1, expit(-0.2 + skill + 0.3 * urban - 0.1 * (age - 16)))
    people["true_skill"] = skill
    return people.join(item_responses(skill, enrolment_items(n_items), "3pl", rng))


def recovery(
    n: int = 2000, *, n_items: int = 20, family: str = "gaussian", seed: Seed = None
) -> pd.DataFrame:
    """A small study with known answers: ``focal``, ``y``, ``true_skill`` and `recovery_items`.

    Half the people are focal, and ``true_skill`` is Normal(-focal, 1). A Gaussian ``y`` has mean
    ``0.2 true_skill - 0.1 focal`` and SD 0.5; a Bernoulli one has logit ``true_skill``.
    """
    check.one_of("family", family, ("gaussian", "bernoulli"))
    rng = np.random.default_rng(seed)
    focal = rng.binomial(1, 0.5, check.size("n", n))
    skill = rng.normal(-focal)
    y = (
        rng.normal(0.2 * skill - 0.1 * focal, 0.5)
        if family == "gaussian"
        else rng.binomial(1, expit(skill))
    )
    people = pd.DataFrame({"focal": focal, "y": y, "true_skill": skill})
    return people.join(item_responses(skill, recovery_items(n_items), "rasch", rng))


def _people(n: int, rng: np.random.Generator, focal_share: float) -> pd.DataFrame:
    n = check.size("n", n)
    return pd.DataFrame(
        {
            "focal": rng.binomial(1, focal_share, n),
            "urban": rng.binomial(1, 0.7, n),
            "region": rng.choice(_REGIONS, n, p=[0.2, 0.25, 0.35, 0.2]),
        }
    )


def _labels(n_items: int) -> pd.Index:
    numbers = range(1, check.size("n_items", n_items) + 1)
    return pd.Index([f"item_{number}" for number in numbers], name="item")


def _item_bank(
    n_items: int, slopes: tuple[float, float], difficulties: tuple[float, float]
) -> pd.DataFrame:
    labels = _labels(n_items)
    # Multiples of irrational numbers fill each range evenly within any run of items, so
    # booklets are alike, and the table does not depend on a random number generator.
    fractions = np.outer(np.arange(1, len(labels) + 1), np.sqrt([2, 3, 5])) % 1
    low, high = np.transpose([slopes, difficulties, (0.05, 0.25)])
    values = (low + (high - low) * fractions).round(3)
    return pd.DataFrame(values, index=labels, columns=["a", "b", "c"])
