"""Item responses, written apart from the models' item curves so that it can check them."""

from collections.abc import Mapping
from itertools import count, takewhile

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit, softmax

from kelley.classical import arguments as check
from kelley.classical.arguments import Floats, Seed

KINDS = ("rasch", "2pl", "3pl", "graded", "pcm", "gpcm")


def item_responses(
    theta: ArrayLike,
    parameters: pd.DataFrame,
    kind: str | Mapping[str, str] = "2pl",
    seed: Seed = None,
) -> pd.DataFrame:
    """Draw a response, coded from 0, for each value of `theta` and each item.

    `parameters` is indexed by item, in the logistic metric, with columns ``a``, ``b`` and ``c``,
    or ``b1``, ``b2``, ... for steps; an item with fewer steps leaves the last ones blank.
    `kind` is one kind or a mapping from item to kind. Rasch and partial credit slopes are 1.

    >>> items = pd.DataFrame({"b": [-50.0, 50.0]}, index=["easy", "hard"])
    >>> item_responses([0.0], items, "rasch", seed=1).to_dict("records")
    [{'easy': 1, 'hard': 0}]
    """
    rng = np.random.default_rng(seed)
    ability = np.atleast_1d(check.finite("theta", theta))
    if ability.ndim != 1:
        raise ValueError("`theta` must hold one value per person.")
    if not parameters.index.is_unique:
        raise ValueError("`parameters` must list each item once.")
    responses = {}
    for item, row in parameters.iterrows():
        item_kind = kind if isinstance(kind, str) else kind.get(item, "")
        check.one_of("kind" if isinstance(kind, str) else f"kind[{item!r}]", item_kind, KINDS)
        at_least = _at_least(ability[:, None], row, item_kind)
        responses[item] = (rng.random((len(ability), 1)) < at_least).sum(axis=1)
    return pd.DataFrame(responses, index=theta.index if isinstance(theta, pd.Series) else None)


def _at_least(theta: Floats, row: pd.Series, kind: str) -> Floats:
    """The probability of reaching each category above the lowest, by person and category."""

    def given(column: str) -> bool:
        return pd.notna(row.get(column))

    def parameter(column: str) -> float:
        if not given(column):
            raise ValueError(f"`parameters` has no {column!r} for the {kind} item {row.name!r}.")
        return float(row[column])

    slope = 1.0 if kind in ("rasch", "pcm") else parameter("a")
    if kind in ("rasch", "2pl", "3pl"):
        guessing = parameter("c") if kind == "3pl" else 0.0
        return guessing + (1 - guessing) * expit(slope * (theta - parameter("b")))

    columns = list(takewhile(given, (f"b{step}" for step in count(1))))
    steps = np.array([parameter(column) for column in columns or ["b" if given("b") else "b1"]])
    logits = slope * (theta - steps)
    if kind == "graded":
        if (slope * np.diff(steps) < 0).any():
            raise ValueError(f"The thresholds of the graded item {row.name!r} are out of order.")
        return expit(logits)
    probabilities = softmax(np.pad(logits.cumsum(axis=1), ((0, 0), (1, 0))), axis=1)
    return 1 - probabilities.cumsum(axis=1)[:, :-1]
